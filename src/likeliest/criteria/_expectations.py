"""A design's complete law, with any parameters averaged over: its log density, and what that is expected to be."""

import copy
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from likeliest._data.rows import Columns, join, length, take, thinned
from likeliest._hypothesis.pool import Pool, as_units, log_predictive
from likeliest._jax.compiling import compiled
from likeliest._jax.seeds import as_key
from likeliest._laws.design import COUNTED, Design
from likeliest._laws.evaluate import block_size_for, row_width, score_rows
from likeliest._laws.law import Law
from likeliest._laws.protocol import Parameters
from likeliest._numerics.atoms import jackknife_error
from likeliest._numerics.blocks import map_blocks
from likeliest.criteria._observed import distinct_rows, on_rows

_DRAWS, _DRAWS_WITH_A_POOL, _AT_ONCE = 2**19, 2**14, 2**19
_FEWEST_DRAWS, _FEWEST_WITH_A_CONTROL = 8, 2


@compiled
def _with_the_same_noise(log_density: Any, sampler: Any, rows: Columns) -> jax.Array:
    """Each row's log density at two draws that use the same random numbers for every row."""

    def score(key: jax.Array) -> jax.Array:
        drawn = jax.vmap(lambda row: take(sampler(key, 1, take(without_flags(row), None)), 0))(rows)
        return log_density(drawn | {COUNTED: jax.numpy.ones_like(rows[COUNTED])})

    return jax.vmap(score, out_axes=1)(jax.random.split(as_key(jax.numpy.zeros(2, np.uint32))))


@compiled
def _surprise(density: Any, closed_form: Any, pair: tuple[Parameters, Columns]) -> jax.Array:
    """Each row's log density at its own parameters, less its expectation there."""
    return jax.vmap(lambda one, row: (density(one, take(row, None)) - closed_form(one, take(row, None)))[0])(*pair)


def without_flags(rows: Columns) -> Columns:
    return {name: column for name, column in rows.items() if name != COUNTED}


class Expectations:
    def __init__(self, law: Law, design: Design, seen: Sequence[Columns], rng: np.random.Generator) -> None:
        self.law, self.design, self.rng, self.complete = law, design, rng, design.complete(law)
        self.pools: list[Pool] = []
        """For the law as written, and for the complete one. They share their points."""
        if law.parameters:
            rows = join([thinned(self.as_written(own), Pool.WORST_ROWS // len(seen) + 1) for own in seen])
            log_predictive(pool := Pool(law, rng), rows)
            self.pools = [pool, copy.copy(pool)]
            self.pools[1].density = self.complete.model.density

    def as_written(self, rows: Columns) -> Columns:
        return {name: rows[name] for name in self.law.columns}

    def log_density(self, rows: Columns, is_complete: bool = True) -> np.ndarray:
        rows = rows if is_complete else self.as_written(rows)
        if self.pools:
            return log_predictive(self.pools[is_complete], rows, improve=False)[0]
        return score_rows((self.complete if is_complete else self.law).log_density, rows)

    def pool_error(self, rows: Columns) -> float:
        """Of the mean log density of rows like these."""
        if not self.pools:
            return 0.0
        versions = self.pools[1].versions(as_units(thinned(rows, Pool.WORST_ROWS)))
        return float(jackknife_error(versions[np.isfinite(versions).all(1)].sum(0))) / len(versions)

    def designs(self, rows: Columns) -> Columns:
        """The columns on which an expectation can depend."""
        return {name: rows[name] for name in (*self.design.covariates, COUNTED)}

    def is_constant(self, samples: Sequence[Columns]) -> bool:
        """Whether every part has one expectation in all these rows, as under constant noise."""
        if self.law.parameters or self.design.reading.hidden:
            return False
        if self.design.has_constant_spread or not self.design.covariates:
            return True
        if self.design.closed_form or self.complete.why_no_draws or len(samples) == 1:
            return False
        scores = functools.partial(_with_the_same_noise, self.complete.log_density, self.complete.sampler())
        first = None
        for rows in [*(thinned(own, 64) for own in samples), *samples]:  # a few rows usually show that it varies
            found = map_blocks(scores, rows, block_size_for(rows))
            first = found[:1] if first is None else first
            if not np.allclose(found, first, rtol=1e-9, atol=1e-9):
                return False
        return True

    def of_rows(self, rows: Columns) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The expected log density of each row's counted parts; and each row's kind, with that kind's variance."""
        count, closed_form = length(rows), self.design.closed_form
        if closed_form and not self.law.parameters:
            return on_rows(self.design.expected_at(self.law.model.fixed), rows), np.zeros(count, int), np.zeros(1)
        if why := self.complete.why_no_draws:
            raise ValueError(
                f"The samples' designs differ, and to allow for that the model must be simulated. {why} Write "
                "censoring with RightCensoredDistribution or its kin and gaps with a mask, or give all the samples "
                "the same covariates. lk.criteria.RowMean(lambda x, law: law.log_prob(x)) is the plain mean."
            )
        first, kinds = distinct_rows(self.designs(rows), count)
        fewest = _FEWEST_WITH_A_CONTROL if closed_form else _FEWEST_DRAWS
        budget = _DRAWS_WITH_A_POOL if self.pools else _DRAWS // row_width(self.law.columns)
        # A kind that many rows share needs as many more draws, since its error does not average out.
        draws = np.maximum(np.minimum(fewest * np.bincount(kinds), _DRAWS), budget // len(first))
        owners, sums = np.arange(len(first)).repeat(draws), np.zeros((2, len(first)))
        for start in range(0, len(owners), _AT_ONCE):
            own = owners[start : start + _AT_ONCE]
            values = self._simulate(take(rows, first[own]))
            sums += [np.bincount(own, values**power, len(first)) for power in (1, 2)]
        means, squares = sums / draws
        return means[kinds], kinds, np.maximum(squares - means**2, 0) / (draws - 1)

    def _simulate(self, rows: Columns) -> np.ndarray:
        """The log density of a fresh draw in each row's design, less a control whose mean is 0."""
        count, law = length(rows), self.complete
        parameters = law.draw_parameters(count, self.rng)
        drawn = law.draw_like(without_flags(rows), parameters, self.rng) | {COUNTED: rows[COUNTED]}
        values = self.log_density(drawn)
        if parameters and self.design.closed_form:
            control = functools.partial(_surprise, law.model.density, self.design.closed_form)
            values = values - map_blocks(control, (parameters, drawn), block_size_for(drawn))
        return np.nan_to_num(values, nan=0, posinf=0, neginf=0)  # a draw may be rounded onto an edge
