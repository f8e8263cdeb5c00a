"""The derivative of a CDF, with its magnitude carried as a logarithm.

JAX's own derivative of a sigmoid, ``expm1`` or ``tanh`` is lost to rounding 37 units out, and that of a normal CDF
underflows at 38. A density of 0 there would make an outlier impossible, and an expected score -inf.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core
from jax.scipy.special import betaln, xlog1py, xlogy

from likeliest._runtime.traced import apply_equation

_LEAST_SCALE = -1e300


class Slope(NamedTuple):
    """The derivative ``factor * exp(scale)``, where the scale is one number, at most 0."""

    factor: Array
    scale: Array


def _log_logistic(x: Array) -> Array:
    return -jax.nn.softplus(x) - jax.nn.softplus(-x)


def _log_gauss(x: Array) -> Array:
    return math.log(2 / math.sqrt(math.pi)) - x * x


def _log_gamma(a: Array, x: Array) -> Array:
    return xlogy(a - 1, x) - x - lax.lgamma(a)


# The sign and the logarithm of each operation's derivative in its last argument.
_LOG_DERIVATIVES: dict[str, tuple[int, Callable[..., Array]]] = {
    "exp": (1, lambda x: x),
    "expm1": (1, lambda x: x),
    "logistic": (1, _log_logistic),
    "tanh": (1, lambda x: math.log(4) + _log_logistic(2 * x)),
    "erf": (1, _log_gauss),
    "erfc": (-1, _log_gauss),
    "igamma": (1, _log_gamma),
    "igammac": (-1, _log_gamma),
    "regularized_incomplete_beta": (1, lambda a, b, x: xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b)),
}
_STEPS = {"ceil", "floor", "round", "sign", "stop_gradient"}


def value_and_log_slope(function: Callable[[Array], Array], x: Array) -> tuple[Array, Array, Array]:
    """An elementwise function's value, and the factor and log scale of its derivative."""
    closed = jax.make_jaxpr(lambda x: function(x))(x)
    ((value, slope),) = _run(closed, [(x, Slope(jnp.ones_like(x), jnp.zeros(())))])
    factor, scale = slope or (jnp.zeros_like(value), jnp.zeros(()))
    return value, factor, jnp.broadcast_to(scale, value.shape)


def _run(closed: Any, arguments: Sequence[tuple[Any, Slope | None]]) -> list[tuple[Any, Slope | None]]:
    jaxpr = closed.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*((c, None) for c in closed.consts), *arguments], strict=True))

    def read(atom: Any) -> tuple[Any, Slope | None]:
        return (atom.val, None) if isinstance(atom, core.Literal) else known[atom]

    for equation in jaxpr.eqns:
        inputs = [read(atom) for atom in equation.invars]
        outputs = (
            _run(equation.params["jaxpr"], inputs) if equation.primitive.name == "jit" else _step(equation, inputs)
        )
        known.update(zip(equation.outvars, outputs))
    return [read(atom) for atom in jaxpr.outvars]


def _step(equation: Any, inputs: list[tuple[Any, Slope | None]]) -> list[tuple[Any, Slope | None]]:
    name, values = equation.primitive.name, [value for value, _ in inputs]
    slopes = {i: slope for i, (_, slope) in enumerate(inputs) if slope}
    is_float = [jnp.issubdtype(variable.aval.dtype, jnp.floating) for variable in equation.outvars]
    if not slopes or name in _STEPS or not any(is_float):
        return [(output, None) for output in apply_equation(equation, values)]

    if name in _LOG_DERIVATIVES and list(slopes) == [len(values) - 1]:
        (sign, log_derivative), (slope,) = _LOG_DERIVATIVES[name], slopes.values()
        size = log_derivative(*values) + slope.scale
        scale = lax.stop_gradient(jnp.nan_to_num(size, nan=_LEAST_SCALE).max().clip(_LEAST_SCALE, 0))
        factor = (sign * slope.factor * jnp.exp(size - scale)).astype(slope.factor.dtype)
        return [(apply_equation(equation, values)[0], Slope(factor, scale))]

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
