"""What follows from a CDF's jumps and slope: its masses, its density and the derivative of its quantiles."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from likeliest.distributions._difference import difference
from likeliest.distributions._quantiles import SLACK, Cdf, rank, unrank
from likeliest.distributions._slope import value_and_log_slope
from likeliest.distributions._staging import staged, with_gradient_of

LEAST_ATOM = 1e-11  # where there is also a density, a smaller jump is taken for the CDF's rounding
_MOST_GATED = 32
_LEAST_DIFFERENCE = 1e-3  # below this, subtracting two values of a CDF loses digits


@staged
def log_prob(cdf: Cdf, x: Array, undefined: float, *, python: Any) -> Array:
    """The log mass or log density, and ``undefined`` where the CDF is NaN or falls. A Python CDF gives its own."""
    if python:
        value = python.log_prob(x)
    else:
        value = cdf.each(_log_mass, x) if cdf.is_discrete else cdf.each(_log_density_and_atom, x)[0]
    value = jnp.where(jnp.isnan(value), undefined, value)
    return jnp.where((x < cdf.low) | (x > cdf.high) | jnp.isinf(x), -jnp.inf, jnp.where(jnp.isnan(x), jnp.nan, value))


def _log_of(value: Array, is_invalid: Array) -> Array:
    return jnp.where(value > 0, jnp.log(jnp.where(value > 0, value, 1.0)), jnp.where(is_invalid, jnp.nan, -jnp.inf))


def _log_mass(cdf: Cdf, x: Array) -> Array:
    fixed = lax.stop_gradient(cdf)
    is_lost = (fixed(x) - fixed(x - 1) < _LEAST_DIFFERENCE) & (x > cdf.low)
    plain = _differentiable_where(~is_lost, cdf)(x) - _differentiable_where(~is_lost & (x > cdf.low), cdf)(x - 1)
    factor, scale = difference(_differentiable_where(is_lost, cdf).function, x)
    factor, scale = jnp.where(is_lost, factor, plain), jnp.where(is_lost, scale, 0.0)
    return jnp.where(x == jnp.floor(x), _log_of(factor, ~(factor * jnp.exp(scale) >= -SLACK)) + scale, -jnp.inf)


def _log_density_and_atom(cdf: Cdf, x: Array) -> tuple[Array, Array]:
    """Read the CDF at a point and two floats to each side, which shows a jump or a corner despite rounding."""
    fixed, centre = lax.stop_gradient((cdf, x))
    points = jnp.stack([unrank(rank(centre) - 2), centre, unrank(rank(centre) + 2)])
    values, factors, scales = jax.vmap(lambda x: value_and_log_slope(fixed, x))(points)
    before, middle, after = jnp.where(factors > 0, jnp.log(factors) + scales, -jnp.inf)
    steepest, jump = jnp.maximum(before, after), values[2] - values[0]
    rise = jnp.exp(jnp.maximum(steepest, middle) + jnp.log(points[2] - points[0]))
    is_atom = jump > 4 * rise + jnp.where(steepest > -jnp.inf, LEAST_ATOM, 0.0)
    is_atom |= (middle == jnp.inf) & (before == -jnp.inf) & (values[1] - values[0] > LEAST_ATOM)  # beside a pole
    # At a corner, such as an end of the support, JAX gives either side's slope or their mean. Take the higher.
    is_smooth = middle > steepest - 0.5
    point = jnp.where(is_smooth, centre, jnp.where(before > after, points[0], points[2]))
    is_invalid = ~((factors[1] * jnp.exp(scales[1]) >= -SLACK) | (values[1] <= 0) | (values[1] >= 1 - SLACK))
    log_density = jnp.where(is_smooth, middle, steepest)
    log_density = jnp.where(is_invalid & (log_density == -jnp.inf), jnp.nan, log_density)

    _, factor, scale = value_and_log_slope(_differentiable_where(~is_atom, cdf), point + (x - centre))
    mass = _differentiable_where(is_atom & (values[2] < 1), cdf)(points[2])
    mass -= _differentiable_where(is_atom & (values[0] > 0), cdf)(points[0])
    again = _log_of(jnp.where(is_atom, mass, factor), is_invalid) + jnp.where(is_atom, 0.0, scale)
    return with_gradient_of(jnp.where(is_atom, jnp.log(jump), log_density), again), is_atom


def _differentiable_where(is_used: Array, cdf: Cdf) -> Cdf:
    """Keep the NaN derivative of a branch that is not used, such as a power of a negative number, out of gradients."""

    def gate(array: Array) -> Array:
        is_small = not is_used.shape and jnp.size(array) <= _MOST_GATED  # it is copied for each point
        return (
            jnp.where(is_used, array, lax.stop_gradient(array)) if is_small or array.shape == is_used.shape else array
        )

    arrays = list(map(gate, cdf.function.arrays))
    return dataclasses.replace(cdf, function=dataclasses.replace(cdf.function, arrays=arrays))


@jax.jit
def with_derivative(cdf: Cdf, x: Array, u: Array) -> Array:
    """The quantiles ``x``, made differentiable in their levels and in what the CDF closes over.

    Each step of Newton's method from the root, though it moves nothing, makes one more derivative right.
    """
    root = moved = lax.stop_gradient(jnp.where(jnp.isfinite(x), x, 0.0))
    log_density, is_atom = lax.stop_gradient(cdf).each(_log_density_and_atom, root)
    moves = ~is_atom & jnp.isfinite(log_density) & (root == x)
    stride = jnp.where(moves, jnp.exp(-log_density), 0.0)
    for _ in range(2):
        miss = cdf(moved) - u
        moved = jnp.where(moves, moved - (miss - lax.stop_gradient(miss)) * stride, root)
    return with_gradient_of(x, moved)
