"""What follows from a CDF's jumps and slope: its masses, its density and the derivative of its quantiles."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from likeliest._jax.traced import Traced
from likeliest.distributions._cdf import LEAST_ATOM, SLACK, Cdf, rank, unrank
from likeliest.distributions._change import change
from likeliest.distributions._staging import over_batches, staged, with_gradient_of

_MOST_GATED = 32


@staged
def log_prob(cdf: Cdf, x: Array, undefined: float) -> Array:
    """The log mass or log density, and ``undefined`` where the CDF is NaN or falls."""
    if not isinstance(cdf.function, Traced):
        value = cdf.function.log_prob(x)
    elif cdf.is_discrete:
        value = over_batches(partial(_log_mass, cdf), cdf.shape, x)
    else:
        value = over_batches(partial(_log_density_and_atom, cdf), cdf.shape, x)[0]
    value = jnp.where(jnp.isnan(value), undefined, value)
    return jnp.where((x < cdf.low) | (x > cdf.high) | jnp.isinf(x), -jnp.inf, jnp.where(jnp.isnan(x), jnp.nan, value))


def _log_of(factor: Array, scale: Array) -> Array:
    """The log of a change in the CDF, which is NaN if it falls by more than rounding."""
    if_not_positive = jnp.where(factor * jnp.exp(scale) >= -SLACK, -jnp.inf, jnp.nan)
    return jnp.where(factor > 0, jnp.log(jnp.where(factor > 0, factor, 1.0)) + scale, if_not_positive)


def _log_mass(cdf: Cdf, x: Array) -> Array:
    is_first = x - 1 < cdf.low
    _, factor, scale = change(cdf.function, x.clip(cdf.low + 1, cdf.high), is_rise=True)
    value = _log_of(jnp.where(is_first, cdf(x), factor), jnp.where(is_first, 0.0, scale))
    return jnp.where(x == jnp.floor(x), value, -jnp.inf)


def _log_density_and_atom(cdf: Cdf, x: Array) -> tuple[Array, Array]:
    """Read the CDF at a point and two floats to each side, which shows a jump or a corner despite rounding."""
    fixed, centre = lax.stop_gradient((cdf, x))
    points = jnp.stack([unrank(rank(centre) - 2), centre, unrank(rank(centre) + 2)])
    values, factors, scales = jax.vmap(partial(change, fixed, is_rise=False))(points)
    before, middle, after = jnp.where(factors > 0, _log_of(factors, scales), -jnp.inf)
    steepest, jump = jnp.maximum(before, after), values[2] - values[0]
    rise = jnp.exp(jnp.maximum(steepest, middle) + jnp.log(points[2] - points[0]))
    is_atom = jump > 4 * rise + jnp.where(steepest > -jnp.inf, LEAST_ATOM, 0.0)
    is_atom |= (middle == jnp.inf) & (before == -jnp.inf) & (values[1] - values[0] > LEAST_ATOM)  # beside a pole
    # At a corner, such as an end of the support, JAX gives either side's slope or their mean. Take the higher.
    is_smooth = middle > steepest - 0.5
    point = jnp.where(is_smooth, centre, jnp.where(before > after, points[0], points[2]))
    log_density = jnp.where(is_smooth, middle, steepest)
    is_invalid = jnp.isnan(_log_of(factors[1], scales[1])) & ~((values[1] <= 0) | (values[1] >= 1 - SLACK))
    log_density = jnp.where(is_invalid & (log_density == -jnp.inf), jnp.nan, log_density)

    _, factor, scale = change(_used_where(~is_atom, cdf), point + (x - centre), is_rise=False)
    mass = _used_where(is_atom & (values[2] < 1), cdf)(points[2])
    mass -= _used_where(is_atom & (values[0] > 0), cdf)(points[0])
    again = _log_of(jnp.where(is_atom, mass, factor), scale)
    return with_gradient_of(jnp.where(is_atom, jnp.log(jump), log_density), again), is_atom


def _used_where(is_used: Array, cdf: Cdf) -> Cdf:
    """Keep the NaN derivative of a branch that is not used, such as a power of a negative number, out of gradients."""

    def gate(array: Array) -> Array:
        can_copy = array.shape == is_used.shape or (not is_used.shape and array.size <= _MOST_GATED)
        return jnp.where(is_used, array, lax.stop_gradient(array)) if can_copy else array

    if not isinstance(cdf.function, Traced):
        return cdf
    return replace(cdf, function=replace(cdf.function, arrays=list(map(gate, cdf.function.arrays))))


@jax.jit
def with_derivative(cdf: Cdf, x: Array, u: Array) -> Array:
    """The quantiles ``x``, made differentiable in their levels and in what the CDF closes over.

    Each step of Newton's method from the root, though it moves nothing, makes one more derivative right.
    """
    root = moved = lax.stop_gradient(jnp.where(jnp.isfinite(x), x, 0.0))
    log_density, is_atom = over_batches(partial(_log_density_and_atom, lax.stop_gradient(cdf)), cdf.shape, root)
    moves = ~is_atom & jnp.isfinite(log_density) & (root == x)
    stride = jnp.where(moves, jnp.exp(-log_density), 0.0)
    for _ in range(2):
        miss = cdf(moved) - u
        moved = jnp.where(moves, moved - (miss - lax.stop_gradient(miss)) * stride, root)
    return with_gradient_of(x, moved)
