"""F(k) - F(k - 1), without the cancellation that leaves nothing of it where F is close to 1.

The difference is carried through the CDF's operations as a slope is. That is exact for a linear operation, and the
usual special functions have a closed form for theirs. Any other operation has its two values subtracted.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import log_ndtr, xlog1py, xlogy

from likeliest._jax.jaxprs import apply_equation
from likeliest.distributions._slope import Slope, carry, chain_rule, log_gamma_density, scaled

_LINEAR = {"add", "sub", "neg", "reduce_sum", "broadcast_in_dim", "convert_element_type", "copy", "reshape", "squeeze"}
_LINEAR_IN_ONE = {"mul": ([0], [1]), "dot_general": ([0], [1]), "div": ([0],)}

_Rise = tuple[Any, Any, Array]
"""Where a formula holds, and the sign and logarithm of the difference that it gives."""


class _Before(NamedTuple):
    value: Array
    rise: Slope | None


def _exponential(new: Array, old: Array) -> _Rise:
    gap = jnp.where(new == old, 1.0, jnp.abs(new - old))
    return True, jnp.sign(new - old), jnp.maximum(new, old) + jnp.log(-jnp.expm1(-gap))


def _power(new: Any, old: Any) -> _Rise:
    is_positive = (new[0] > 0) & (old[0] > 0)
    return is_positive, *_exponential(*(e * jnp.log(jnp.where(is_positive, b, 1.0)) for b, e in (new, old)))[1:]


def _symmetric(log_cdf: Callable[[Array], Array], height: float) -> Callable[[Any, Any], _Rise]:
    """For a function that is a multiple of a symmetric law's CDF, plus a constant."""

    def rise(new: Any, old: Any) -> _Rise:
        side = jnp.where(new[0] > 0, -1, 1)
        _, sign, size = _exponential(log_cdf(side * new[0]), log_cdf(side * old[0]))
        return True, height * side * sign, size

    return rise


def _incomplete_gamma(new: Any, old: Any) -> _Rise:
    return (new[0] == old[0] + 1) & (new[1] == old[1]), 1, log_gamma_density(*new)


def _incomplete_beta(new: Any, old: Any) -> _Rise:
    """The binomial's and the negative binomial's masses."""
    (a, b, x), is_binomial = new, new[0] == old[0] - 1
    ways = lax.lgamma(a + b - 1 + is_binomial) - lax.lgamma(a + is_binomial) - lax.lgamma(b)
    return (is_binomial | (a == old[0])) & (b == old[1] + 1) & (x == old[2]), 1, ways + xlogy(a, x) + xlog1py(b - 1, -x)


_RISES: dict[str, Callable[[Any, Any], _Rise]] = {
    "exp": lambda new, old: _exponential(*new, *old),
    "expm1": lambda new, old: _exponential(*new, *old),
    "pow": _power,
    "logistic": _symmetric(jax.nn.log_sigmoid, 1),
    "erf": _symmetric(lambda x: log_ndtr(x * 2**0.5), 2),
    "erfc": _symmetric(lambda x: log_ndtr(x * 2**0.5), -2),
    "igammac": _incomplete_gamma,
    "regularized_incomplete_beta": _incomplete_beta,
}


def difference(function: Callable[[Array], Array], x: Array) -> Slope:
    """``function(x) - function(x - 1)``."""
    value, before = carry(function, x, _Before(x - 1, Slope(jnp.ones_like(x), jnp.zeros(()))), _step)
    return before.rise if before else Slope(jnp.zeros_like(value), jnp.zeros(()))


def _step(equation: Any, inputs: list[tuple[Any, _Before | None]]) -> list[tuple[Any, _Before | None]]:
    name, new = equation.primitive.name, [value for value, _ in inputs]
    moving = [i for i, (_, before) in enumerate(inputs) if before]
    if not moving:
        return [(output, None) for output in apply_equation(equation, new)]
    old = [before.value if before else value for value, before in inputs]
    outputs = [
        (y, _Before(x, Slope(y - x, jnp.zeros(())) if jnp.issubdtype(y.dtype, jnp.floating) else None))
        for y, x in zip(apply_equation(equation, new), apply_equation(equation, old))
    ]
    value, (earlier, plain) = outputs[0]
    if plain is None:
        return list(outputs)
    if name in _RISES:
        holds, sign, size = _RISES[name](*([jnp.asarray(v, value.dtype) for v in values] for values in (new, old)))
        exact = scaled(sign, jnp.broadcast_to(jnp.where(holds, size, -jnp.inf), value.shape))
    elif name in _LINEAR or name == "select_n" or moving in _LINEAR_IN_ONE.get(name, ()):
        holds = new[0] == old[0] if name == "select_n" else True
        exact = chain_rule(equation, [(v, before and before.rise) for v, before in inputs])[0][1] or plain
    else:
        return list(outputs)
    scale = jnp.where(jnp.all(holds), exact.scale, 0.0)
    factor = jnp.where(holds, exact.factor * jnp.exp(exact.scale - scale), plain.factor).astype(value.dtype)
    return [(value, _Before(earlier, Slope(factor, scale)))]
