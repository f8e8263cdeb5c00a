"""Running a law on arrays of any length, through a few compiled sizes."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from likeliest._laws.protocol import LogDensity, Rows, Sampler, Shape
from likeliest._runtime.kernel import kernel, materialise
from likeliest._runtime.seeds import as_key

_SIZE_CLASSES = (2**9, 2**13, 2**16)


def rows_within(numbers: int, columns: Mapping[str, Shape]) -> int:
    """The power of two of rows that hold about this many numbers."""
    width = sum(map(math.prod, columns.values()))
    return max(numbers >> (width.bit_length() - 1), 8) if width else numbers


def block_sizes(columns: Mapping[str, Shape]) -> list[int]:
    """The numbers of rows that row-by-row work is compiled for, in rising order."""
    return [min(size, rows_within(8 * size, columns)) for size in _SIZE_CLASSES]


def finite_log_density(log_density: LogDensity, rows: Rows) -> jax.Array:
    """The log density, or NaN for a row that holds a missing or infinite value."""
    value = log_density(rows)
    for column in rows.values():
        value = jnp.where(jnp.isfinite(column).reshape(len(column), -1).all(1), value, jnp.nan)
    return value


_score_block = kernel(finite_log_density)


def pad_rows(column: np.ndarray, size: int) -> np.ndarray:
    """A column lengthened with copies of its last row, which unlike zeros is surely a valid input."""
    padded = np.empty((size, *column.shape[1:]))
    padded[: len(column)] = column
    padded[len(column) :] = column[-1]
    return padded


def score_rows(log_density: LogDensity, rows: Rows) -> np.ndarray:
    """:func:`finite_log_density` for any number of rows."""
    count = len(next(iter(rows.values())))
    sizes = block_sizes({name: column.shape[1:] for name, column in rows.items()})
    size = next((size for size in sizes if size >= count), sizes[-1])
    blocks = [
        _score_block(log_density, {name: pad_rows(column[start : start + size], size) for name, column in rows.items()})
        for start in range(0, count, size)
    ]
    return (np.asarray(blocks[0]) if len(blocks) == 1 else np.concatenate([np.empty(0), *blocks]))[:count]


@kernel
def draw_rows(sampler: Sampler, bits: jax.Array, covariates: Rows, *, size: int) -> Rows:
    """``size`` rows, with as many rows of covariates."""
    return sampler(as_key(bits), size, covariates)


@kernel
def draw_scores(log_density: LogDensity, sampler: Sampler, bits: jax.Array, covariates: Rows, *, size: int) -> jax.Array:
    """The log density of ``size`` rows from a sampler, which may be another law's."""
    rows = materialise(lambda: sampler(as_key(bits), size, covariates), (bits[0] | bits[1]) >= bits[0])
    return log_density(rows)
