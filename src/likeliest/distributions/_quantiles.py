"""Checking a CDF, and inverting it by bisection of the floats themselves."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import expit

from likeliest._jax.traced import Traced
from likeliest.distributions._faults import Fault, fault_where
from likeliest.distributions._staging import over_batches, set_up

# XLA reads subnormal numbers as 0, so the floats that are searched stop short of them, with room to divide by a scale.
LEAST = 2.0**-1010
_BELOW_LEAST = np.float64(LEAST).view(np.int64) - 1
_MAGNITUDES = 2.0 ** np.array([-768, -512, -256, -64, -16, 0, 2, 4, 6, 8, 16, 32, 64, 128, 256, 500, 768, 1023])
_LANDMARKS = np.concatenate([-_MAGNITUDES[::-1], [0.0], _MAGNITUDES])
SLACK = 1e-9  # how far rounding may take a CDF outside [0, 1], or downward
_MOST_THOROUGH_BATCH = 64

_UNDEFINED = "The cdf is NaN at {:.6g}. Give the law's support, or use jnp.where to make it 0 below and 1 above that."
_OUTSIDE = "The cdf is {:.10g} at {:.6g}, outside [0, 1]. Give the law's support, or correct the formula."
_FALLS = (
    "The cdf decreases, from {:.10g} at {:.6g} to {:.10g} at {:.6g}. A CDF must be non-decreasing: "
    "check that it is not a density or a survival function, and give the law's support."
)
_FALLS_SHORT = "The cdf does not reach {}: it is {:.10g} at {:.6g}. Normalise it, or give a support with all its mass."


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cdf:
    """A user's CDF on its support. It is called with any array whose last axes are the batch's."""

    function: Traced
    low: Any
    high: Any
    holds_low: Any
    """Whether the lower bound may have mass."""
    shape: tuple[int, ...] = field(metadata={"static": True})
    is_discrete: bool = field(metadata={"static": True})

    def __call__(self, x: Array) -> Array:
        return self.each(Cdf._at, x)

    def _at(self, x: Array) -> Array:
        if self.is_discrete:
            x = jnp.floor(x)
        elif ("add", "floor") in itertools.pairwise(self.function.operations()):
            # floor(x + 1) jumps just short of some integers, where the sum rounds up, which would move their atoms.
            whole = jnp.ceil(x)
            gap = 2.0**-51 * jnp.maximum(jnp.abs(whole), 1)
            x = jnp.where((x < whole) & (x > whole - gap), whole - gap, x)
        inside = jnp.where(x < self.low, self.low, jnp.where(x > self.high, self.high, x))
        return jnp.where(x < self.low, 0.0, self.function(inside))

    def each(self, function: Callable[["Cdf", Array], Any], x: Array) -> Any:
        """Map a function that takes one point for each law of the batch."""
        return over_batches(lambda x: function(self, x), self.shape, x)

    def across(self, values: np.ndarray) -> Array:
        """The same values, on the first axis, for each law of the batch."""
        return jnp.broadcast_to(values.reshape(-1, *[1] * len(self.shape)), (len(values), *self.shape))


def rank(x: Array) -> Array:
    """A float's place among all floats."""
    size = jnp.maximum(lax.bitcast_convert_type(jnp.abs(x), jnp.int64) - _BELOW_LEAST, 0)
    return jnp.where(x < 0, -size, size)


def unrank(place: Array) -> Array:
    """The float at a place."""
    size = lax.bitcast_convert_type(jnp.abs(place) + _BELOW_LEAST, jnp.float64)
    return jnp.where(place == 0, 0.0, jnp.where(place < 0, -size, size))


def bisect(cdf: Cdf, u: Array, low: Array, high: Array) -> Array:
    """The least float in [low, high] at which the CDF reaches ``u``, in at most 64 steps whatever the scale."""

    def is_open(ends: tuple[Array, Array]) -> Array:
        below, above = ends
        is_wide = below + 1 < above
        return jnp.any(is_wide & (jnp.floor(unrank(below)) + 2 <= unrank(above)) if cdf.is_discrete else is_wide)

    def halve(ends: tuple[Array, Array]) -> tuple[Array, Array]:
        below, above = ends
        middle = (below >> 1) + (above >> 1) + ((below | above) & 1)
        reaches = overflow_as_limit(cdf, unrank(middle)) >= u
        return jnp.where(reaches, below, middle), jnp.where(reaches, middle, above)

    start = jnp.broadcast_to(rank(low) - 1, u.shape), jnp.broadcast_to(rank(high), u.shape)
    x = unrank(lax.while_loop(is_open, halve, start)[1])
    if cdf.is_discrete:
        return jnp.floor(x)
    return jnp.where((x == LEAST) & ((cdf.low < 0) | cdf.holds_low), 0.0, x)  # the infimum of x > 0


def overflow_as_limit(cdf: Cdf, x: Array) -> Array:
    """The CDF, with the NaN that a formula such as exp(x) / (1 + exp(x)) gives far out read as 0 or 1."""
    value = cdf(x)
    return jnp.where(jnp.isnan(value), x > jnp.clip(0.0, cdf.low, cdf.high), value)


class Reach(NamedTuple):
    """Where a CDF takes its least and its greatest value, that greatest value, and what is wrong with the CDF."""

    low: Array
    high: Array
    top: Array
    faults: list[Fault]


def invert(cdf: Cdf, reach: Reach, u: Array) -> Array:
    """The generalized inverse at levels above 0."""
    return bisect(cdf, jnp.minimum(u, reach.top), reach.low, reach.high)


@set_up
def survey(cdf: Cdf, *, thorough: bool) -> Reach:
    """Bracket the law, going outward from 0 so as to stop before the formula overflows, and look for faults."""
    cdf = lax.stop_gradient(cdf)
    marks, centre = jnp.clip(cdf.across(_LANDMARKS), cdf.low, cdf.high), len(_MAGNITUDES)
    values = overflow_as_limit(cdf, marks).clip(0, 1)
    low = jnp.take_along_axis(marks[centre::-1], values[centre::-1].argmin(0)[None], 0)[0]
    high = jnp.take_along_axis(marks[centre:], values[centre:].argmax(0)[None], 0)[0]
    bottom, top = values[: centre + 1].min(0), values[centre:].max(0)
    reach = Reach(low, high, top, [])
    is_floating = (bottom > SLACK) & ~((low == cdf.low) & cdf.holds_low)
    is_short = top < 1 - SLACK

    # The CDF is read between its own quantiles, and as far again beyond them.
    count = 32 if thorough and math.prod(cdf.shape) <= _MOST_THOROUGH_BATCH else 4
    levels = np.union1d(expit(np.linspace(-34, 34, count)), (np.arange(count) + 0.5) / count)
    knots = invert(cdf, reach, cdf.across(levels))
    margin = 2 * (knots[-1:] - knots[:1]) + cdf.is_discrete
    knots = jnp.concatenate([knots[:1] - margin, knots, knots[-1:] + margin]).clip(_LANDMARKS[0], _LANDMARKS[-1])
    steps = cdf.across(np.arange(4 * count) / (4 * count))
    x = (knots[:-1, None] + 2 * (steps * (knots[1:, None] / 2 - knots[:-1, None] / 2))).reshape(-1, *cdf.shape)
    x = jnp.concatenate([jnp.where(is_floating | is_short, marks, x[0]), x]).clip(cdf.low, cdf.high)
    value = cdf(x)
    is_undefined = jnp.isnan(value) & (x != cdf.low) | jnp.isnan(value).all(0)
    falls = (value[1:] < value[:-1] - SLACK) & (x[1:] > x[:-1])
    faults = [
        fault_where(is_undefined, _UNDEFINED, x),
        fault_where((value < -SLACK) | (value > 1 + SLACK), _OUTSIDE, value, x),
        fault_where(falls, _FALLS, value[:-1], x[:-1], value[1:], x[1:]),
        fault_where(is_floating, _FALLS_SHORT, 0, values[0], marks[0]),
        fault_where(is_short, _FALLS_SHORT, 1, values[-1], marks[-1]),
    ]
    return reach._replace(faults=faults)
