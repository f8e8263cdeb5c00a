"""A target density with its proposal, in the one layout that the integrals, the search and the sampler work on."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from likeliest._jax.seeds import as_key
from likeliest._jax.traced import Traced
from likeliest.distributions._quantiles import rank, unrank

_MOST_THOROUGH_BATCH = 16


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

    def least_log_ratio(self, x: Array) -> Array:
        """The log of target over proposal, less what may be rounding; -inf where it is unknown."""
        return surely_above(*self.log_densities(x))

    def propose(self, key: Array, count: int) -> Array:
        x = jax.vmap(self.draw)(jax.random.split(key, count))
        # A draw that is rounded onto a pole would have no ratio.
        return x if self.is_discrete else jnp.clip(x, unrank(rank(self.low) + 1), unrank(rank(self.high) - 1))

    def pilot(self, count: int) -> Array:
        """Proposals that are the same in every call, so that the constant is a plain function of the parameters."""
        return self.propose(as_key(jnp.zeros(2, np.uint32)), count)

    def affords(self, thorough: bool) -> bool:
        """Whether the thorough search is both wanted and small enough."""
        return thorough and len(self.low) <= _MOST_THOROUGH_BATCH


def surely_above(target: Array, proposal: Array) -> Array:
    """How far one log density is above another, beyond their rounding."""
    excess = target - proposal - 1e-14 * (jnp.abs(target) + jnp.abs(proposal))
    return jnp.where(jnp.isfinite(excess), excess, -jnp.inf)


def take(values: Array, index: Array) -> Array:
    """For each law of the batch, its own entries along the first axis."""
    return jnp.take_along_axis(values, index.reshape(index.shape + (1,) * (values.ndim - index.ndim)), 0)


class Chart(NamedTuple):
    """A map from the line onto each coordinate's support, under which heavy tails and poles decay exponentially.

    It moves with the support's bounds, so an integral's derivative includes their terms.
    """

    low: Array
    high: Array
    centre: Array
    spread: Array

    @classmethod
    def around(cls, pair: Pair, draws: Array) -> "Chart":
        left, centre, right = jnp.quantile(draws, np.array([0.2, 0.5, 0.8]), axis=0, method="nearest")
        spread = jnp.where(pair.low > -jnp.inf, centre - pair.low, pair.high - centre)
        spread = jax.lax.stop_gradient(jnp.where(spread < jnp.inf, spread, right - left))
        return cls(pair.low, pair.high, centre, jnp.where(spread > 0, spread, 1.0))

    def _by_kind(self, interval: Any, above: Any, below: Any, line: Any) -> Array:
        has_low, has_high = self.low > -jnp.inf, self.high < jnp.inf
        return jnp.where(has_low, jnp.where(has_high, interval, above), jnp.where(has_high, below, line))

    def point(self, t: Array) -> tuple[Array, Array]:
        """The point at ``t``, and the log of its derivative."""
        low, high = jnp.where(self.low > -jnp.inf, self.low, 0.0), jnp.where(self.high < jnp.inf, self.high, 0.0)
        width, up = self._by_kind(high - low, 1.0, 1.0, 1.0), jnp.exp(t)
        near = jnp.minimum(up, 1 / up)
        share = near / (1 + near)
        x = self._by_kind(
            jnp.where(t < 0, low + width * share, high - width * share),
            low + self.spread * up,
            high - self.spread / up,
            self.centre + self.spread * (up - 1 / up) / 2,
        )
        stretch = jnp.log(self._by_kind(share / (1 + near), up, 1 / up, (up + 1 / up) / 2))
        return x, stretch + jnp.log(self._by_kind(width, self.spread, self.spread, self.spread))

    def place(self, x: Array) -> Array:
        """The inverse of :meth:`point`."""
        above, below = jnp.log((x - self.low) / self.spread), -jnp.log((self.high - x) / self.spread)
        return self.within_floats(
            self._by_kind(above + below, above, below, jnp.arcsinh((x - self.centre) / self.spread))
        )

    def within_floats(self, t: Array) -> Array:
        """Stop 100 decades out in a tail, where squares still fit in a float, and before floats run out at a bound."""
        length = self._by_kind(self.high - self.low, self.spread, self.spread, self.spread)

        def limit(bound: Array) -> Array:
            gap = jnp.maximum(2.0**-36 * jnp.abs(bound), 1e-290)
            return jnp.where(jnp.isfinite(bound), jnp.clip(jnp.log(length) - jnp.log(gap), 12, 690), 230)

        return jnp.clip(t, -limit(self.low), limit(self.high))
