"""Criteria whose score is the mean of one number for each row."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from likeliest._data.rows import Columns, Rows, join, length, take
from likeliest._hypothesis.predictive import BATCHES
from likeliest._jax.compiling import compiled
from likeliest._jax.traced import Traced
from likeliest._laws.evaluate import as_rows, row_width, score_rows
from likeliest._laws.integration import scalar_log_density
from likeliest._laws.law import Law
from likeliest._laws.protocol import Parameters
from likeliest._laws.streams import score_sums
from likeliest._numerics.blocks import map_blocks
from likeliest._numerics.shared_nodes import Integrals, SharedNodes
from likeliest.criteria._criterion import Criterion, Entropy
from likeliest.criteria._functions import FunctionCriterion
from likeliest.criteria._scores import Scores
from likeliest.criteria._tally import mean_of_rows
from likeliest.criteria._typicality import Typicality, of_exchangeable_rows, of_row_means

_LAWS_AT_ONCE, _BLOCK = 256, 512
_REMEDY = "A RowMean must give one number for each row, whatever the other rows are. Otherwise use Statistic."


@compiled
def _log_densities(density: Any, parameters: Parameters, rows: Columns) -> jax.Array:
    return jax.vmap(lambda one: density(one, rows))(parameters)


class MeanOfRows(Criterion):
    """All that follows from having a ``row_law``."""

    most_draws, weighs_rows = 10**9, True

    @property
    def _rows(self) -> Law:
        assert self.row_law is not None
        return self.row_law

    @property
    def _plain_rows(self) -> Law:
        return self._rows

    def _typicality(self, scores: Scores, covariates: Sequence[Columns], entropy: Entropy) -> Typicality:
        if scores.plain is not None:  # the simulated samples have each sample's own design, so they need no allowance
            scores = scores._replace(
                value=scores.plain, pieces=scores.pieces if scores.complete is None else scores.complete
            )
        scores = scores._replace(pieces=np.maximum(scores.pieces.round(), 1).astype(int))
        if self.law.parameters:
            return of_exchangeable_rows(self.law, self._simulated_rows, scores, covariates, entropy)
        return of_row_means(self._plain_rows, self.law, scores, covariates, entropy)

    def _simulated_rows(self, rows: Rows, parameters: Parameters) -> np.ndarray:
        return score_rows(self._rows.log_density, rows.columns)[None]

    def integrate(self, candidate: Law, parameters: Parameters) -> Integrals | None:
        if self.fits or not parameters or row_width(candidate.columns) > 1 or candidate.why_no_density:
            return None
        rng = np.random.default_rng(0)
        (draws,) = candidate.draw(4096, 16, rng, candidate.draw_parameters(4096, rng)).columns.values()
        shared = SharedNodes(lambda x: scalar_log_density(self._rows, x), draws.ravel())
        rows = as_rows(shared.nodes[:, None], candidate.columns.items())
        return map_blocks(
            lambda block: shared.integrate(np.asarray(_log_densities(candidate.model.density, block, rows))),
            parameters,
            _LAWS_AT_ONCE,
        )

    def long_run(
        self, candidate: Law, parameters: Parameters, count: int, draws: int, size: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.fits or not self.row_law:
            return super().long_run(candidate, parameters, count, draws, size, rng)
        first, second = score_sums(self.row_law, candidate, parameters, count, draws, rng, powers=2) / draws
        with np.errstate(invalid="ignore"):
            variance = second - first**2
            return first, np.sqrt(np.where(variance > 1e-13 * second, variance, 0) / draws)


class RowMean(FunctionCriterion, MeanOfRows):
    """A criterion whose score is the mean of one number for each row. Its risk comes from the fast tail sums.

    Parameters
    ----------
    function
        ``function(x, law)``, written in JAX, gives a number for each row of ``x``; higher is better. ``x`` is an array
        with rows on its first axis, or a dict of such arrays if the hypothesis has several columns. ``law`` has
        ``log_prob(x)`` and ``sample(key, shape)``, and all else that the hypothesis has if it is a distribution.
    name
        What results call the criterion; by default the function's own name.

    Examples
    --------
    The mean absolute error about the law's mean forgives one wild value more than the log density does.

    >>> import likeliest as lk
    >>> import jax.numpy as jnp, numpyro.distributions as dist
    >>> absolute = lk.criteria.RowMean(lambda x, law: -jnp.abs(x - law.mean))
    >>> samples = {"one wild": [0.0, 0.1, -0.1, 5.0], "all off": [2.0, 2.1, 1.9, 2.0]}
    >>> lk.assign(samples, dist.Normal(), absolute).best, lk.assign(samples, dist.Normal()).best
    ('one wild', 'all off')
    """

    @cached_property
    def row_law(self) -> Law:
        one_row, block = (self.snapshot(size, (size,), _REMEDY) for size in (1, _BLOCK))
        seen = join(self.seen or [self.law.some_rows()])
        probe = take(seen, np.linspace(0, length(seen) - 1, _BLOCK).astype(int))
        alone, together = _alone_and_together(one_row, block, jax.tree.map(np.nan_to_num, probe))
        if not np.allclose(
            alone, together, rtol=1e-9, atol=1e-9 * np.nanmin(np.append(np.abs(alone), 1)), equal_nan=True
        ):
            raise ValueError(f"Under the criterion {self.name!r}, a row's number depends on the other rows. {_REMEDY}")
        versions = self._versions if self.law.parameters else None
        return dataclasses.replace(
            self.predictive, log_density=Partial(_each_row, one_row, block), distribution=None, versions=versions
        )

    def _versions(self, rows: Columns) -> np.ndarray:
        """Each row's score, laid out as a jackknife whose error is that which a second pool shows."""
        own, other = (score_rows(criterion.row_law.log_density, rows) for criterion in (self, self._with_other_pool))
        with np.errstate(invalid="ignore"):
            return own[:, None] + np.outer(own - other, [0, 0, *[1, -1] * (BATCHES // 2)]) / np.sqrt(2 * (BATCHES - 1))

    def _score(self, samples: Sequence[Rows], entropy: Entropy, only_values: bool) -> Scores:
        return mean_of_rows(samples, self.row_law, what=f"score under the criterion {self.name!r}")


def _each_row(one_row: Traced, block: Traced, rows: Columns) -> jax.Array:
    """In blocks where the rows fill them, since a function may hold many numbers for each row."""
    if length(rows) % _BLOCK:
        return jax.vmap(lambda row: one_row(take(row, None))[0])(rows)
    return jax.lax.map(block, {name: c.reshape(-1, _BLOCK, *c.shape[1:]) for name, c in rows.items()}).ravel()


@compiled
def _alone_and_together(one_row: Traced, block: Traced, rows: Columns) -> tuple[jax.Array, jax.Array]:
    return _each_row(one_row, block, take(rows, slice(0, None, 32))), block(rows)[::32]
