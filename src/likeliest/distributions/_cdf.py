"""A user's CDF on its support, and its generalized inverse by bisection of the floats themselves."""

import itertools
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from likeliest._jax.traced import Traced
from likeliest.distributions._staging import over_batches

# XLA reads subnormal numbers as 0, so the floats that are searched stop short of them, with room to divide by a scale.
LEAST = 2.0**-1010
_BELOW_LEAST = np.float64(LEAST).view(np.int64) - 1
SLACK = 1e-9  # how far rounding may take a CDF outside [0, 1], or downward
LEAST_ATOM = 1e-11  # where there is also a density, a smaller jump is taken for the CDF's rounding


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cdf:
    """It is called with any array whose last axes are the batch's. ``holds_low`` is whether ``low`` may have mass."""

    function: Any
    low: Any
    high: Any
    holds_low: Any
    shape: tuple[int, ...] = field(metadata={"static": True})
    is_discrete: bool = field(metadata={"static": True})

    def __call__(self, x: Array) -> Array:
        if self.is_discrete:
            x = jnp.floor(x)
        elif isinstance(self.function, Traced) and ("add", "floor") in itertools.pairwise(self.function.operations()):
            # floor(x + 1) jumps just short of some integers, where the sum rounds up, which would move their atoms.
            whole = jnp.ceil(x)
            gap = 2.0**-51 * jnp.maximum(jnp.abs(whole), 1)
            x = jnp.where((x < whole) & (x > whole - gap), whole - gap, x)
        inside = jnp.where(x < self.low, self.low, jnp.where(x > self.high, self.high, x))
        value = over_batches(lambda x: jnp.broadcast_to(self.function(x), self.shape), self.shape, inside)
        return jnp.where(x < self.low, 0.0, value)

    def or_limit(self, x: Array) -> Array:
        """The CDF, with the NaN that a formula such as exp(x) / (1 + exp(x)) gives far out read as 0 or 1."""
        value = self(x)
        return jnp.where(jnp.isnan(value), x > jnp.clip(0.0, self.low, self.high), value)

    def bisect(self, u: Array, low: Array, high: Array) -> Array:
        """The least float in [low, high] at which the CDF reaches ``u``, in at most 64 steps whatever the scale."""

        def is_open(ends: tuple[Array, Array]) -> Array:
            below, above = ends
            is_wide = below + 1 < above
            return jnp.any(is_wide & (jnp.floor(unrank(below)) + 2 <= unrank(above)) if self.is_discrete else is_wide)

        def halve(ends: tuple[Array, Array]) -> tuple[Array, Array]:
            below, above = ends
            middle = (below >> 1) + (above >> 1) + ((below | above) & 1)
            reaches = self.or_limit(unrank(middle)) >= u
            return jnp.where(reaches, below, middle), jnp.where(reaches, middle, above)

        start = jnp.broadcast_to(rank(low) - 1, u.shape), jnp.broadcast_to(rank(high), u.shape)
        x = unrank(lax.while_loop(is_open, halve, start)[1])
        if self.is_discrete:
            return jnp.floor(x)
        return jnp.where((x == LEAST) & ((self.low < 0) | self.holds_low), 0.0, x)  # the infimum of x > 0


def rank(x: Array) -> Array:
    """A float's place among all floats."""
    size = jnp.maximum(lax.bitcast_convert_type(jnp.abs(x), jnp.int64) - _BELOW_LEAST, 0)
    return jnp.where(x < 0, -size, size)


def unrank(place: Array) -> Array:
    """The float at a place."""
    size = lax.bitcast_convert_type(jnp.abs(place) + _BELOW_LEAST, jnp.float64)
    return jnp.where(place == 0, 0.0, jnp.where(place < 0, -size, size))
