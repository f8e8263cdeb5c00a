"""The three criteria for a hypothesis whose parameters are uncertain."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from likeliest._hypothesis.belief import Uncertain
from likeliest._hypothesis.pool import TOLERANCE, Pool, errors_of
from likeliest._hypothesis.predictive import BATCHES, CHUNK
from likeliest._hypothesis.read import Samples
from likeliest._hypothesis.weighted import log_density_sums, weighted_log_density
from likeliest._laws.protocol import Rows
from likeliest._mcmc.diagnostics import ConvergenceWarning
from likeliest._numerics.atoms import jackknife_error
from likeliest._numerics.ties import rounding
from likeliest._selection.moments import Moments, moments_of_runs
from likeliest._selection.prior_typicality import typicality_under_priors
from likeliest._selection.result import Assignment
from likeliest._selection.scoring import Scored, mean_scores, score_samples
from likeliest._selection.subsamples import subsamples

_SMALL_SHARE = 0.1  # of the sampling error
_MOST_SUBSAMPLES = 256
_CONTESTS = 2**22


def assign_with_priors(
    hypothesis: Uncertain, data: Samples, criterion: str, omit_missing: bool, entropy: tuple[int, ...]
) -> Assignment:
    """As :func:`assign`. The predictive pass also checks the rows, and the typicality is always of its scores."""
    rng = np.random.default_rng(entropy)
    pool = Pool(hypothesis, rng)
    scored, errors = _predictive(pool, hypothesis, data, omit_missing)
    scores, chances = mean_scores(scored, data), None
    samples = (
        [data.complete_rows(i) for i in range(len(scores))]
        if criterion != "predictive" or hypothesis.family.covariates
        else []
    )
    covariates = [{name: rows[name].copy() for name in hypothesis.family.covariates} for rows in samples]
    typicality = functools.partial(
        typicality_under_priors, pool.plain(), scores, scored.moments.count, covariates, entropy
    )
    if criterion == "evidence":
        values, moments, errors = subsampled_evidence(functools.partial(_by_pool, Pool(hypothesis, rng)), samples, rng)
    elif criterion == "posterior":
        chances, moments, errors = _posterior(pool, samples, scored.impossible > 0, rng)
        values = moments.mean
    if criterion != "predictive":
        scores = np.where(scored.impossible, -np.inf, values)
        scored = scored._replace(moments=moments._replace(count=scored.moments.count))
        if np.isneginf(scores).all():
            raise ValueError(
                "No value of the parameters makes all the observations of any one sample possible. Widen the priors."
            )

    caveats, errors = hypothesis.belief.caveats, np.where(np.isfinite(scores), errors, 0.0)
    if criterion != "posterior" and (errors > np.maximum(_sampling_error(scored.moments), 0.05)).any():
        caveats += (
            f"Averaging over the parameters left a Monte Carlo error of up to {errors.max():.2g} in the scores, "
            "which may itself be understated. Use more posterior draws, Hypothesis.fit, or tighter priors.",
        )
        warnings.warn(caveats[-1], ConvergenceWarning, stacklevel=3)
    return Assignment(data.names.labels, scores, scored, typicality, errors, chances, caveats)


def _sampling_error(moments: Moments) -> np.ndarray:
    return np.sqrt(moments.squares) / np.maximum(moments.count, 1)


class _PredictiveScorer:
    """Scores rows, while adding up each sample's Monte Carlo error and keeping the rows that have most."""

    def __init__(self, pool: Pool, count: int) -> None:
        self.pool, self.totals = pool, np.zeros((count, 2 + BATCHES))
        self.worst_errors, self.worst = (
            np.empty(0),
            {name: np.empty((0, *s)) for name, s in pool.family.columns.items()},
        )

    def __call__(self, rows: Rows, owners: np.ndarray) -> np.ndarray:
        versions = self.pool.versions({name: column[:, None] for name, column in rows.items()})
        finite = np.isfinite(versions).all(1)
        np.add.at(self.totals, owners[finite], versions[finite] - versions[finite, :1])
        errors = np.append(self.worst_errors, errors_of(versions))
        # Both the worst rows and a spread of the others, so that no sample is left unserved.
        kept = np.argsort(-errors, kind="stable")[: max((errors > TOLERANCE).sum(), 1)]
        kept = np.unique(np.append(kept[: Pool.WORST_ROWS // 2], kept[:: -(-2 * len(kept) // Pool.WORST_ROWS)]))
        self.worst_errors, self.worst = (
            errors[kept],
            {name: np.concatenate([self.worst[name], rows[name]])[kept] for name in rows},
        )
        return versions[:, 0]


def _predictive(pool: Pool, hypothesis: Uncertain, data: Samples, omit_missing: bool) -> tuple[Scored, np.ndarray]:
    # Errors in single rows partly cancel, so each pass asks more of the worst rows until the means are accurate.
    for tolerance in (10 * TOLERANCE, 3 * TOLERANCE, TOLERANCE, TOLERANCE, 0):
        scorer = _PredictiveScorer(pool, len(data.sizes))
        scored = score_samples(hypothesis, data, omit_missing, scorer)
        errors = jackknife_error(scorer.totals) / np.maximum(scored.moments.count, 1)
        wanted = np.clip(_SMALL_SHARE * _sampling_error(scored.moments), TOLERANCE / 4, TOLERANCE)
        # A sample that is out of the running needs only to be well within its sampling error.
        spread = _sampling_error(scored.moments)
        wanted = np.where(
            scored.moments.mean + 10 * spread < scored.moments.mean.max(), np.maximum(wanted, 0.02 * spread), wanted
        )
        if not tolerance or (
            (errors <= wanted).all() and not scored.impossible.any() and scorer.worst_errors.max() < 0.5
        ):
            break
        worst = {name: column[:, None] for name, column in scorer.worst.items()}
        goals = (goal for goal in (tolerance, TOLERANCE) if pool.improve(worst, pool.affordable(sum(data.sizes)), goal))
        if not any(goals):
            break
    return scored, errors


def _sizes(samples: Sequence[Rows]) -> np.ndarray:
    return np.array([len(next(iter(rows.values()))) for rows in samples])


def _by_pool(pool: Pool, units: Rows, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pool.improve(units, pool.affordable(math.prod(next(iter(units.values())).shape[:2])))
    versions = pool.versions(units)
    return versions, pool.influence(units, versions[:, 0])


def subsampled_evidence(
    evaluate: Callable[[Rows, np.ndarray], tuple[np.ndarray, np.ndarray]],
    samples: Sequence[Rows],
    rng: np.random.Generator,
) -> tuple[np.ndarray, Moments, np.ndarray]:
    """The log evidence for each observation, averaged over subsamples of the smallest size.

    ``evaluate`` takes the subsamples and the sample that each is from. It gives what :meth:`Pool.versions` and
    :meth:`Pool.influence` do.
    """
    sizes = _sizes(samples)
    size = sizes.min()
    # Subsamples run through a shuffled sample, and go round again so that each row counts about equally.
    counts = np.where(sizes == size, 1, np.minimum(np.maximum(-(-2 * sizes // size), 16), _MOST_SUBSAMPLES))
    chosen = [subsamples(n, size, count, rng) for n, count in zip(sizes, counts)]
    units = {name: np.concatenate([rows[name][index] for rows, index in zip(samples, chosen)]) for name in samples[0]}
    versions, influence = evaluate(units, np.arange(len(sizes)).repeat(counts))
    possible = np.isfinite(versions).all(1)
    influence = np.where(possible[:, None], influence, 0)
    scores, spread, errors = np.zeros(len(sizes)), np.zeros((4, len(sizes))), np.zeros(len(sizes))
    for index, (own, stop) in enumerate(zip(chosen, counts.cumsum())):
        place = slice(stop - len(own), stop)
        if not possible[place].all():
            scores[index] = -np.inf
            continue
        scores[index], uses = versions[place, 0].mean() / size, np.bincount(own.ravel())
        by_row = np.bincount(own.ravel(), influence[place].ravel())[uses > 0] / uses[uses > 0]
        spread[:, index] = np.concatenate(moments_of_runs(by_row, np.array([len(by_row)])))
        spread[2:, index] *= (sizes[index] / len(by_row)) ** np.array([2, 3])  # as if only the rows used had been seen
        # The choice of subsamples adds whatever the rows' own influence does not explain, and their uneven use.
        unexplained = versions[place, 0] / size - influence[place].mean(1)
        uneven = influence[place].mean() - by_row.mean()
        scores[index] -= uneven
        errors[index] = np.hypot(jackknife_error(versions[place].mean(0)) / size, unexplained.std() / np.sqrt(len(own)))
    return scores, Moments(sizes, scores, *spread[2:]), errors


def contests_won(
    first: np.ndarray,
    second: np.ndarray,
    is_excluded: np.ndarray,
    sizes: np.ndarray,
    repeats: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """How often each sample (the last axis) has the highest of expected scores drawn from their posterior.

    ``first`` and ``second`` are the sums of its log densities, and of their squares, at one value of the parameters.
    """
    first, second = np.where(is_excluded, 0, first), np.where(is_excluded, 0, second)
    means = np.where(is_excluded, -np.inf, first / sizes)
    variances = np.maximum(second - first**2 / sizes, 0) / np.maximum(sizes - 1, 1)
    # A sample that shows no spread of its own is given that of all the rows together.
    together = np.maximum(second.sum(-1) / sizes.sum() - (first.sum(-1) / sizes.sum()) ** 2, 0)[..., None]
    scales = np.sqrt(np.where(variances > 1e-13 * second / sizes, variances, together) / sizes) + rounding(
        first / sizes
    )
    wins = np.zeros(first.shape)
    for _ in range(repeats):
        drawn = means + scales * rng.standard_t(np.maximum(sizes - 1, 1), means.shape)
        wins += drawn.argmax(-1)[..., None] == np.arange(len(sizes))
    return np.where(is_excluded, 0, wins)


def _posterior(
    pool: Pool, samples: Sequence[Rows], is_impossible: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, Moments, np.ndarray]:
    """The chance that each sample has the highest expected score, with the parameters drawn too."""
    sizes, by_row, sums = _sizes(samples), [np.zeros(n) for n in _sizes(samples)], []
    for slab in pool.plain().slabs:
        draws, own = slab.for_samples(1), []
        for total, rows in zip(by_row, samples):
            unit = {name: column[None] for name, column in rows.items()}
            total += weighted_log_density(pool.family, draws, unit)[0]
            own.append(np.where(draws.log_weights > -np.inf, log_density_sums(pool.family, draws, unit, 2), np.inf))
        sums.append(np.stack(own, axis=-1).reshape(2, BATCHES, CHUNK, -1))
    first, second = np.concatenate(sums, axis=2)
    is_excluded = ~np.isfinite(second) | is_impossible
    first = np.where(is_excluded, 0, first)
    contested = ~is_excluded.all(-1)
    if not contested.any():
        raise ValueError(
            "No draw of the parameters makes all the observations of any one sample possible. Widen the priors."
        )
    repeats = int(np.clip(_CONTESTS // first.size, 1, 32))
    wins = contests_won(first, second, is_excluded, sizes, repeats, rng).sum((0, 1))
    moments = moments_of_runs(np.concatenate(by_row), sizes)
    _, twins = np.unique(np.round([sizes, moments.mean, moments.squares], 10), axis=1, return_inverse=True)
    chances = (np.bincount(twins.ravel(), wins) / np.bincount(twins.ravel()))[twins.ravel()] / wins.sum()
    # What all the samples share at a draw cancels in any comparison of them.
    centred = np.where(is_excluded, 0, first / sizes - (first / sizes).mean(-1, keepdims=True))
    by_batch = centred.sum(1) / np.maximum(contested.sum(1), 1)[:, None]
    return chances, moments, by_batch.std(0, ddof=1) / np.sqrt(BATCHES)
