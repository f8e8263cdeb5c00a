"""A CDF's slope, or its rise from one integer to the next, in tails where its own values have no digits left.

JAX's derivative of a sigmoid or of ``expm1`` is lost to rounding 37 units out, and F(k) - F(k - 1) is lost where F is
close to 1. A density of 0 there would make an outlier impossible. So the change is carried through the CDF's operations
with its size as a logarithm: by a formula through those that level off, and by JAX's own derivative through the rest.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import betaln, log_ndtr, xlog1py, xlogy

from likeliest._jax.jaxprs import apply_equation, run_jaxpr

_LEAST_SCALE = -1e300
_FLOATS = (np.float32, np.float64)
_STEPS = {"ceil", "floor", "round", "sign", "stop_gradient"}
_ARITHMETIC = {"add", "sub", "neg", "mul", "div", "max", "min", "select_n", "reduce_sum", "dot_general", "integer_pow"}
_ARITHMETIC |= {"broadcast_in_dim", "convert_element_type", "copy", "reshape", "squeeze"}

# The logarithm of each operation's derivative in its last argument.
_LOG_SLOPES: dict[str, Callable[..., Array]] = {
    "exp": lambda x: x,
    "logistic": lambda x: -jax.nn.softplus(x) - jax.nn.softplus(-x),
    "tanh": lambda x: math.log(4) + _LOG_SLOPES["logistic"](2 * x),
    "erf": lambda x: math.log(2 / math.sqrt(math.pi)) - x * x,
    "igamma": lambda a, x: xlogy(a - 1, x) - x - lax.lgamma(a),
    "regularized_incomplete_beta": lambda a, b, x: xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b),
}
# The logarithm of each one's height above its limit on the left. All but the first are symmetric.
_LOG_HEIGHTS: dict[str, Callable[[Array], Array]] = {
    "exp": lambda x: x,
    "logistic": jax.nn.log_sigmoid,
    "erf": lambda x: math.log(2) + log_ndtr(math.sqrt(2) * x),
}
_MULTIPLES = {"expm1": ("exp", 1), "erfc": ("erf", -1), "igammac": ("igamma", -1)}  # but for a constant


class Moving(NamedTuple):
    """A value that depends on x. Its change is ``factor * exp(scale)``, where the scale is one number, at most 0."""

    value: Array
    earlier: Array
    factor: Any
    scale: Any = 0.0


def change(function: Callable[[Array], Array], x: Array, is_rise: bool) -> tuple[Array, Array, Array]:
    """An elementwise function's value, and the factor and scale of its derivative or of its rise from ``x - 1``."""
    start = Moving(x, x - is_rise, jnp.ones_like(x))
    (end,) = run_jaxpr(jax.make_jaxpr(lambda x: function(x))(x), [start], functools.partial(_step, is_rise))
    value, _, factor, scale = end if isinstance(end, Moving) else Moving(end, end, None)
    return value, jnp.zeros_like(x) if factor is None else factor, jnp.broadcast_to(scale, x.shape)


def _step(is_rise: bool, equation: Any, inputs: list[Any]) -> list[Any]:
    name = equation.primitive.name
    if not any(isinstance(part, Moving) for part in inputs):
        return apply_equation(equation, inputs)
    if name == "jit":
        body = equation.params["jaxpr"]
        if equation.params["name"] == "ndtr" and len(inputs) == 1:  # newer JAX gives it a derivative that underflows
            body = jax.make_jaxpr(lambda x: lax.erfc(-math.sqrt(0.5) * x) / 2)(*body.in_avals)
        return run_jaxpr(body, inputs, functools.partial(_step, is_rise))

    parts = [part if isinstance(part, Moving) else Moving(part, part, None) for part in inputs]
    new, old = [part.value for part in parts], [part.earlier for part in parts]
    moving = {i: part for i, part in enumerate(parts) if part.factor is not None}
    values = apply_equation(equation, new)
    earlier = apply_equation(equation, old) if is_rise else values
    family, sign = _MULTIPLES.get(name, (name, 1))
    changes: list[Any] = [(None, 0.0)] * len(values)
    if not is_rise and family in _LOG_SLOPES and list(moving) == [len(parts) - 1]:
        changes = [_scaled(sign * parts[-1].factor, _LOG_SLOPES[family](*new) + parts[-1].scale)]
    elif is_rise and family in _LOG_HEIGHTS:
        changes = [_scaled(sign * jnp.sign(new[0] - old[0]), _log_rise(family, *new, *old))]
    elif is_rise and family in ("igamma", "regularized_incomplete_beta"):
        changes = [_scaled(-sign if family == "igamma" else 1, _log_term(new, old))]
    elif moving and (name in _ARITHMETIC if is_rise else name not in _STEPS):
        changes = _linearised(equation, new, moving)
    outputs = [Moving(y, x, *own) for y, x, own in zip(values, earlier, changes)]
    outputs = [output if output.value.dtype in _FLOATS else output._replace(factor=None) for output in outputs]
    return list(map(_checked, outputs)) if is_rise else outputs


def _scaled(factor: Any, log_size: Array) -> tuple[Array, Array]:
    scale = lax.stop_gradient(jnp.nan_to_num(log_size, nan=_LEAST_SCALE).astype(float).max().clip(_LEAST_SCALE, 0))
    return factor * jnp.exp(log_size - scale), scale


def _log_rise(family: str, new: Array, old: Array) -> Array:
    side = 1 if family == "exp" else jnp.where(new > 0, -1, 1)
    one, other = (_LOG_HEIGHTS[family](jnp.clip(side * x, -1e30, 1e30)) for x in (new, old))
    return jnp.maximum(one, other) + jnp.log(-jnp.expm1(-jnp.where(one == other, 1.0, jnp.abs(one - other))))


def _log_term(new: list[Array], old: list[Array]) -> Array:
    """The Poisson, binomial or negative binomial mass that one step in its shape adds to an incomplete function."""
    holds = (new[-2] == old[-2] + 1) & (new[-1] == old[-1])
    if len(new) == 2:
        return jnp.where(holds, _LOG_SLOPES["igamma"](*new), -jnp.inf)
    (a, b, x), is_binomial = new, new[0] == old[0] - 1
    ways = lax.lgamma(a + b - 1 + is_binomial) - lax.lgamma(a + is_binomial) - lax.lgamma(b)
    return jnp.where(holds & (is_binomial | (a == old[0])), ways + xlogy(a, x) + xlog1py(b - 1, -x), -jnp.inf)


def _linearised(equation: Any, inputs: list[Any], moving: dict[int, Any]) -> list[tuple[Array, Array]]:
    """The outputs' changes by JAX's derivative, on the largest scale among the inputs."""
    scales = {i: part.scale for i, part in moving.items()}
    for i in moving if len(moving) > 1 else ():  # a term that is 0 or not selected must not set it
        is_selected = inputs[0] == i - 1 if equation.primitive.name == "select_n" else True
        scales[i] = jnp.where(jnp.any((moving[i].factor != 0) & is_selected), scales[i], _LEAST_SCALE)
    scale = functools.reduce(jnp.maximum, scales.values())
    factors = {i: (part.factor * jnp.exp(scales[i] - scale)).astype(part.value.dtype) for i, part in moving.items()}

    def apply(moved: dict[int, Array]) -> list[Array]:
        return apply_equation(equation, [moved.get(i, value) for i, value in enumerate(inputs)])

    return [(tangent, scale) for tangent in jax.jvp(apply, [{i: inputs[i] for i in moving}], [factors])[1]]


def _checked(output: Moving) -> Moving:
    """The estimate of a rise only gives the digits that subtraction has lost. Where they differ, subtraction holds."""
    value, earlier, factor, scale = output
    if factor is None:
        return Moving(value, earlier, value - earlier if value.dtype in _FLOATS else None)
    agrees = jnp.abs(factor * jnp.exp(scale) - (value - earlier)) <= 1e-14 * jnp.abs(value) + 1e-300
    agrees &= (factor != 0) | (value == earlier)
    shared = jnp.where(agrees.all(), scale, 0.0)
    return Moving(value, earlier, jnp.where(agrees, factor * jnp.exp(scale - shared), value - earlier), shared)
