"""The law with a given CDF."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from numpyro.distributions import constraints

from likeliest._data.rows import Shape
from likeliest._jax.precision import require_float64
from likeliest._jax.private import is_traced
from likeliest._jax.variates import open_uniform
from likeliest._laws import safe
from likeliest.distributions._cdf import Cdf
from likeliest.distributions._density import log_prob, with_derivative
from likeliest.distributions._faults import refuse
from likeliest.distributions._python_cdf import read_python_cdf
from likeliest.distributions._quantiles import Reach, invert, invert_many, survey
from likeliest.distributions._staging import CannotTrace, FunctionLaw, as_floats, fast_key, read_function, staged

_TABULATE_FROM = 2**14
_OPEN_BELOW = (type(constraints.positive), constraints.greater_than, constraints.open_interval)


class InverseTransform(FunctionLaw):
    """The law of ``inf{x: F(x) >= U}`` for a uniform U, which has the CDF F.

    F may have jumps, flat stretches, heavy tails and any location or scale. ``log_prob`` is the
    log of its jump where it has one, and of its derivative elsewhere.

    Parameters
    ----------
    cdf
        A function of one number. Written with ``jax.numpy``, it may close over a model's latents. One that is
        written without JAX, such as ``scipy.stats.gamma(2).cdf``, is called back from the compiled code.
        If it closes over an array and returns one, it is a batch of laws, and must work elementwise.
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
        self._support = support
        try:
            self._function, shape = read_function("cdf", cdf, (), support.is_discrete)
        except CannotTrace:
            if (python := read_python_cdf(cdf, support)) is None:
                raise
            self._function, shape = python, python.shape
        shape = np.broadcast_shapes(shape, *map(np.shape, safe.bounds(support)))
        if shape and read_function("cdf", self._function, shape, support.is_discrete)[1] not in (shape, ()):
            raise ValueError(f"cdf must work elementwise, and give one probability for each point of shape {shape}.")
        super().__init__(shape, (), validate_args=validate_args)

    def _read(self) -> Cdf:
        """The CDF as it stands, checked if its numbers are known."""
        require_float64()
        low, high = (as_floats(end, np.shape(end)) for end in safe.bounds(self.support))
        holds_low = (low > -np.inf) & (type(self.support) not in _OPEN_BELOW)
        cdf = Cdf(self._snapshot(), low, high, holds_low, self.batch_shape, self.support.is_discrete)
        return cdf if is_traced(cdf) else refuse(survey(cdf).faults, cdf)

    def _points(self, value: Any) -> Array:
        value = jnp.asarray(value, float)
        return jnp.broadcast_to(value, jnp.broadcast_shapes(value.shape, self.batch_shape))

    @property
    def has_rsample(self) -> bool:
        return not self.support.is_discrete

    def cdf(self, value: Any) -> Array:
        """The probability of ``value`` or less."""
        cdf = self._read()
        return _probability(cdf, None if is_traced(cdf) else survey(cdf), self._points(value))

    def icdf(self, q: Any) -> Array:
        """The generalized inverse: the least float at which the CDF reaches ``q``. At 0 it is the support's bound."""
        if not is_traced(q) and not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
            raise ValueError(f"q must lie between 0 and 1, but it runs from {np.min(q)} to {np.max(q)}.")
        cdf, q = self._read(), self._points(q)
        reach = survey(cdf)
        x = refuse(reach.faults, _quantile(cdf, reach, q))
        return with_derivative(cdf, x, q) if is_traced((cdf, q)) and not cdf.is_discrete else x

    def log_prob(self, value: Any) -> Array:
        """The log of the mass at an atom or on a discrete support, and of the density elsewhere."""
        cdf = self._read()
        # A CDF that has passed its checks can be NaN only by overflow, beyond all of its mass.
        return log_prob(cdf, self._points(value), np.nan if is_traced(cdf) else -np.inf)

    def bulk_sampler(self) -> Callable[[Array, Shape], Array]:
        cdf = self._read()
        return Partial(_sample, cdf, survey(cdf))


def _sample(cdf: Cdf, reach: Reach, key: Array, sample_shape: Shape) -> Array:
    x = refuse(reach.faults, _draw(cdf, reach, key, shape=sample_shape + cdf.shape))
    return with_derivative(cdf, x, 0.0) if is_traced(cdf) and not cdf.is_discrete else x


@staged
def _draw(cdf: Cdf, reach: Reach, key: Array, *, shape: Shape) -> Array:
    method = invert_many if math.prod(shape) >= _TABULATE_FROM and not cdf.shape else invert
    return method(lax.stop_gradient(cdf), reach, open_uniform(fast_key(key), shape))


@staged
def _probability(cdf: Cdf, reach: Reach | None, x: Array) -> Array:
    low, high = (cdf.low, cdf.high) if reach is None else (reach.low, reach.high)
    value = cdf(x) if reach is None else jnp.where(jnp.isnan(x), x, cdf.or_limit(x))
    return jnp.where((x > high) | (x == jnp.inf), 1.0, jnp.where((x < low) | (x == -jnp.inf), 0.0, value.clip(0, 1)))


@staged
def _quantile(cdf: Cdf, reach: Reach, u: Array) -> Array:
    x = invert(lax.stop_gradient(cdf), reach, lax.stop_gradient(u))
    return jnp.where(u == 0, cdf.low, jnp.where((u > 0) & (u <= 1), x, jnp.nan))
