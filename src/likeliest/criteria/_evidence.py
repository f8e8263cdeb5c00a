"""The log marginal likelihood of a sample, for each of its rows."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp

from likeliest._data.rows import Columns, Rows, join, subsamples, take
from likeliest._hypothesis.pool import Pool
from likeliest._hypothesis.refits import Refitter, after_reference
from likeliest._hypothesis.weighted import FOR_INFLUENCE, Draws, log_density_sums, weighted_log_density
from likeliest._laws.law import Law
from likeliest._laws.protocol import Parameters
from likeliest._numerics.atoms import jackknife_error
from likeliest.criteria._criterion import Entropy
from likeliest.criteria._predictive import SharedParameters
from likeliest.criteria._scores import Scores
from likeliest.criteria._tally import mean_of_values

_MOST_SUBSAMPLES = 256
_PILOTS, _UNITS_AT_ONCE, _LEAST_ESS = 12, 512, 50


class Evidence(SharedParameters):
    """``"evidence"``: log E[product over x of p(x given theta)], divided by n.

    That grows with n, so it is averaged over subsamples of the smallest size.
    """

    name = "evidence"
    depends_on_size = True

    def _with_offsets(self, samples: Sequence[Rows], entropy: Entropy, offsets: np.ndarray) -> Scores:
        rng, size, count = np.random.default_rng(entropy), min(rows.size for rows in samples), samples[0].replicates
        # Subsamples run through a shuffled sample, and go round again so that each row counts about equally.
        numbers = [
            1 if rows.size == size else min(max(-(-2 * rows.size // size), 16), _MOST_SUBSAMPLES) for rows in samples
        ]
        chosen = [subsamples(rows.size, size, number, rng) for rows, number in zip(samples, numbers)]
        stack = join([take(rows.stacked, np.s_[:, own]) for rows, own in zip(samples, chosen)], axis=1)
        units = {name: column.reshape(-1, *column.shape[2:]) for name, column in stack.items()}
        found = self._of_units(units, np.arange(count).repeat(sum(numbers)), rng)
        parts = (np.split(own.reshape(count, sum(numbers), -1), np.cumsum(numbers)[:-1], axis=1) for own in found)
        scores = Scores.joined([_averaged(*own) for own in zip(samples, chosen, *parts)], axis=1)
        return scores._replace(value=scores.value + offsets)

    def _of_units(self, units: Columns, replicates: np.ndarray, rng: np.random.Generator) -> Sequence[np.ndarray]:
        """The versions of each unit's log evidence, each row's influence on it, and whether it can be trusted.

        The units of one replicate share a pool. Those of a batch are too many for one, and are each fitted instead.
        """
        family = self.law.model
        is_batch = self.fits is not None or replicates[-1] > 0
        refitter = None
        if is_batch and family.has_known_density and family.is_continuous:
            pilots = np.linspace(0, len(replicates) - 1, _PILOTS).astype(int)
            refitter = Refitter(family, self._with_references(take(units, pilots), replicates[pilots]))
        if not (self.fits or (refitter and refitter.start)):
            pool = Pool(self.law, rng)
            pool.improve(units, pool.affordable(math.prod(next(iter(units.values())).shape[:2])))
            versions = pool.versions(units)
            return versions, pool.influence(units, versions[:, 0]), np.ones(len(versions), bool)
        blocks = (slice(start, start + _UNITS_AT_ONCE) for start in range(0, len(replicates), _UNITS_AT_ONCE))
        parts = [self._one_by_one(refitter, take(units, block), replicates[block], rng) for block in blocks]
        return list(map(np.concatenate, zip(*parts)))

    def _with_references(self, units: Columns, replicates: np.ndarray) -> Columns:
        if self.fits and self.fits.references:
            return join([take(self.fits.references, replicates), units], axis=1)
        return after_reference(self.law.model, units)

    def _one_by_one(
        self, refitter: Refitter | None, units: Columns, replicates: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, ...]:
        """Under a refitted hypothesis, the log evidence lacks a term that is the same within a replicate."""
        family = self.law.model
        if refitter and refitter.start:
            draws, ess, log_evidence = refitter.quickly(self._with_references(units, replicates), rng)
            if family.reference and not self.fits:
                log_evidence = log_evidence - refitter.quickly(take(family.reference, None), rng).log_evidence
        else:
            assert self.fits is not None
            draws = self.fits.draws.only(replicates)
            terms = draws.log_weights + log_density_sums(family, draws, units)[0]
            log_evidence = logsumexp(terms, axis=1)
            draws = Draws(draws.parameters, terms - np.maximum(log_evidence, -1e300)[:, None])
            ess = 1 / np.maximum(np.exp(2 * draws.log_weights).sum(1), 1e-300)
        influence = weighted_log_density(family, draws.resampled(FOR_INFLUENCE), units)
        return np.tile(log_evidence[:, None], 2), influence, (ess >= _LEAST_ESS) | np.isneginf(log_evidence)

    def long_run(
        self, candidate: Law, parameters: Parameters, count: int, draws: int, size: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean score of many samples of the smallest size."""
        if self.fits or not self.law.parameters:
            return super().long_run(candidate, parameters, count, draws, size, rng)
        each = int(np.clip(draws // size, 4, 1024))
        own = take(parameters, np.arange(count).repeat(each))
        values = self.score([candidate.draw(count * each, size, rng, own)], (0,), True).value
        means = mean_of_values([values.reshape(count, each)])
        return means.value[:, 0], means.error[:, 0]


def _averaged(
    rows: Rows, chosen: np.ndarray, versions: np.ndarray, influence: np.ndarray, is_sound: np.ndarray
) -> Scores:
    """One sample's score, from what was found of its ``chosen`` subsamples as (replicates, subsamples, ...)."""
    count, size = chosen.shape
    is_possible = np.isfinite(versions).all((1, 2))
    versions, influence = (np.where(is_possible[:, None, None], own, 0) for own in (versions / size, influence))
    uses = np.bincount(chosen.ravel())
    totals = np.array([np.bincount(chosen.ravel(), own.ravel()) for own in influence])
    by_row = mean_of_values([totals[:, uses > 0] / uses[uses > 0]])
    # The choice of subsamples adds whatever the rows' own influence does not explain; their uneven use is taken out.
    unexplained = versions[..., 0] - influence.mean(2)
    value = unexplained.mean(1, keepdims=True) + by_row.value
    noise = np.hypot(jackknife_error(versions.mean(1)), unexplained.std(1) / np.sqrt(count))
    return by_row._replace(
        value=np.where(is_possible[:, None], value, -np.inf),
        pieces=np.full(value.shape, rows.size),
        monte_carlo_error=noise[:, None],
        is_sound=is_sound.all(1),
    )
