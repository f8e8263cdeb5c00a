"""Compiled averages of a model's density over weighted values of its parameters, in bounded memory."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from likeliest._data.rows import Columns, length
from likeliest._hypothesis.weighted import Draws
from likeliest._jax.compiling import compiled
from likeliest._laws.evaluate import finite_log_density
from likeliest._laws.family import RowDensity
from likeliest._laws.protocol import Parameters
from likeliest._numerics.blocks import map_blocks

BATCHES, CHUNK = 8, 256
"""Values of the parameters come in slabs of this shape; the spread between the batches gives the error."""

_ROWS = 512


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Slab:
    """Values of the parameters and their log weights, with leading axes (BATCHES, CHUNK)."""

    parameters: Parameters
    log_weights: Array | np.ndarray

    def for_samples(self, count: int) -> Draws:
        flat = {name: np.asarray(v).reshape(-1, *v.shape[2:]) for name, v in self.parameters.items()}
        return Draws.shared(flat, count, np.ravel(self.log_weights))


def _matrix(density: RowDensity, parameters: Parameters, rows: Columns) -> Array:
    return jax.vmap(lambda one: finite_log_density(Partial(density, one), rows))(parameters)


def _log_sums(density: RowDensity, slab: Slab, rows: Columns) -> Array:
    def of_chunk(chunk: Slab) -> Array:
        weights = chunk.log_weights[:, None]
        terms = jnp.where(weights > -jnp.inf, _matrix(density, chunk.parameters, rows) + weights, -jnp.inf)
        return jax.nn.logsumexp(terms, axis=0)

    return jax.vmap(of_chunk, out_axes=1)(slab)


_batch_sums = compiled(_log_sums)


def batch_sums(density: RowDensity, slabs: list[Slab], rows: Columns) -> np.ndarray:
    """The log of the weighted sum of each row's density over each batch, as (batches, rows)."""
    sums = map_blocks(lambda block: [_batch_sums(density, slab, block) for slab in slabs], rows, _ROWS)
    with np.errstate(invalid="ignore"):
        return np.logaddexp.reduce(sums).T


def predictive_density(density: RowDensity, slabs: Slab, rows: Columns) -> Array:
    """The predictive log density inside other compiled code; the slabs are stacked, and their weights sum to 1."""
    count = length(rows)
    size = min(count, _ROWS)
    padded = {name: jnp.resize(column, (-(-count // size), size, *column.shape[1:])) for name, column in rows.items()}

    def of_block(block: Columns) -> Array:
        return jax.nn.logsumexp(jax.lax.map(lambda slab: _log_sums(density, slab, block), slabs), axis=(0, 2))

    return jax.lax.map(of_block, padded).ravel()[:count]
