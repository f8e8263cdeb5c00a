"""Densities made of log-gammas, in a form that does not cancel when the parameters are large (Loader, 2000).

Each is a sum of gamma log densities, and each of those is written about its own peak, so no term is much larger
than the result.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

_SHIFT = 10
_STIRLING_SERIES = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360]
_AGAINST_UNDERFLOW = 2.0**600


@jax.jit
def gamma(shape: Array, rate: Array, x: Array) -> Array:
    """The log density of the gamma law."""
    is_small = shape < _SHIFT  # then Stirling's series is taken further up
    peak = jnp.where(is_small, shape + _SHIFT, shape) * 1.0
    root, small = jax.lax.rsqrt(peak), jnp.where(is_small, shape, 1.0)
    inverse = root * root
    rising = jnp.where(is_small, math.prod(small + k for k in range(_SHIFT)) * inverse**_SHIFT, 1.0)
    series = sum(term * inverse ** (2 * k + 1) for k, term in enumerate(_STIRLING_SERIES))
    at_peak = jnp.log(rising * root) - series - math.log(2 * math.pi) / 2

    # Both terms must read the same rounded ratio, so that its rounding cancels.
    ratio = jnp.minimum(x * (rate * inverse), 1e308)
    is_tiny = ratio < 1e-290
    scaled = jnp.where(
        is_tiny, jnp.where((x == 0) & (shape == 1), 1.0, x * _AGAINST_UNDERFLOW) * (rate * inverse), ratio
    )
    log_ratio = jnp.log(scaled) - jnp.where(is_tiny, math.log(_AGAINST_UNDERFLOW), 0.0)
    return ((shape - 1) * log_ratio - peak * (ratio - 1)) + (at_peak + jnp.log(rate))


def poisson(mean: Array, count: Array) -> Array:
    """The log probability of a count, which need not be whole."""
    return jnp.where(count == 0, -mean, gamma(count + 1.0, 1.0, mean))


def binomial(successes: Array, total: Array, success: Array, failure: Array) -> Array:
    """The log probability of so many successes. Both chances are given, since either may be too near 1 to tell."""
    value = poisson(total * success, successes) + poisson(total * failure, total - successes) - poisson(total, total)
    # A hurdle divides by 1 less the probability of 0, so it needs every digit of that.
    log_failure = -jnp.log1p(success / jnp.where(failure > 0, failure, 1.0))
    return jnp.where((successes == 0) & (failure > 0), total * log_failure, value)


def negative_binomial(successes: Array, failures: Array, success: Array, failure: Array) -> Array:
    """The log probability of so many successes before so many failures."""
    total, log_failure = successes + failures, -jnp.log1p(success / failure)
    value = poisson(total * success, successes) + gamma(failures, 1.0, total * failure) - poisson(total, total)
    return jnp.where(successes == 0, failures * log_failure, value + log_failure)


def beta(a: Array, b: Array, x: Array, rest: Array) -> Array:
    """The log density of the beta law at ``x``, whose distance from 1 is ``rest``."""
    return gamma(a, a + b, x) + gamma(b, a + b, rest) - gamma(a + b, a + b, 1.0)


def log_rise(a: Array, step: Array | float) -> Array:
    """log(Gamma(a + step) / (Gamma(a) a^step)), which tends to 0."""
    a = jnp.minimum(a, 1e18)
    return gamma(a, a, 1.0) - gamma(a + step, a, 1.0)
