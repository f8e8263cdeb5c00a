"""A model's parameters, as the user writes them, laid out as one vector of free coordinates."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to

from likeliest._data.rows import Shape
from likeliest._laws.protocol import Parameters

_MOST_COORDINATES = 2000

Ties = tuple[np.ndarray, Callable[[Any], Any]]
"""A mask of the entries of a site that vary freely, and the function that sets the others from them."""


class FreeCoordinates:
    """``theta`` holds the free entries of ``params``; ``labels`` and ``sites`` say what each is, and whose."""

    def __init__(self, params: Mapping[str, Any], ties: Mapping[str, Ties]) -> None:
        self._values, self._free, self._complete = {}, {}, {}
        for name, (free, complete) in ties.items():
            value = _read_numbers(params[name], f"params[{name!r}]")
            if value.squeeze().shape != free.squeeze().shape:
                raise ValueError(f"params[{name!r}] has shape {value.shape}, but the site has shape {free.shape}.")
            value = value.reshape(free.shape)
            if not np.allclose(complete(value), value, rtol=1e-6, atol=1e-6):
                raise ValueError(
                    f"params[{name!r}] is outside the parameter space: a simplex must sum to 1, and a matrix must be "
                    "symmetric or triangular, as its site is."
                )
            self._values[name], self._free[name], self._complete[name] = value, free, complete
        if (count := sum(free.sum() for free in self._free.values())) > _MOST_COORDINATES:
            raise ValueError(f"params has {count:,} coordinates, but at most {_MOST_COORDINATES:,} can be handled.")
        entries = [(name, index) for name, free in self._free.items() for index in np.argwhere(free).tolist()]
        self.theta = np.array([self._values[name][tuple(index)] for name, index in entries])
        self.labels, self.sites = [f"{name}{index or ''}" for name, index in entries], [name for name, _ in entries]

    def values(self, theta: jax.Array) -> Parameters:
        """Each site's value when the free coordinates are ``theta``."""
        flat, unravel = ravel_pytree(list(self._values.values()))
        places = np.flatnonzero(np.concatenate([free.ravel() for free in self._free.values()]))
        whole = unravel(theta if len(places) == len(flat) else flat.at[places].set(theta))
        return {name: complete(value) for (name, complete), value in zip(self._complete.items(), whole)}

    def read_step(self, h: Any) -> np.ndarray:
        """From a vector, or from a mapping by site or label, in which the rest are 0."""
        labels, sites = np.array(self.labels), np.array(self.sites)
        is_named = hasattr(h, "items") and all(isinstance(key, str) for key, _ in h.items())
        found = np.zeros(len(labels))
        for name, given in h.items() if is_named else [(None, h)]:
            where = f"h[{name!r}]" if is_named else "h"
            step, is_own = _read_numbers(given, where), (labels == name) | (sites == name) | (not is_named)
            if not is_own.any():
                raise ValueError(f"h names {name!r}, which is not in params. Choose from {list(self._values)}.")
            if step.size > is_own.sum() and name in self._values and step.shape == self._values[name].shape:
                implied = jax.jvp(self._complete[name], (self._values[name],), (step * self._free[name],))[1]
                if not np.allclose(implied, step, rtol=0, atol=1e-6 * np.abs(step).max()):
                    raise ValueError(
                        f"{where} leads outside the parameter space, as a step on a simplex does unless it sums "
                        f"to 0. Give only the free entries, {labels[is_own].tolist()}."
                    )
                step = step[self._free[name]]
            if step.size != is_own.sum():
                raise ValueError(f"{where} must have one entry for each of {labels[is_own].tolist()}, not {step.size}.")
            found[is_own] = step.ravel()
        return found


def read_ties(name: str, shape: Shape, support: Any) -> Ties:
    if support.is_discrete:
        raise ValueError(
            f"The parameter {name!r} is discrete, so the density has no derivative in it. "
            "Fix it with numpyro.handlers.substitute, and leave it out of params."
        )
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    if type(support) is type(constraints.simplex):
        free = np.broadcast_to(np.arange(shape[-1]) < shape[-1] - 1, shape)
        return free, lambda w: jnp.asarray(w).at[..., -1].set(1 - w[..., :-1].sum(-1))
    if type(support) in _TRIANGLES:
        diagonal, complete = _TRIANGLES[type(support)]
        return np.tril(np.ones(shape, bool), diagonal), complete
    if biject_to(support).inverse_shape(shape) != shape:
        raise ValueError(
            f"The entries of the parameter {name!r} are tied together by its constraint, {support}. "
            "Write the model in terms of the entries that vary freely."
        )
    return np.ones(shape, bool), lambda value: value


def _mirrored(matrix: jax.Array) -> jax.Array:
    return jnp.tril(matrix) + jnp.tril(matrix, -1).mT


def _with_unit_rows(root: jax.Array) -> jax.Array:
    below = jnp.tril(root, -1)
    return below + jnp.eye(root.shape[-1]) * jnp.sqrt(1 - jnp.square(below).sum(-1, keepdims=True))


_TRIANGLES: dict[type, tuple[int, Callable[[Any], Any]]] = {
    type(constraints.lower_cholesky): (0, jnp.tril),
    type(constraints.positive_definite): (0, _mirrored),
    type(constraints.corr_matrix): (-1, _mirrored),
    type(constraints.corr_cholesky): (-1, _with_unit_rows),
}


def _read_numbers(value: Any, where: str) -> np.ndarray:
    try:
        array = np.asarray(value).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise TypeError(f"{where} must be a number or an array of numbers, not {value!r:.60}.") from None
    if not np.isfinite(array).all():
        raise ValueError(f"{where} must be finite, not {value!r:.60}.")
    return array
