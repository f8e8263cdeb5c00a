"""Running a law on arrays of any length, through a few compiled sizes."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from likeliest._jax.compiling import compiled, materialise
from likeliest._jax.seeds import as_key
from likeliest._laws.protocol import LogDensity, Parameters, Rows, Sampler, Shape

PRIOR_BLOCK = 4096
_SIZE_CLASSES = (2**9, 2**13, 2**16)


def row_width(columns: Mapping[str, Shape]) -> int:
    """How many numbers one row holds."""
    return sum(map(math.prod, columns.values()))


def as_points(rows: Rows, columns: Mapping[str, Shape]) -> np.ndarray:
    """The columns side by side, in this order, with each row's numbers along the last axis."""
    parts = [
        rows[name].reshape(*rows[name].shape[: rows[name].ndim - len(shape)], -1) for name, shape in columns.items()
    ]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


def as_rows(points: Any, columns: Iterable[tuple[str, Shape]]) -> Rows:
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


def finite_log_density(log_density: LogDensity, rows: Rows) -> jax.Array:
    """The log density, or NaN for a row that holds a missing or infinite value."""
    value = log_density(rows)
    for column in rows.values():
        value = jnp.where(jnp.isfinite(column).reshape(len(column), -1).all(1), value, jnp.nan)
    return value


@compiled
def _score_block(log_density: LogDensity, rows: Rows) -> jax.Array:
    if len(next(iter(rows.values()))) > _SIZE_CLASSES[0]:
        return finite_log_density(log_density, rows)
    # JAX hands a computation to another thread unless it looks tiny, and that takes longer than this one does.
    # It counts the body of a loop once.
    eights = {name: column.reshape(-1, 8, *column.shape[1:]) for name, column in rows.items()}
    return jax.lax.map(lambda rows: finite_log_density(log_density, rows), eights).ravel()


def pad_rows(column: np.ndarray, size: int) -> np.ndarray:
    """A column lengthened with copies of its last row, which unlike zeros is surely a valid input."""
    if len(column) == size and column.dtype == float:
        return column
    padded = np.empty((size, *column.shape[1:]))
    padded[: len(column)] = column
    padded[len(column) :] = column[-1]
    return padded


def score_rows(log_density: LogDensity, rows: Rows) -> np.ndarray:
    """:func:`finite_log_density` for any number of rows."""
    count = len(next(iter(rows.values())))
    sizes = block_sizes(sum(math.prod(column.shape[1:]) for column in rows.values()))
    size = next((size for size in sizes if size >= count), sizes[-1])
    blocks = [
        _score_block(log_density, {name: pad_rows(column[start : start + size], size) for name, column in rows.items()})
        for start in range(0, count, size)
    ]
    return (np.asarray(blocks[0]) if len(blocks) == 1 else np.concatenate([np.empty(0), *blocks]))[:count]


@compiled
def draw_parameters(sampler: Callable[[jax.Array], Parameters], bits: jax.Array) -> Parameters:
    """``PRIOR_BLOCK`` independent draws of a model's parameters."""
    return jax.vmap(sampler)(jax.random.split(as_key(bits), PRIOR_BLOCK))


@compiled
def draw_rows(sampler: Sampler, bits: jax.Array, covariates: Rows, *, size: int) -> Rows:
    """``size`` rows, with as many rows of covariates."""
    return sampler(as_key(bits), size, covariates)


@compiled
def draw_scores(
    log_density: LogDensity, sampler: Sampler, bits: jax.Array, covariates: Rows, *, size: int
) -> jax.Array:
    """The log density of ``size`` rows from a sampler, which may be another law's."""
    rows = materialise(lambda: sampler(as_key(bits), size, covariates), (bits[0] | bits[1]) >= bits[0])
    return log_density(rows)
