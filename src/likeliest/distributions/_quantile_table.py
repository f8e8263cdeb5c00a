"""Inverting a CDF at very many levels: interpolate, check each answer against the CDF, and bisect for the rest."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from likeliest._jax.compiling import materialise
from likeliest.distributions._quantiles import Cdf, Reach, bisect, invert

# Each half of (0, 1) is cut into octaves toward its end, and each octave into equal cells, so that the
# leading bits of a level are the number of its cell. The last cell on each side takes what lies beyond.
_OCTAVES, _CELL_BITS = 12, 5
_SHIFT = 52 - _CELL_BITS
_CELLS = _OCTAVES << _CELL_BITS
_BELOW_HALF = (np.float64(0.5).view(np.int64) >> _SHIFT) - 1
_NODES = np.round(-np.cos(np.linspace(0, np.pi, 8)) * 128) / 128  # Chebyshev's, rounded so that the levels are exact
_TO_COEFFICIENTS = np.linalg.inv(np.vander(_NODES))
_LEVEL_ERROR = 2.0**-50
_GROUP, _BLOCK = 16, 256


class _Table(NamedTuple):
    coefficients: Array
    tolerance: Array
    low: Array
    high: Array


def _tabulate(cdf: Cdf, reach: Reach) -> _Table:
    starts, ends = (((_BELOW_HALF - np.arange(_CELLS) + end) << _SHIFT).view(float) for end in (0, 1))
    distances = starts[:, None] + (ends - starts)[:, None] * (1 + _NODES) / 2
    x = invert(cdf, reach, jnp.asarray(np.concatenate([distances, 1 - distances])))
    coefficients = ((x - x[:, :1]) @ _TO_COEFFICIENTS.T).at[:, -1].add(x[:, 0])
    low, high = x.min(1), x.max(1)
    # Far from 0, one step between floats moves the CDF by more than its rounding.
    least_density = (np.tile(np.diff(distances), (2, 1)) / jnp.abs(jnp.diff(x))).min(1)
    grain = 2.0**-51 * jnp.maximum(jnp.abs(low), jnp.abs(high)) * least_density
    is_smooth = (x[:, 1:] != x[:, :-1]).all(1) & (not cdf.is_discrete)
    tolerance = jnp.where(low == high, jnp.inf, jnp.where(is_smooth, _LEVEL_ERROR + grain, -1.0))
    last = np.array([_CELLS - 1, 2 * _CELLS - 1])
    return _Table(
        coefficients.T, tolerance.at[last].set(-1.0), low.at[last[0]].set(reach.low), high.at[last[1]].set(reach.high)
    )


def _locate(u: Array) -> tuple[Array, Array]:
    """Each level's cell, and its place there from -1 to 1."""
    bits = lax.bitcast_convert_type(jnp.minimum(u, 1 - u), jnp.int64)
    cell = jnp.clip(_BELOW_HALF - (bits >> _SHIFT), 0, _CELLS - 1) + jnp.where(u > 0.5, _CELLS, 0)
    return cell, jnp.where(u == 0.5, 1.0, (bits & (2**_SHIFT - 1)) * 2.0 ** (1 - _SHIFT) - 1)


def _pick(values: Array, index: Array) -> Array:
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def invert_many(cdf: Cdf, reach: Reach, u: Array) -> Array:
    """Quantiles of one law that are right to within rounding, in the level or in the quantile."""
    table = _tabulate(cdf, reach)
    levels = jnp.pad(u.ravel(), (0, -u.size % _GROUP), constant_values=0.5)
    cell, place = _locate(levels)
    x = _pick(table.coefficients[0], cell)
    for row in table.coefficients[1:]:
        x = x * place + _pick(row, cell)
    # Fused with the look-ups or the counts, the CDF would be worked out one element at a time.
    reached = materialise(lambda: cdf(x), levels[0] > 0)
    is_wrong = ~(jnp.abs(reached - levels) <= _pick(table.tolerance, cell))

    # XLA's running sums are slow, so the wrong ones are counted by group.
    groups = is_wrong.reshape(-1, _GROUP)
    counts = groups.sum(1, dtype=jnp.int32).cumsum()

    def correct(block: Array, x: Array) -> Array:
        wanted = jnp.minimum(block * _BLOCK + jnp.arange(_BLOCK), counts[-1] - 1)
        group = jnp.searchsorted(counts, wanted, side="right")
        within = groups[group].cumsum(1)
        index = group * _GROUP + (within <= (wanted - counts[group] + within[:, -1])[:, None]).sum(1)
        level = levels[index]
        own = _locate(level)[0]
        return x.at[index].set(bisect(cdf, jnp.minimum(level, reach.top), table.low[own], table.high[own]))

    return lax.fori_loop(0, -(-counts[-1] // _BLOCK), correct, x)[: u.size].reshape(u.shape)
