"""Running a law on arrays of any length, through a few compiled sizes."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from likeliest._data.rows import Columns, Shape, length, take
from likeliest._jax.compiling import compiled, materialise
from likeliest._jax.seeds import as_key
from likeliest._laws.protocol import LogDensity, Parameters, Sampler
from likeliest._numerics.blocks import map_blocks, pad_rows

PRIOR_BLOCK = 4096
_SIZE_CLASSES = (2**9, 2**13, 2**16)


def row_width(columns: Mapping[str, Shape]) -> int:
    """How many numbers one row holds."""
    return sum(map(math.prod, columns.values()))


def as_points(rows: Columns, columns: Mapping[str, Shape]) -> np.ndarray:
    """The columns side by side, in this order, with each row's numbers along the last axis."""
    parts = [
        rows[name].reshape(*rows[name].shape[: rows[name].ndim - len(shape)], -1) for name, shape in columns.items()
    ]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


def as_rows(points: Any, columns: Iterable[tuple[str, Shape]]) -> Columns:
    """The inverse of :func:`as_points`, for a NumPy or JAX matrix."""
    rows, start = {}, 0
    for name, shape in columns:
        rows[name], start = points[:, start : start + math.prod(shape)].reshape(-1, *shape), start + math.prod(shape)
    return rows


def rows_within(numbers: int, width: int) -> int:
    """The power of two of rows that hold about this many numbers."""
    return max(numbers >> max(width.bit_length() - 1, 0), 8)


@functools.cache
def block_sizes(width: int) -> tuple[int, ...]:
    """The numbers of rows that row-by-row work is compiled for, in rising order."""
    return tuple(min(size, rows_within(8 * size, width)) for size in _SIZE_CLASSES)


def block_size_for(rows: Columns) -> int:
    """The least of those sizes that holds these rows, or else the greatest."""
    count, sizes = length(rows), block_sizes(sum(math.prod(column.shape[1:]) for column in rows.values()))
    return next((size for size in sizes if size >= count), sizes[-1])


def finite_log_density(log_density: LogDensity, rows: Columns) -> jax.Array:
    """The log density, or NaN for a row that holds a missing or infinite value."""
    value = log_density(rows)
    for column in rows.values():
        value = jnp.where(jnp.isfinite(column).reshape(len(column), -1).all(1), value, jnp.nan)
    return value


@compiled
def _score_block(log_density: LogDensity, rows: Columns) -> jax.Array:
    if length(rows) > _SIZE_CLASSES[0]:
        return finite_log_density(log_density, rows)
    # JAX hands a computation to another thread unless it looks tiny, and that takes longer than this one does.
    # It counts the body of a loop once.
    eights = {name: column.reshape(-1, 8, *column.shape[1:]) for name, column in rows.items()}
    return jax.lax.map(lambda rows: finite_log_density(log_density, rows), eights).ravel()


def score_rows(log_density: LogDensity, rows: Columns) -> np.ndarray:
    """:func:`finite_log_density` for any number of rows."""
    floats, count = {name: np.asarray(column, float) for name, column in rows.items()}, length(rows)
    if not count:
        return np.empty(0)
    if count <= (size := block_size_for(rows)):  # walking the pytrees would slow a small call of assign by 5%
        return np.asarray(_score_block(log_density, {name: pad_rows(c, size) for name, c in floats.items()}))[:count]
    return map_blocks(functools.partial(_score_block, log_density), floats, size)


@compiled
def draw_parameters(sampler: Callable[[jax.Array], Parameters], bits: jax.Array) -> Parameters:
    """``PRIOR_BLOCK`` independent draws of a model's parameters."""
    return jax.vmap(sampler)(jax.random.split(as_key(bits), PRIOR_BLOCK))


@compiled
def draw_rows(sampler: Sampler, bits: jax.Array, covariates: Columns, *, size: int) -> Columns:
    """``size`` rows, with as many rows of covariates."""
    return sampler(as_key(bits), size, covariates)


def one_row_each(sampler: Any, parameters: Parameters, key: jax.Array, covariates: Columns) -> Columns:
    """A row for each value of a model's parameters."""

    def draw(own: Parameters, key: jax.Array, given: Columns) -> Columns:
        return take(sampler(own, key, 1, take(given, None)), 0)

    return jax.vmap(draw)(parameters, jax.random.split(key, length(parameters)), covariates)


@compiled
def draw_given(sampler: Any, parameters: Parameters, bits: jax.Array, covariates: Columns) -> Columns:
    return one_row_each(sampler, parameters, as_key(bits), covariates)


@compiled
def draw_scores(
    log_density: LogDensity, sampler: Sampler, bits: jax.Array, covariates: Columns, *, size: int
) -> jax.Array:
    """The log density of ``size`` rows from a sampler, which may be another law's."""
    rows = materialise(lambda: sampler(as_key(bits), size, covariates), (bits[0] | bits[1]) >= bits[0])
    return log_density(rows)
