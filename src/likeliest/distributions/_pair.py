"""A target density with its proposal, in the one layout that the integrals, the search and the sampler work on."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from likeliest._jax.traced import Traced
from likeliest.distributions._cdf import rank, unrank


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pair:
    """Points have three axes: their number, the laws of the batch, and the coordinates."""

    densities: Traced
    """From one point for each law to the log target, which is -inf where the proposal is, and the log proposal."""
    draw: Traced
    low: Any
    high: Any
    is_discrete: bool = field(metadata={"static": True})

    def log_densities(self, x: Array) -> tuple[Array, Array]:
        return jax.vmap(self.densities)(x)

    def log_target(self, x: Array) -> Array:
        """The log target, without the overflow of a formula far out in a tail or on a pole."""
        value = self.log_densities(x)[0]
        return jnp.where(value < jnp.inf, value, -jnp.inf)

    def propose(self, key: Array, count: int) -> Array:
        x = jax.vmap(self.draw)(jax.random.split(key, count))
        # A draw that is rounded onto a pole would have no ratio.
        return x if self.is_discrete else jnp.clip(x, unrank(rank(self.low) + 1), unrank(rank(self.high) - 1))


def at_highest(x: Array, heights: Array) -> Array:
    """For each law of the batch, its point with the greatest height."""
    return jnp.take_along_axis(x, heights.argmax(0)[None, :, None], 0, mode="clip")
