"""Checking a CDF, and inverting it at a few levels or at very many."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import expit

from likeliest.distributions._cdf import SLACK, Cdf
from likeliest.distributions._faults import Fault, fault_where
from likeliest.distributions._staging import set_up

_MAGNITUDES = 2.0 ** np.array([-768, -512, -256, -64, -16, 0, 2, 4, 6, 8, 16, 32, 64, 128, 256, 500, 768, 1023])
_LANDMARKS = np.concatenate([-_MAGNITUDES[::-1], [0.0], _MAGNITUDES])
_MOST_THOROUGH_BATCH = 64

# Each half of (0, 1) is cut into 16 octaves toward its end, and each octave into 32 equal cells, so that the
# leading bits of a level are the number of its cell. The last cell on each side takes what lies beyond.
_CELLS, _SHIFT = 16 * 32, 52 - 5
_BELOW_HALF = (np.float64(0.5).view(np.int64) >> _SHIFT) - 1
_NODES = (1 - np.cos(np.linspace(0, np.pi, 8))) / 2  # Chebyshev's
_CHECKS = np.concatenate([[0], _NODES[1:] + _NODES[:-1], [2]]) / 2
_LEVEL_ERROR, _MOST_ROUNDING = 2.0**-50, 1e-12
_GROUP = 16

_UNDEFINED = "The cdf is NaN at {:.6g}. Give the law's support, or use jnp.where to make it 0 below and 1 above that."
_OUTSIDE = "The cdf is {:.10g} at {:.6g}, outside [0, 1]. Give the law's support, or correct the formula."
_FALLS = (
    "The cdf decreases, from {:.10g} at {:.6g} to {:.10g} at {:.6g}. A CDF must be non-decreasing: "
    "check that it is not a density or a survival function, and give the law's support."
)
_FALLS_SHORT = "The cdf does not reach {}: it is {:.10g} at {:.6g}. Normalise it, or give a support with all its mass."


class Reach(NamedTuple):
    """Where a CDF takes its least and its greatest value, that greatest value, and what is wrong with the CDF."""

    low: Array
    high: Array
    top: Array
    faults: list[Fault]


def invert(cdf: Cdf, reach: Reach, u: Array) -> Array:
    """The generalized inverse at levels above 0."""
    return cdf.bisect(jnp.minimum(u, reach.top), reach.low, reach.high)


@set_up
def survey(cdf: Cdf, *, thorough: bool) -> Reach:
    """Bracket the law, going outward from 0 so as to stop before the formula overflows, and look for faults."""

    def for_each_law(values: np.ndarray) -> Array:
        return jnp.broadcast_to(values.reshape(-1, *[1] * len(cdf.shape)), (len(values), *cdf.shape))

    cdf = lax.stop_gradient(cdf)
    marks, centre = for_each_law(_LANDMARKS).clip(cdf.low, cdf.high), len(_MAGNITUDES)
    values = cdf.or_limit(marks).clip(0, 1)
    low = jnp.take_along_axis(marks[centre::-1], values[centre::-1].argmin(0)[None], 0)[0]
    high = jnp.take_along_axis(marks[centre:], values[centre:].argmax(0)[None], 0)[0]
    reach = Reach(low, high, values[centre:].max(0), [])
    is_floating = (values[: centre + 1].min(0) > SLACK) & ~((low == cdf.low) & cdf.holds_low)
    is_short = reach.top < 1 - SLACK

    # The CDF is read between its own quantiles, and as far again beyond them.
    count = 32 if thorough and math.prod(cdf.shape) <= _MOST_THOROUGH_BATCH else 4
    levels = np.union1d(expit(np.linspace(-34, 34, count)), (np.arange(count) + 0.5) / count)
    knots = invert(cdf, reach, for_each_law(levels))
    margin = 2 * (knots[-1:] - knots[:1]) + cdf.is_discrete
    knots = jnp.concatenate([knots[:1] - margin, knots, knots[-1:] + margin]).clip(_LANDMARKS[0], _LANDMARKS[-1])
    x = jnp.linspace(knots[:-1], knots[1:], 4 * count, endpoint=False, axis=1).reshape(-1, *cdf.shape)
    x = jnp.concatenate([jnp.where(is_floating | is_short, marks, x[0]), x]).clip(cdf.low, cdf.high)
    value = cdf(x)
    falls = (value[1:] < value[:-1] - SLACK) & (x[1:] > x[:-1])
    faults = [
        fault_where(jnp.isnan(value) & (x != cdf.low) | jnp.isnan(value).all(0), _UNDEFINED, x),
        fault_where((value < -SLACK) | (value > 1 + SLACK), _OUTSIDE, value, x),
        fault_where(falls, _FALLS, value[:-1], x[:-1], value[1:], x[1:]),
        fault_where(is_floating, _FALLS_SHORT, 0, values[0], marks[0]),
        fault_where(is_short, _FALLS_SHORT, 1, values[-1], marks[-1]),
    ]
    return reach._replace(faults=faults)


def _interpolate(places: Array, values: Array) -> Array:
    """The coefficients, highest first, of the polynomial through the points of each column, by Newton's differences."""
    for j in range(1, len(places)):
        values = values.at[j:].set((values[j:] - values[j - 1 : -1]) / (places[j:] - places[:-j]))
    polynomial = values[-1:]
    for place, value in zip(places[-2::-1], values[-2::-1]):
        polynomial = jnp.vstack([polynomial, value]) - place * jnp.pad(polynomial, ((1, 0), (0, 0)))
    return polynomial


def _tabulate(cdf: Cdf, reach: Reach) -> tuple[Array, Array, Array]:
    """For each cell, a polynomial for its quantiles, which is NaN if it misses the CDF, and their range."""
    distances = ((_BELOW_HALF + 1 - np.arange(_CELLS + 1)) << _SHIFT).view(float)
    levels = np.stack([distances, 1 - distances])
    edges = invert(cdf, reach, jnp.asarray(levels))
    start, width = levels[:, 1:].ravel(), -np.diff(levels).ravel()
    outer, inner = edges[:, 1:].ravel(), edges[:, :-1].ravel()
    x = outer + (inner - outer) * _NODES[:, None]
    before, reached, after = cdf(x + 1e-7 * (inner - outer) * np.array([-1, 0, 1])[:, None, None])
    coefficients = _interpolate((reached - start) / width, x)
    miss = jnp.abs(cdf(np.vander(_CHECKS, len(x)) @ coefficients) - (start + width * _CHECKS[:, None])).max(0)
    grain = 2.0**-51 * jnp.abs(outer * width / (inner - outer))  # far from 0, one step between floats moves the CDF
    rounding = (2 * jnp.abs(before - 2 * reached + after)[1:-1].max(0)).clip(max=_MOST_ROUNDING)
    is_close = (miss <= _LEVEL_ERROR + grain + rounding) & (jnp.diff(x, axis=0) != 0).all(0)
    coefficients = jnp.where(is_close & (not cdf.is_discrete), coefficients, jnp.nan)
    coefficients = jnp.where(inner == outer, jnp.zeros_like(x).at[-1].set(outer), coefficients)
    last = np.array([_CELLS - 1, 2 * _CELLS - 1])
    outer = outer.at[last].set(jnp.stack([reach.low, reach.high]))
    return coefficients.at[:, last].set(jnp.nan), jnp.minimum(inner, outer), jnp.maximum(inner, outer)


def _locate(u: Array) -> tuple[Array, Array]:
    """Each level's cell, and its place there from 0 to 1."""
    bits = lax.bitcast_convert_type(jnp.minimum(u, 1 - u), jnp.int64)
    cell = jnp.clip(_BELOW_HALF - (bits >> _SHIFT), 0, _CELLS - 1) + jnp.where(u > 0.5, _CELLS, 0)
    return cell, jnp.where(u == 0.5, 1.0, (bits & (2**_SHIFT - 1)) * 2.0**-_SHIFT)


def invert_many(cdf: Cdf, reach: Reach, u: Array) -> Array:
    """Quantiles of one law from a table, and by bisection for each group of levels where the table has a gap."""
    coefficients, low, high = _tabulate(cdf, reach)
    levels = jnp.pad(u.ravel(), (0, -u.size % _GROUP), constant_values=0.5).reshape(-1, _GROUP)
    cell, place = _locate(levels)
    x = jnp.zeros(levels.shape)
    for row in coefficients:
        x = x * place + row.at[cell].get(mode="promise_in_bounds", wrap_negative_indices=False)
    gaps_so_far = jnp.isnan(x).any(1).cumsum(dtype=np.int32)

    def fill(block: Array, x: Array) -> Array:
        groups = jnp.searchsorted(gaps_so_far, jnp.minimum(block * _GROUP + np.arange(_GROUP) + 1, gaps_so_far[-1]))
        level, known = levels[groups], x[groups]
        cell = _locate(level)[0]
        bracket = (jnp.where(jnp.isnan(known), end[cell], known) for end in (low, high))
        return x.at[groups].set(cdf.bisect(jnp.minimum(level, reach.top), *bracket))

    return lax.fori_loop(0, -(-gaps_so_far[-1] // _GROUP), fill, x).ravel()[: u.size].reshape(u.shape)
