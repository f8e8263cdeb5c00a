"""The law with a given CDF."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from numpyro.distributions import constraints

from likeliest._laws import safe
from likeliest._laws.protocol import Shape
from likeliest._runtime.precision import require_float64
from likeliest._runtime.traced import trace
from likeliest._runtime.variates import open_uniform
from likeliest.distributions._quantile_table import invert_many
from likeliest.distributions._quantiles import FAULTS, SLACK, Cdf, Reach, invert, rank, survey, unrank
from likeliest.distributions._slope import value_and_log_slope
from likeliest.distributions._staging import FunctionLaw, as_floats, fast_key, is_known, read_function, refuse, staged

_TABULATE_FROM = 2**14
_LEAST_ATOM = 1e-11  # where there is also a density, a smaller jump is taken for the CDF's rounding


class InverseTransform(FunctionLaw):
    """The law of ``inf{x: F(x) >= U}`` for a uniform U, which has the CDF F.

    F may have jumps, flat stretches, heavy tails and any location or scale. ``log_prob`` is the
    log of its jump where it has one, and of its derivative elsewhere.

    Parameters
    ----------
    cdf
        A function of one number, written with ``jax.numpy``. It may close over a model's latents. If it
        closes over an array and returns one, it is a batch of laws, and must work elementwise.
    support
        An interval or a range of integers, as a NumPyro constraint. ``cdf`` is called only there.

    Raises
    ------
    ValueError
        On first use, if ``cdf`` is seen to decrease, to leave [0, 1], to be NaN or not to reach 0 and 1.

    Examples
    --------
    It is dry on three days in ten, and otherwise the rainfall is exponential.

    >>> import jax.numpy as jnp, likeliest as lk
    >>> rain = lk.distributions.InverseTransform(lambda x: jnp.where(x < 0, 0, 1 - 0.7 * jnp.exp(-x)))
    >>> print(rain.icdf(jnp.array([0.1, 0.3, 0.65])).round(4))
    [0.     0.     0.6931]
    >>> print(jnp.exp(rain.log_prob(0.0)).round(4))
    0.3
    """

    pytree_aux_fields = ("_kind",)

    def __init__(
        self,
        cdf: Callable[[Array], Any],
        support: constraints.Constraint = constraints.real,
        *,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(support, constraints.Constraint):
            raise TypeError(f"support must be a NumPyro constraint, such as constraints.positive, not {support!r}.")
        if support.event_dim:
            raise ValueError(f"support must be of single numbers, not {support!r}. Use AcceptReject for vectors.")
        self._function, self._support = cdf, support
        self._kind, shape = read_function("cdf", cdf, (), support.is_discrete)
        shape = np.broadcast_shapes(shape, *map(np.shape, safe.bounds(support)))
        if shape and read_function("cdf", cdf, shape, support.is_discrete)[1] not in (shape, ()):
            raise ValueError(f"cdf must work elementwise, and give one probability for each point of shape {shape}.")
        super().__init__(shape, (), validate_args=validate_args)

    def _example(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.batch_shape, self._kind)

    def _read(self) -> Cdf:
        """The CDF as it stands, checked if its numbers are known."""
        require_float64()

        def function(x: Array) -> Array:
            value = self._function(x if self._kind is float else x.clip(-(2.0**62), 2.0**62).astype(int))
            return jnp.broadcast_to(jnp.asarray(value, float), x.shape)

        low, high = map(as_floats, safe.bounds(self.support))
        holds_low = (low > -np.inf) & (type(self.support) not in _OPEN_BELOW)
        snapshot = trace(function, jax.ShapeDtypeStruct(self.batch_shape, float))
        cdf = Cdf(snapshot, low, high, holds_low, self.batch_shape, self.support.is_discrete)
        if is_known(cdf):
            refuse(ValueError, FAULTS, survey(cdf).fault)
        return cdf

    def _points(self, value: Any) -> Array:
        value = jnp.asarray(value, float)
        return jnp.broadcast_to(value, jnp.broadcast_shapes(value.shape, self.batch_shape))

    @property
    def has_rsample(self) -> bool:
        return not self.support.is_discrete

    def cdf(self, value: Any) -> Array:
        """The probability of ``value`` or less."""
        return _probability(self._read(), self._points(value))

    def icdf(self, q: Any) -> Array:
        """The generalized inverse: the least float at which the CDF reaches ``q``. At 0 it is the support's bound."""
        if is_known(q) and not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
            raise ValueError(f"q must lie between 0 and 1, but it runs from {np.min(q)} to {np.max(q)}.")
        cdf, q = self._read(), self._points(q)
        reach = survey(cdf)
        x = refuse(ValueError, FAULTS, reach.fault, _quantile(cdf, reach, q))
        return x if is_known((cdf, q)) or cdf.is_discrete else _with_derivative(cdf, x, q)

    def log_prob(self, value: Any) -> Array:
        """The log of the mass at an atom or on a discrete support, and of the density elsewhere."""
        return _log_prob(self._read(), self._points(value))

    def bulk_sampler(self) -> Callable[[Array, Shape], Array]:
        cdf = self._read()
        return Partial(_sample, cdf, survey(cdf))


_OPEN_BELOW = (type(constraints.positive), constraints.greater_than, constraints.open_interval)


def _sample(cdf: Cdf, reach: Reach, key: Array, sample_shape: Shape) -> Array:
    x = refuse(ValueError, FAULTS, reach.fault, _draw(cdf, reach, key, shape=sample_shape + cdf.shape))
    return x if is_known(cdf) or cdf.is_discrete else _with_derivative(cdf, x, jnp.zeros_like(x))


@staged
def _draw(cdf: Cdf, reach: Reach, key: Array, *, shape: Shape) -> Array:
    method = invert_many if math.prod(shape) >= _TABULATE_FROM and not cdf.shape else invert
    return method(lax.stop_gradient(cdf), reach, open_uniform(fast_key(key), shape))


@jax.jit
def _probability(cdf: Cdf, x: Array) -> Array:
    return jnp.where(x >= cdf.high, 1.0, jnp.where(x == -jnp.inf, 0.0, cdf(x).clip(0, 1)))


@jax.jit
def _quantile(cdf: Cdf, reach: Reach, u: Array) -> Array:
    x = invert(lax.stop_gradient(cdf), reach, lax.stop_gradient(u))
    return jnp.where(u == 0, cdf.low, jnp.where((u > 0) & (u <= 1), x, jnp.nan))


@jax.custom_jvp
def _moved(x: Array, cdf: Cdf, u: Array) -> Array:
    return x


def _moved_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """F(x) = u gives dx = (du - dF) / f. An atom stays where it is."""
    x, cdf, u = primals
    leaves, structure = jax.tree.flatten(cdf)
    is_zero = jax.custom_derivatives.SymbolicZero.__instancecheck__
    moving = {i: t for i, t in enumerate(jax.tree.leaves(tangents[1])) if not is_zero(t) and t.dtype == float}
    at = jnp.where(jnp.isfinite(x), x, 0.0)

    def level(moved: dict[int, Array]) -> Array:
        return structure.unflatten([moved.get(i, leaf) for i, leaf in enumerate(leaves)])(at)

    change = jax.jvp(level, ({i: leaves[i] for i in moving},), (moving,))[1]
    log_density, is_atom = cdf.each(_log_density_and_atom, at)
    inverse = jnp.where(is_atom | (log_density == -jnp.inf) | (at != x), 0.0, jnp.exp(-log_density))
    return _moved(x, cdf, u), ((0.0 if is_zero(tangents[2]) else tangents[2]) - change) * inverse


_moved.defjvp(_moved_jvp, symbolic_zeros=True)


def _with_derivative(cdf: Cdf, x: Array, u: Array) -> Array:
    return _moved(lax.stop_gradient(x), cdf, u)


@jax.jit
def _log_prob(cdf: Cdf, x: Array) -> Array:
    value = cdf.each(_log_mass, x) if cdf.is_discrete else cdf.each(_log_density_and_atom, x)[0]
    return jnp.where((x < cdf.low) | (x > cdf.high) | jnp.isinf(x), -jnp.inf, jnp.where(jnp.isnan(x), jnp.nan, value))


def _log_of(value: Array, is_invalid: Array) -> Array:
    return jnp.where(value > 0, jnp.log(jnp.where(value > 0, value, 1.0)), jnp.where(is_invalid, jnp.nan, -jnp.inf))


def _log_mass(cdf: Cdf, x: Array) -> Array:
    mass = cdf(x) - _differentiable_where(x > cdf.low, cdf)(x - 1)
    return jnp.where(x == jnp.floor(x), _log_of(mass, ~(mass >= -SLACK)), -jnp.inf)


def _log_density_and_atom(cdf: Cdf, x: Array) -> tuple[Array, Array]:
    """Read the CDF at a point and two floats to each side, which shows a jump or a corner despite rounding."""
    fixed, centre = lax.stop_gradient((cdf, x))
    points = jnp.stack([unrank(rank(centre) - 2), centre, unrank(rank(centre) + 2)])
    values, factors, scales = jax.vmap(lambda x: value_and_log_slope(fixed, x))(points)
    before, middle, after = jnp.where(factors > 0, jnp.log(factors) + scales, -jnp.inf)
    steepest, jump = jnp.maximum(before, after), values[2] - values[0]
    rise = jnp.exp(jnp.maximum(steepest, middle) + jnp.log(points[2] - points[0]))
    is_atom = jump > 4 * rise + jnp.where(steepest > -jnp.inf, _LEAST_ATOM, 0.0)
    # At a corner, such as an end of the support, JAX gives either side's slope or their mean. Take the higher.
    point = jnp.where(middle > steepest - 0.5, centre, jnp.where(before > after, points[0], points[2]))

    value, factor, scale = value_and_log_slope(_differentiable_where(~is_atom, cdf), point + (x - centre))
    is_invalid = ~((factor * jnp.exp(scale) >= -SLACK) | (value <= 0) | (value >= 1 - SLACK))
    log_density = _log_of(jnp.where(is_atom, 1.0, factor), is_invalid) + scale
    mass = _differentiable_where(is_atom & (values[2] < 1), cdf)(points[2])
    mass -= _differentiable_where(is_atom & (values[0] > 0), cdf)(points[0])
    return jnp.where(is_atom, jnp.log(jnp.where(is_atom, mass, 1.0)), log_density), is_atom


def _differentiable_where(is_used: Array, cdf: Cdf) -> Cdf:
    """Keep the NaN derivative of a branch that is not used, such as a power of a negative number, out of gradients."""
    arrays = [
        jnp.where(is_used, array, lax.stop_gradient(array)) if jnp.shape(array) == is_used.shape else array
        for array in cdf.function.arrays
    ]
    return dataclasses.replace(cdf, function=dataclasses.replace(cdf.function, arrays=arrays))
