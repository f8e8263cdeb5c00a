"""Many samples against weighted values of a model's parameters, without ever holding the whole matrix of densities."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from likeliest._data.rows import Columns, length
from likeliest._hypothesis.joint import size_class
from likeliest._jax.compiling import compiled
from likeliest._laws.evaluate import finite_log_density
from likeliest._laws.family import Family, RowDensity
from likeliest._laws.protocol import Parameters

FOR_INFLUENCE = 128
"""Draws enough to show how much each row matters, which is needed only for a standard error."""

_TILE = 16
_ROWS_IN_A_CALL = 2**13


class Draws(NamedTuple):
    """For each sample, values of the parameters on the second axis, with log weights that sum to at most 1."""

    parameters: Parameters
    log_weights: Any

    @classmethod
    def shared(cls, parameters: Parameters, count: int, log_weights: np.ndarray | None = None) -> "Draws":
        """The same values for ``count`` samples, by default with equal weights."""
        size = length(parameters)
        log_weights = np.full(size, -np.log(size)) if log_weights is None else log_weights
        spread = {name: np.broadcast_to(values, (count, *values.shape)) for name, values in parameters.items()}
        return cls(spread, np.broadcast_to(log_weights, (count, size)))

    def resampled(self, size: int) -> "Draws":
        """``size`` values for each sample, spread evenly over its weights, which they then share equally."""
        top = self.log_weights.max(1, keepdims=True).clip(-1e300)
        totals = np.exp(self.log_weights - top).cumsum(1)
        chosen = np.array([own.searchsorted((np.arange(size) + 0.5) / size * own[-1]) for own in totals])
        parameters = {name: values[np.arange(len(chosen))[:, None], chosen] for name, values in self.parameters.items()}
        with np.errstate(divide="ignore"):
            return Draws(parameters, (top + np.log(totals[:, -1:] / size)).repeat(size, 1))

    def only(self, chosen: Any) -> "Draws":
        return jax.tree.map(lambda values: values[chosen], self)


def for_each(function: Callable[..., Any], *batch: Any) -> Any:
    """On a CPU one sample at a time stays in the cache, and stops as soon as it is done."""
    if jax.default_backend() == "cpu":
        return jax.lax.map(lambda one: function(*one), batch)
    return jax.vmap(function)(*batch)


def _over_tiles(
    step: Callable[[Array, Array, Any], Any],
    density: RowDensity,
    parameters: Parameters,
    count: Array,
    rows: Columns,
    start: Any,
) -> Any:
    """Fold ``step(first row, log densities as (rows, values), carry)`` over the first ``count`` rows; later ones are 0.

    The count is data, so that all the sizes of one class share the code. Each tile is used in the turn after it is
    made, which stores it: otherwise XLA would compute it again for each reader, without vector instructions.
    """

    def body(index: Array, state: tuple[Array, Array, Any]) -> tuple[Array, Array, Any]:
        first = index * _TILE
        tile = {name: jax.lax.dynamic_slice_in_dim(column, first, _TILE) for name, column in rows.items()}
        matrix = jax.vmap(lambda one: finite_log_density(Partial(density, one), tile), out_axes=1)(parameters)
        matrix = jnp.where(jnp.isnan(matrix), -jnp.inf, matrix)  # an undefined density gives a value no weight
        return first, jnp.where((first + jnp.arange(_TILE) < count)[:, None], matrix, 0.0), step(*state)

    blank = jnp.zeros((_TILE, length(parameters)))
    return step(*jax.lax.fori_loop(0, -(-count // _TILE), body, (jnp.zeros((), int), blank, start)))


def power_sums(density: RowDensity, parameters: Parameters, count: Array, rows: Columns, powers: int) -> list[Array]:
    """For each value of the parameters, the sums over one sample of the first powers of its log density."""

    def step(_: Array, matrix: Array, sums: list[Array]) -> list[Array]:
        return [total + jnp.ones(_TILE) @ matrix ** (index + 1) for index, total in enumerate(sums)]

    return _over_tiles(step, density, parameters, count, rows, [jnp.zeros(length(parameters))] * powers)


@compiled
def _by_value(density: RowDensity, counts: Array, rows: Columns, draws: Draws, *, powers: int) -> list[Array]:
    return for_each(functools.partial(power_sums, density, powers=powers), draws.parameters, counts, rows)


@compiled
def _by_row(density: RowDensity, counts: Array, rows: Columns, draws: Draws, *, of_logs: bool) -> Array:
    def of_sample(count: Array, own: Columns, draws: Draws) -> Array:
        weights = jnp.exp(draws.log_weights)

        def step(first: Array, matrix: Array, found: Array) -> Array:
            matrix = jnp.where(weights > 0, matrix, -jnp.inf)
            if of_logs:
                values = jnp.where(matrix > -jnp.inf, matrix.clip(-1e100), 0) @ weights
            else:
                top = matrix.max(1).clip(-1e300, 1e300)
                values = top + jnp.log(jnp.exp(matrix - top[:, None]) @ weights)
            return jax.lax.dynamic_update_slice_in_dim(found, values, first, 0)

        return _over_tiles(step, density, draws.parameters, count, own, jnp.zeros(length(own)))

    return for_each(of_sample, counts, rows, draws)


def in_calls(function: Callable[..., Any], samples: Columns, *others: Any) -> Any:
    """``function(counts, rows, *others)`` on samples of shape (samples, count, ...), padded to one of a few shapes."""
    total, count = next(iter(samples.values())).shape[:2]
    rows = np.minimum(np.arange(size_class(count)), count - 1)
    step, results = max(_ROWS_IN_A_CALL // len(rows), 1), []
    for start in range(0, total, step):
        places = np.arange(start, start + step)
        chosen = np.minimum(places, total - 1)
        own = {name: column[chosen[:, None], rows] for name, column in samples.items()}
        given = jax.tree.map(lambda values, chosen=chosen: values[chosen], others)
        results.append(function(count * (places < total), own, *given))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:total], *results)


def log_weighted_density(family: Family, draws: Draws, samples: Columns) -> np.ndarray:
    """The log of each row's weighted density over its sample's draws."""
    found = in_calls(functools.partial(_by_row, family.density, of_logs=False), samples, draws)
    return found[:, : next(iter(samples.values())).shape[1]]


def weighted_log_density(family: Family, draws: Draws, samples: Columns) -> np.ndarray:
    """The weighted sum of each row's log density, over those of its sample's draws at which it is possible."""
    found = in_calls(functools.partial(_by_row, family.density, of_logs=True), samples, draws)
    return found[:, : next(iter(samples.values())).shape[1]]


def log_density_sums(family: Family, draws: Draws, samples: Columns, powers: int = 1) -> np.ndarray:
    """The sums over each sample of the first powers of the log density, as (powers, samples, values)."""
    return np.array(in_calls(functools.partial(_by_value, family.density, powers=powers), samples, draws))
