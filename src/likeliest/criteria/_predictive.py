"""The paper's rule: the mean log density of the rows, with any parameters averaged over for each row."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from likeliest._data.rows import Columns, Rows, join, take
from likeliest._hypothesis.pool import TOLERANCE, Pool, as_units, errors_of, predictive_law
from likeliest._hypothesis.predictive import BATCHES
from likeliest._hypothesis.refits import Fits
from likeliest._hypothesis.weighted import Draws, log_weighted_density
from likeliest._laws.integration import nodes_of
from likeliest._laws.law import Law
from likeliest._laws.protocol import Parameters
from likeliest._numerics.atoms import jackknife_error
from likeliest._numerics.blocks import map_blocks
from likeliest._numerics.shared_nodes import Integrals
from likeliest.criteria._criterion import Entropy
from likeliest.criteria._row_mean import MeanOfRows
from likeliest.criteria._scores import Scores
from likeliest.criteria._tally import mean_of_rows, mean_of_values

_SMALL_SHARE = 0.1  # of the sampling error
_NUMBERS_AT_ONCE = 2**22


class Predictive(MeanOfRows):
    """``"predictive"``: the mean over x of log E[p(x given theta)]."""

    name = "predictive"
    needs_rows = False
    scores_together = True

    @cached_property
    def row_law(self) -> Law | None:
        return predictive_law(self.law.require_density(), self.seen, np.random.default_rng(0), self.has_fine_pool)

    def score(self, samples: Sequence[Rows], entropy: Entropy, only_values: bool = False) -> Scores:
        if not self.law.require_density().parameters:
            return mean_of_rows(samples, self.law)
        if self.fits:
            return mean_of_values([log_weighted_density(self.law.model, self.fits.draws, r.stacked) for r in samples])
        return self._by_pool(Pool(self.law, np.random.default_rng(entropy)), samples)

    def _by_pool(self, pool: Pool, samples: Sequence[Rows]) -> Scores:
        """Errors in single rows partly cancel, so each pass asks more of the worst until the means are accurate."""
        replicates = samples[0].replicates
        most = pool.affordable(sum(rows.size for rows in samples) * replicates**2)
        for tolerance in (10 * TOLERANCE, 3 * TOLERANCE, TOLERANCE, TOLERANCE, 0):
            scorer = _PoolScorer(pool, len(samples) * replicates)
            scores = mean_of_rows(samples, self.law, scorer)
            errors = jackknife_error(scorer.totals).reshape(-1, replicates).T / np.maximum(scores.pieces, 1)
            wanted = np.clip(_SMALL_SHARE * scores.error, TOLERANCE / 4, TOLERANCE)
            # A sample that is out of the running needs only to be well within its sampling error.
            is_hopeless = scores.value + 10 * scores.error < scores.value.max(1, keepdims=True)
            wanted = np.where(is_hopeless, np.maximum(wanted, 0.02 * scores.error), wanted)
            is_accurate = (errors <= wanted).all() and not scores.impossible.any() and scorer.worst_errors.max() < 0.5
            if is_accurate or not tolerance:
                break
            if not any(pool.improve(as_units(scorer.worst), most, goal) for goal in (tolerance, TOLERANCE)):
                break
        return scores._replace(monte_carlo_error=np.where(np.isfinite(scores.value), errors, 0.0))

    @cached_property
    def _plain_pool(self) -> Pool:
        return Pool(self.law, np.random.default_rng(0))

    def _simulated_rows(self, rows: Rows, parameters: Parameters) -> np.ndarray:
        """Without and with the true parameters among the draws: too low on average, and too high."""
        pool = self._plain_pool
        others = pool.versions(as_units(rows.columns))[:, 0]
        own = log_weighted_density(self.law.model, Fits.known(parameters).draws, rows.stacked).ravel()
        with np.errstate(invalid="ignore"):
            return np.array([others, np.logaddexp(others, own - np.log(pool.size))])

    def integrate(self, candidate: Law, parameters: Parameters) -> Integrals | None:
        if not self.fits:
            return super().integrate(candidate, parameters) if self.row_law else None
        if not (nodes := nodes_of(candidate)):
            return None
        rows, weights = nodes

        def of_block(draws: Draws) -> Integrals:
            copies = {name: np.broadcast_to(c, (len(draws.log_weights), *c.shape)) for name, c in rows.items()}
            scores = log_weighted_density(self.law.model, draws, copies)
            fine, crude = weights @ scores.clip(-1e100).T
            variance = np.square(scores.clip(-1e100) - fine[:, None]) @ weights[0]
            mean = np.where(np.isneginf(scores).any(1), -np.inf, fine)
            return Integrals(mean, variance, np.full(len(mean), np.inf), np.abs(fine - crude) * np.isfinite(mean))

        block = min(max(_NUMBERS_AT_ONCE // weights.shape[1], 1), len(self.fits.draws.log_weights))
        return map_blocks(of_block, self.fits.draws, block)


class _PoolScorer:
    """Scores rows, while adding up each sample's Monte Carlo error and keeping the rows that have most."""

    def __init__(self, pool: Pool, count: int) -> None:
        self.pool, self.totals = pool, np.zeros((count, 2 + BATCHES))
        self.worst = {name: np.empty((0, *shape)) for name, shape in pool.law.columns.items()}
        self.worst_errors = np.empty(0)

    def __call__(self, rows: Columns, owners: np.ndarray) -> np.ndarray:
        versions = self.pool.versions(as_units(rows))
        finite = np.isfinite(versions).all(1)
        np.add.at(self.totals, owners[finite], versions[finite] - versions[finite, :1])
        errors = np.append(self.worst_errors, errors_of(versions))
        # Both the worst rows and a spread of the others, so that no sample is left unserved.
        kept = np.argsort(-errors, kind="stable")[: max((errors > TOLERANCE).sum(), 1)]
        kept = np.unique(np.append(kept[: Pool.WORST_ROWS // 2], kept[:: -(-2 * len(kept) // Pool.WORST_ROWS)]))
        self.worst_errors, self.worst = errors[kept], take(join([self.worst, rows]), kept)
        return versions[:, 0]


class SharedParameters(Predictive):
    """A criterion under which the rows of a sample share the parameters. Without any, it is the paper's rule."""

    most_draws = 10**7

    @cached_property
    def row_law(self) -> Law | None:
        return None if self.law.parameters else self.law.require_density()

    def score(self, samples: Sequence[Rows], entropy: Entropy, only_values: bool = False) -> Scores:
        is_known = self.fits is not None and self.fits.references is None
        if is_known or not self.law.parameters:
            return super().score(samples, entropy)
        if not samples[0].name:
            return self._score(samples, entropy, only_values)
        # For users' samples, the predictive scores check the rows and give the typicality.
        first = super().score(samples, entropy)
        scores = self._score([rows.checked() for rows in samples], entropy, only_values)
        if np.isneginf(value := np.where(first.impossible, -np.inf, scores.value)).all():
            raise ValueError(
                "No value of the parameters makes all the rows of any one sample possible. Widen the priors."
            )
        return scores._replace(
            value=value, pieces=first.pieces, pivot=first.value, impossible=first.impossible, omitted=first.omitted
        )
