"""The derivative of a CDF, with its magnitude carried as a logarithm.

JAX's own derivative of a sigmoid, ``expm1`` or ``tanh`` is lost to rounding 37 units out, and that of a normal CDF
underflows at 38. A density of 0 there would make an outlier impossible, and an expected score -inf.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import betaln, xlog1py, xlogy

from likeliest._jax.jaxprs import apply_equation, run_jaxpr

_LEAST_SCALE = -1e300


class Slope(NamedTuple):
    """The derivative ``factor * exp(scale)``, where the scale is one number, at most 0."""

    factor: Array
    scale: Array


def _log_logistic(x: Array) -> Array:
    return -jax.nn.softplus(x) - jax.nn.softplus(-x)


def _log_gauss(x: Array) -> Array:
    return math.log(2 / math.sqrt(math.pi)) - x * x


def log_gamma_density(a: Array, x: Array) -> Array:
    return xlogy(a - 1, x) - x - lax.lgamma(a)


# The sign and the logarithm of each operation's derivative in its last argument.
_LOG_DERIVATIVES: dict[str, tuple[int, Callable[..., Array]]] = {
    "exp": (1, lambda x: x),
    "expm1": (1, lambda x: x),
    "logistic": (1, _log_logistic),
    "tanh": (1, lambda x: math.log(4) + _log_logistic(2 * x)),
    "erf": (1, _log_gauss),
    "erfc": (-1, _log_gauss),
    "igamma": (1, log_gamma_density),
    "igammac": (-1, log_gamma_density),
    "regularized_incomplete_beta": (1, lambda a, b, x: xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b)),
}
_STEPS = {"ceil", "floor", "round", "sign", "stop_gradient"}


def value_and_log_slope(function: Callable[[Array], Array], x: Array) -> tuple[Array, Array, Array]:
    """An elementwise function's value, and the factor and log scale of its derivative."""
    value, slope = carry(function, x, Slope(jnp.ones_like(x), jnp.zeros(())), chain_rule)
    factor, scale = slope or (jnp.zeros_like(value), jnp.zeros(()))
    return value, factor, jnp.broadcast_to(scale, value.shape)


def carry(
    function: Callable[[Array], Array], x: Array, extra: Any, step: Callable[..., list[Any]]
) -> tuple[Array, Any]:
    """Run a function with something extra beside each value that depends on ``x``, and None beside the others."""

    def through_calls(equation: Any, inputs: list[Any]) -> list[Any]:
        if equation.primitive.name == "jit":
            return run_jaxpr(_body(equation), inputs, through_calls)
        return step(equation, list(map(_paired, inputs)))

    return _paired(run_jaxpr(jax.make_jaxpr(lambda x: function(x))(x), [(x, extra)], through_calls)[0])


def _paired(value: Any) -> tuple[Any, Any]:
    return value if isinstance(value, tuple) else (value, None)  # a constant comes bare


def _body(call: Any) -> Any:
    """What a call does. Newer JAX hides the normal CDF behind a derivative of its own, which underflows."""
    closed = call.params["jaxpr"]
    if call.params["name"] == "ndtr" and len(call.invars) == 1:
        return jax.make_jaxpr(lambda x: lax.erfc(-math.sqrt(0.5) * x) / 2)(*closed.in_avals)
    return closed


def scaled(factor: Array, log_size: Array) -> Slope:
    """``factor * exp(log_size)``."""
    scale = lax.stop_gradient(jnp.nan_to_num(log_size, nan=_LEAST_SCALE).astype(float).max().clip(_LEAST_SCALE, 0))
    return Slope((factor * jnp.exp(log_size - scale)).astype(log_size.dtype), scale)


def chain_rule(equation: Any, inputs: list[tuple[Any, Slope | None]]) -> list[tuple[Any, Slope | None]]:
    """One operation's outputs and their slopes."""
    name, values = equation.primitive.name, [value for value, _ in inputs]
    slopes = {i: slope for i, (_, slope) in enumerate(inputs) if slope}
    is_float = [jnp.issubdtype(variable.aval.dtype, jnp.floating) for variable in equation.outvars]
    if not slopes or name in _STEPS or not any(is_float):
        return [(output, None) for output in apply_equation(equation, values)]

    if name in _LOG_DERIVATIVES and list(slopes) == [len(values) - 1]:
        (sign, log_derivative), (slope,) = _LOG_DERIVATIVES[name], slopes.values()
        return [
            (apply_equation(equation, values)[0], scaled(sign * slope.factor, log_derivative(*values) + slope.scale))
        ]

    def counts(position: int) -> Array:
        """A term that is 0 or not selected must not set the scale of the others."""
        is_live = slopes[position].factor != 0
        return jnp.any(is_live & (values[0] == position - 1) if name == "select_n" else is_live)

    factors, scale = [slope.factor for slope in slopes.values()], next(iter(slopes.values())).scale
    if any(slope.scale is not scale for slope in slopes.values()):
        scales = [jnp.where(counts(i), slope.scale, _LEAST_SCALE) for i, slope in slopes.items()]
        scale = functools.reduce(jnp.maximum, scales)
        factors = [factor * jnp.exp(own - scale).astype(factor.dtype) for factor, own in zip(factors, scales)]

    def apply(*moving: Array) -> list[Array]:
        moved = dict(zip(slopes, moving))
        return apply_equation(equation, [moved.get(i, value) for i, value in enumerate(values)])

    outputs, tangents = jax.jvp(apply, [values[i] for i in slopes], factors)
    return [(y, Slope(t, scale) if moves else None) for y, t, moves in zip(outputs, tangents, is_float)]
