"""Compiled averages of a model's density over weighted values of its parameters, in bounded memory."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from likeliest._hypothesis.weighted import Draws
from likeliest._jax.compiling import compiled
from likeliest._laws.evaluate import finite_log_density, pad_rows
from likeliest._laws.family import Family, RowDensity, RowSampler, available
from likeliest._laws.protocol import Parameters, Rows, Sampler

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


def _matrix(density: RowDensity, parameters: Parameters, rows: Rows) -> Array:
    return jax.vmap(lambda one: finite_log_density(Partial(density, one), rows))(parameters)


def _log_sums(density: RowDensity, slab: Slab, rows: Rows) -> Array:
    def of_chunk(chunk: Slab) -> Array:
        weights = chunk.log_weights[:, None]
        terms = jnp.where(weights > -jnp.inf, _matrix(density, chunk.parameters, rows) + weights, -jnp.inf)
        return jax.nn.logsumexp(terms, axis=0)

    return jax.vmap(of_chunk)(slab)


_batch_sums = compiled(_log_sums)


def batch_sums(density: RowDensity, slabs: list[Slab], rows: Rows) -> np.ndarray:
    """The log of the weighted sum of each row's density over each batch, as (batches, rows)."""
    count = len(next(iter(rows.values())))
    blocks = ({n: pad_rows(c[at : at + _ROWS], _ROWS) for n, c in rows.items()} for at in range(0, count, _ROWS))
    results = [[_batch_sums(density, slab, block) for slab in slabs] for block in blocks]
    with np.errstate(invalid="ignore"):
        sums = np.hstack([np.logaddexp.reduce(np.array(result)) for result in results])
    return sums[:, :count]


def predictive_density(density: RowDensity, slabs: Slab, rows: Rows) -> Array:
    """The predictive log density inside other compiled code; the slabs are stacked, and their weights sum to 1."""
    count = len(next(iter(rows.values())))
    size = min(count, _ROWS)
    padded = {name: jnp.resize(column, (-(-count // size), size, *column.shape[1:])) for name, column in rows.items()}

    def of_block(block: Rows) -> Array:
        return jax.nn.logsumexp(jax.lax.map(lambda slab: _log_sums(density, slab, block), slabs), axis=(0, 1))

    return jax.lax.map(of_block, padded).ravel()[:count]


def marginal_sampler(family: Family) -> Sampler:
    """Rows that each have their own draw of the parameters."""
    return Partial(_draw_each, available(family.row_sampler), available(family.prior_sampler))


def _draw_each(sampler: RowSampler, prior: Partial, key: Array, size: int, covariates: Rows) -> Rows:
    def draw(key: Array, given: Rows) -> Rows:
        parameter_key, row_key = jax.random.split(key)
        return sampler.draw_one(prior(parameter_key), row_key, given)

    return jax.vmap(draw)(jax.random.split(key, size), covariates)
