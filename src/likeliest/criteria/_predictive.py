"""The paper's rule: the mean log density of the rows, with any parameters averaged over for each row."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from likeliest._data.rows import Columns, Rows, join, take
from likeliest._hypothesis.pool import TOLERANCE, Pool, as_units, errors_of, predictive_law
from likeliest._hypothesis.predictive import BATCHES
from likeliest._hypothesis.refits import Fits
from likeliest._hypothesis.weighted import Draws, log_weighted_density
from likeliest._laws.design import Design, design_of
from likeliest._laws.integration import nodes_of
from likeliest._laws.law import Law
from likeliest._laws.protocol import LogDensity, Parameters
from likeliest._numerics.atoms import jackknife_error
from likeliest._numerics.blocks import map_blocks
from likeliest._numerics.shared_nodes import Integrals
from likeliest.criteria._adjusted import Adjusted, have_one_design
from likeliest.criteria._criterion import Criterion, Entropy
from likeliest.criteria._observed import observe
from likeliest.criteria._row_mean import MeanOfRows
from likeliest.criteria._scores import Scores
from likeliest.criteria._tally import mean_of_rows, mean_of_values

_SMALL_SHARE = 0.1  # of the sampling error
_NUMBERS_AT_ONCE = 2**22
_SIMULATED = 128


class Predictive(MeanOfRows):
    """``"predictive"``: the mean over x of log E[p(x given theta)]."""

    name = "predictive"
    needs_rows = False
    scores_together = True

    @cached_property
    def design(self) -> Design | None:
        return design_of(self.law.require_density())

    @cached_property
    def _has_alike_rows(self) -> bool:
        """Whether whole rows need no allowance for their design."""
        design = self.design
        if design is None:
            return True
        if design.has_masks or design.censored:
            return False
        return not self.law.covariates or (design.has_constant_spread and not self.law.parameters)

    @cached_property
    def _centred(self) -> Law | None:
        """If that is the only allowance and has a closed form: each row's log density less its expectation."""
        design = self.design
        if design is None or design.has_masks or design.censored or self.law.parameters or not design.closed_form:
            return None
        return self._centred_at(0.0)

    def _centred_at(self, baseline: float) -> Law:
        assert self.design is not None
        expected = self.design.expected_at(self.law.model.fixed)
        return dataclasses.replace(self.law, log_density=Partial(_less, self.law.log_density, expected, baseline))

    @property
    def _plain_rows(self) -> Law:
        return self.law

    @cached_property
    def row_law(self) -> Law | None:
        if self._has_alike_rows:
            return predictive_law(self.law, self.seen, np.random.default_rng(0), self.has_fine_pool)
        return None if self._centred is None else self._centred_at(self._baseline)

    @cached_property
    def _baseline(self) -> float:
        """The mean expectation in the candidates' designs, which all their population values have added back."""
        return float(self._adjusted([Rows.simulated(rows) for rows in self.seen], (0,))[1].item())

    def _adjusted(self, samples: Sequence[Rows], entropy: Entropy, observed: Any = None) -> tuple[Scores, np.ndarray]:
        assert self.design is not None
        observed, rng = observed or [observe(self.design, rows) for rows in samples], np.random.default_rng(entropy)
        return Adjusted(self.law, self.design, observed, samples[0].replicates, rng).scores(
            self._seen_window(self.design, samples)
        )

    def score(self, samples: Sequence[Rows], entropy: Entropy, only_values: bool = False) -> Scores:
        if self.fits and not self._has_alike_rows:
            return super().score(samples, entropy, only_values)
        if self._has_alike_rows or self._centred:
            scores = self._plain(samples, entropy)
            if not (self.design and len(self.design.sizes) > 1 and scores.omitted.any()):
                return scores if self._has_alike_rows else self._less_expectations(samples, scores)
        assert self.design is not None
        observed = [observe(self.design, rows) for rows in samples]
        is_complete = all(sample.is_complete.all() for sample in observed)
        if is_complete and samples[0].replicates == 1 and have_one_design(self.design, observed):
            return self._plain(samples, entropy)
        scores, baseline = self._adjusted(samples, entropy, observed)
        return scores._replace(value=scores.value + (baseline[:, None] if len(samples) > 1 else self._baseline))

    def _less_expectations(self, samples: Sequence[Rows], plain: Scores) -> Scores:
        assert self._centred is not None
        scores, is_possible = mean_of_rows(samples, self._centred), np.isfinite(plain.value)
        expected = np.where(is_possible, plain.value, 0) - np.where(is_possible, scores.value, 0)
        baseline = expected.sum(1, keepdims=True) / np.maximum(is_possible.sum(1, keepdims=True), 1)
        return scores._replace(
            value=scores.value + (baseline if len(samples) > 1 else self._baseline), plain=plain.value
        )

    def _plain(self, samples: Sequence[Rows], entropy: Entropy) -> Scores:
        """The paper's rule."""
        scores = self._of_rows(samples, entropy)
        return scores._replace(plain=scores.value)

    def _of_rows(self, samples: Sequence[Rows], entropy: Entropy) -> Scores:
        if not self.law.parameters:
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
            errors = jackknife_error(scorer.totals).reshape(-1, replicates).T / [rows.size for rows in samples]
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
        if not (self._has_alike_rows and (nodes := nodes_of(candidate))):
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


def _less(log_density: LogDensity, expected: LogDensity, baseline: float, rows: Columns) -> jax.Array:
    return log_density(rows) - expected(rows) + baseline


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

    most_draws, weighs_rows = 10**7, False

    @cached_property
    def row_law(self) -> Law | None:
        return None if self.law.parameters else super().row_law

    def score(self, samples: Sequence[Rows], entropy: Entropy, only_values: bool = False) -> Scores:
        is_known = self.fits is not None and self.fits.references is None
        if is_known or not self.law.parameters:
            return super().score(samples, entropy)
        if self.fits and not self._has_alike_rows:
            return Criterion.score(self, samples, entropy, only_values)
        # For users' samples, the predictive scores check the rows and give the typicality.
        first = self._plain(samples, entropy) if samples[0].name else None
        whole = [rows.repeated().checked() for rows in samples]
        offsets, noise = self._offsets(whole, entropy)
        scores = self._with_offsets(whole, entropy, offsets)
        if noise.any():
            scores = scores._replace(monte_carlo_error=np.hypot(scores.monte_carlo_error, noise))
        if first is None:
            return scores
        if np.isneginf(value := np.where(first.impossible, -np.inf, scores.value)).all():
            raise ValueError(
                "No value of the parameters makes all the rows of any one sample possible. Widen the priors."
            )
        return scores._replace(
            value=value, pieces=first.pieces, plain=first.value, impossible=first.impossible, omitted=first.omitted
        )

    def _with_offsets(self, samples: Sequence[Rows], entropy: Entropy, offsets: np.ndarray) -> Scores:
        """The scores with these added."""
        raise NotImplementedError

    def _offsets(self, samples: Sequence[Rows], entropy: Entropy) -> tuple[np.ndarray, np.ndarray]:
        """What makes samples from the hypothesis tie in these designs, found by simulating them; and its error."""
        count, design = samples[0].replicates, self.design
        none = np.zeros((count, len(samples)))
        if self._has_alike_rows or design is None:
            return none, none
        observed = [observe(design, rows) for rows in samples]
        if count == 1 and have_one_design(design, observed):
            return none, none
        if self.law.why_no_draws or any(sample.hides_something(design) for sample in observed):
            raise ValueError(
                f"The criterion {self.name!r} cannot allow for masks, censoring or factors where the samples' designs "
                "differ. Use the criterion 'predictive'."
            )
        rng, each = np.random.default_rng([6, *entropy]), int(np.clip(_SIMULATED // count, 4, _SIMULATED))
        parameters, simulated = self.law.draw_parameters(count * each, rng), []
        for rows in samples:  # all share the parameters, whose own effect then cancels
            given = rows.only(np.arange(count).repeat(each)).columns
            simulated.append(self.law.draw(count * each, rows.size, rng, parameters, given))
        values = self._with_offsets(simulated, entropy, np.zeros((count * each, len(samples)))).value.reshape(
            count, each, -1
        )
        values = np.ma.masked_invalid(values - (len(samples) > 1) * values.mean(2, keepdims=True))
        return -values.mean(1).filled(0), values.std(1).filled(0) / np.sqrt(each - 1)
