"""Elementary functions written in plain arithmetic, which a CPU runs on whole vectors at once.

XLA calls the C library for these one element at a time. The versions here agree with it to a few
units in the last place.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_BITS_OF_ROOT_HALF = 0x3FE6A09E667F3BCD
_ATANH_SERIES = [2 / (2 * k + 3) for k in range(10)]
_ATAN_SERIES = [(-1) ** (k + 1) / (2 * k + 3) for k in range(20)]
_STIRLING_SERIES = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156]
_STIRLING_FROM = 10
_ROOT_MIDDLE, _ROOT_HALF_RANGE = 3.55, 2.55
_SINC_SERIES = [(-1) ** k * math.pi ** (2 * k) / math.factorial(2 * k + 1) for k in range(11)]


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Estrin's scheme, whose short chains of dependent steps keep the processor busier than Horner's."""
    terms: list[Any] = list(coefficients)
    while len(terms) > 1:
        terms = [low + high * x for low, high in zip(terms[::2], terms[1::2])] + terms[len(terms) & ~1 :]
        x = x * x
    return terms[0]


def _log_plus(x: Array, residue: Array | float) -> Array:
    """log(x + residue), where the residue is the rounding error of x."""
    bits = lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - _BITS_OF_ROOT_HALF) >> 52
    mantissa = lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64)  # between sqrt(1/2) and sqrt(2)
    excess = mantissa - 1 if isinstance(residue, float) else jnp.where(exponent == 0, residue, mantissa - 1)
    # Newton's reciprocal of excess + 2: XLA would store a quotient that is read twice, and so split the loop.
    inverse = 0.5 + excess * (0.11 * excess - 0.25)
    for _ in range(3):
        inverse += inverse * (1 - (excess + 2) * inverse)
    ratio = excess * inverse
    square = ratio * ratio
    value = exponent * math.log(2) + (excess - ratio * (excess - square * _polynomial(_ATANH_SERIES, square)))
    return jnp.where(x > 0, jnp.where(x == jnp.inf, x, value), jnp.where(x == 0, -jnp.inf, jnp.nan))


def log(x: Array) -> Array:
    """The natural logarithm."""
    return _log_plus(x, 0.0)


def log1p(x: Array) -> Array:
    """log(1 + x), accurate near 0."""
    return jnp.where(x == 0, x, _log_plus(1 + x, x))  # JAX's binomial sampler relies on the sign of zero


def atan(x: Array) -> Array:
    """The arctangent, as an offset from the nearest multiple of pi / 4."""
    size = jnp.abs(x)
    is_large, is_small = size > math.sqrt(2) + 1, size < math.sqrt(2) - 1
    t = jnp.where(is_small, size, jnp.where(is_large, -1 / size, (size - 1) / (size + 1)))
    offset = t + t**3 * _polynomial(_ATAN_SERIES, t * t)
    return jnp.copysign(jnp.where(is_small, offset, jnp.where(is_large, math.pi / 2 + offset, math.pi / 4 + offset)), x)


def atan2(y: Array, x: Array) -> Array:
    """The angle of the point (x, y)."""
    angle = atan(jnp.where(jnp.abs(y) == jnp.abs(x), y != 0, jnp.abs(y / x)))
    return jnp.copysign(jnp.where(jnp.signbit(x), math.pi - angle, angle), y)


@functools.cache
def _erf_inv_series() -> list[float]:
    """erf_inv(x) / x is a smooth function of sqrt(1 - log(1 - x^2)) for every float x inside (-1, 1)."""
    from scipy.special import erfcinv

    def ratio(root: np.ndarray) -> np.ndarray:
        x = np.sqrt(-np.expm1(1 - root**2))
        return erfcinv(np.exp(1 - root**2) / (1 + x)) / x

    series = np.polynomial.Chebyshev.interpolate(lambda t: ratio(_ROOT_MIDDLE + _ROOT_HALF_RANGE * t), 39)
    return np.polynomial.chebyshev.cheb2poly(series.coef).tolist()


def erf_inv(x: Array) -> Array:
    """The inverse error function, from which JAX makes normal draws, to about 1e-12."""
    t = (jnp.sqrt(1 - log((1 - x) * (1 + x))) - _ROOT_MIDDLE) * (1 / _ROOT_HALF_RANGE)
    return x * jnp.where(jnp.abs(x) == 1, jnp.inf, _polynomial(_erf_inv_series(), t))


def _sin_pi(x: Array) -> Array:
    """sin(pi x) for |x| <= 1/2."""
    return math.pi * x * _polynomial(_SINC_SERIES, x * x)


def log_gamma(x: Array) -> Array:
    """log |Gamma(x)|, by Stirling's series after raising a small argument and reflecting a negative one."""
    reflected = x < 0
    z = jnp.where(reflected, 1 - x, x)
    small = z < _STIRLING_FROM
    rising = jnp.where(small, math.prod(z + k for k in range(_STIRLING_FROM)), 1.0)
    z = jnp.where(small, z + _STIRLING_FROM, z)
    capped = jnp.minimum(z, 1e16)
    series = _polynomial(_STIRLING_SERIES[::-1], capped * capped) / capped ** (2 * len(_STIRLING_SERIES) - 1)
    stirling = (z - 0.5) * (log(z) - 1) + series
    stirling += (math.log(2 * math.pi) - 1) / 2
    divisor = jnp.where(reflected, _sin_pi(jnp.abs(x - jnp.round(x))) / math.pi, 1.0)
    value = stirling - log(jnp.where(reflected, rising / divisor, rising))
    value = jnp.where((x == 1) | (x == 2), 0.0, jnp.where(reflected, -value, value))
    return jnp.where(jnp.isinf(x), jnp.inf, value)
