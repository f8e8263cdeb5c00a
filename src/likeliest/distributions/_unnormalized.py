"""A density that is known only up to its constant."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from likeliest._data.rows import Shape
from likeliest._laws import safe
from likeliest._laws.protocol import CannotSimulate


class Unnormalized(dist.Distribution):
    """A law whose log density lacks its constant.

    It serves as the hypothesis of :func:`likeliest.assign` and of :func:`likeliest.closest` with
    ``criterion="stein"``. Whatever needs the constant or draws refuses it.

    Parameters
    ----------
    log_density
        A function of one observation, written with ``jax.numpy``.
    support
        Where the density is above 0, as a NumPyro constraint.
    event_shape
        The shape of one observation. By default it is that of the samples' observations.

    Examples
    --------
    >>> import likeliest as lk
    >>> quartic = lk.distributions.Unnormalized(lambda x: -(x**4))
    >>> lk.assign({"near": [0.1, -0.5, 0.3], "far": [1.2, -1.9, 0.8]}, quartic).best
    'near'
    """

    lacks_constant = True
    pytree_data_fields = ("_support",)
    pytree_aux_fields = ("log_density", "_has_shape")

    def __init__(
        self,
        log_density: Callable[[jax.Array], Any],
        support: constraints.Constraint = constraints.real,
        *,
        event_shape: Shape | None = None,
    ) -> None:
        if not callable(log_density) or isinstance(log_density, dist.Distribution):
            raise TypeError(f"log_density must be a function of one observation, not {type(log_density).__name__}.")
        if not isinstance(support, constraints.Constraint):
            raise TypeError(f"support must be a NumPyro constraint, such as constraints.positive, not {support!r}.")
        self.log_density, self._has_shape = log_density, event_shape is not None
        if event_shape is None:
            event_shape = np.broadcast_shapes(*map(np.shape, safe.bounds(support)), (1,) * support.event_dim)
        spare = len(event_shape) - support.event_dim
        self._support = constraints.independent(support, spare) if spare > 0 else support
        super().__init__((), tuple(event_shape), validate_args=False)

    @property
    def support(self) -> constraints.Constraint:
        return self._support

    def for_observations(self, shape: Shape) -> "Unnormalized":
        """The law of observations of this shape, unless its own is given or ``log_density`` is of single numbers."""
        if self._has_shape or not shape:
            return self
        if not self.event_shape and np.prod(self._output_shape(shape)) > 1:
            return self
        return Unnormalized(self.log_density, self.support, event_shape=shape)

    def _output_shape(self, shape: Shape) -> Shape:
        return jax.eval_shape(lambda x: jnp.asarray(self.log_density(x)), jax.ShapeDtypeStruct(shape, float)).shape

    def log_prob(self, value: Any) -> jax.Array:
        value = jnp.asarray(value, dtype=float)
        leading = value.shape[: value.ndim - self.event_dim]
        rows = value.reshape(-1, *value.shape[len(leading) :])
        found = jax.vmap(lambda x: jnp.sum(self.log_density(x)))(rows).reshape(leading)
        return jnp.where(safe.contains(self.support, value), found, -jnp.inf)

    def sample(self, key: jax.Array, sample_shape: Shape = ()) -> jax.Array:
        raise CannotSimulate("An Unnormalized law cannot be drawn from. Use AcceptReject with the same log density.")
