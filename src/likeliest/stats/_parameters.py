"""A model's parameters, as the user writes them, laid out as one vector of free coordinates."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to

from likeliest._data.rows import Shape
from likeliest._laws.protocol import Parameters


class _Form(NamedTuple):
    """Which entries of an array of a given shape vary freely, and how the others follow from them."""

    free: Callable[[Shape], np.ndarray]
    complete: Callable[[jax.Array], jax.Array]


def _lower(diagonal: int, shape: Shape) -> np.ndarray:
    return np.tri(shape[-1], k=diagonal, dtype=bool)


def _mirrored(matrix: jax.Array) -> jax.Array:
    return jnp.tril(matrix) + jnp.tril(matrix, -1).mT


def _with_unit_rows(root: jax.Array) -> jax.Array:
    below = jnp.tril(root, -1)
    return below + jnp.eye(root.shape[-1]) * jnp.sqrt(1 - jnp.square(below).sum(-1, keepdims=True))


_PLAIN = _Form(lambda shape: np.array(True), lambda value: value)
_FORMS = {
    type(constraints.simplex): _Form(
        lambda shape: np.arange(shape[-1]) < shape[-1] - 1, lambda w: w.at[..., -1].set(1 - w[..., :-1].sum(-1))
    ),
    type(constraints.lower_cholesky): _Form(functools.partial(_lower, 0), jnp.tril),
    type(constraints.positive_definite): _Form(functools.partial(_lower, 0), _mirrored),
    type(constraints.corr_matrix): _Form(functools.partial(_lower, -1), _mirrored),
    type(constraints.corr_cholesky): _Form(functools.partial(_lower, -1), _with_unit_rows),
}


@dataclass(frozen=True)
class Parameter:
    """One site's value, with a mask of its free entries."""

    name: str
    value: np.ndarray
    free: np.ndarray
    complete: Callable[[jax.Array], jax.Array]

    @property
    def labels(self) -> list[str]:
        if not self.value.ndim:
            return [self.name]
        return [f"{self.name}[{', '.join(map(str, index))}]" for index in np.argwhere(self.free)]

    def given(self, free: jax.Array) -> jax.Array:
        """The whole value, from its free entries."""
        flat = free if self.free.all() else jnp.ravel(self.value).at[np.flatnonzero(self.free)].set(free)
        return self.complete(flat.reshape(self.value.shape))


def read_numbers(value: Any, where: str) -> np.ndarray:
    """An array of finite floats."""
    try:
        array = np.asarray(value).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise TypeError(f"{where} must be a number or an array of numbers, not {value!r:.60}.") from None
    if not np.isfinite(array).all():
        raise ValueError(f"{where} must be finite, not {value!r:.60}.")
    return array


def read_parameter(name: str, given: Any, shape: Shape, support: constraints.Constraint) -> Parameter:
    """A site's value, checked against the site's shape and kind."""
    value = read_numbers(given, f"params[{name!r}]")
    if value.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ValueError(f"params[{name!r}] has shape {value.shape}, but the site has shape {shape}.")
    if support.is_discrete:
        raise ValueError(
            f"The parameter {name!r} is discrete, so the density has no derivative in it. "
            "Fix it with numpyro.handlers.substitute, and leave it out of params."
        )
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    form = _FORMS.get(type(support), _PLAIN)
    if form is _PLAIN and biject_to(support).inverse_shape(shape) != shape:
        raise ValueError(
            f"The entries of the parameter {name!r} are tied together by its constraint, {support}. "
            "Write the model in terms of the entries that vary freely."
        )
    value = value.reshape(shape)
    with jax.ensure_compile_time_eval():
        completed = form.complete(jnp.asarray(value))
    if not np.allclose(completed, value, rtol=1e-6, atol=1e-6):
        raise ValueError(
            f"params[{name!r}] is outside the parameter space: a simplex must sum to 1, and a matrix must be "
            "symmetric or triangular, as its site is."
        )
    return Parameter(name, value, np.broadcast_to(form.free(shape), shape), form.complete)


def unpack(parameters: list[Parameter], theta: jax.Array) -> Parameters:
    """Each site's value when the free coordinates are ``theta``."""
    _, unravel = ravel_pytree([parameter.value[parameter.free] for parameter in parameters])
    return {parameter.name: parameter.given(free) for parameter, free in zip(parameters, unravel(theta))}


def read_direction(parameters: list[Parameter], h: Any) -> np.ndarray:
    """A step in the free coordinates, from a vector or from a mapping by site or label, in which the rest are 0."""
    labels = [label for parameter in parameters for label in parameter.labels]
    if not hasattr(h, "items") or not all(isinstance(key, str) for key, _ in h.items()):
        vector = read_numbers(h, "h").ravel()
        if len(vector) != len(labels):
            raise ValueError(f"h must have one entry for each of {labels}, not {len(vector)}. A dict may name fewer.")
        return vector
    sites: Mapping[str, Parameter] = {parameter.name: parameter for parameter in parameters}
    steps = dict.fromkeys(labels, 0.0)
    for name, given in h.items():
        step = read_numbers(given, f"h[{name!r}]")
        if name not in sites and name not in steps:
            raise ValueError(f"h names {name!r}, which is not in params. Choose from {list(sites)}.")
        named = sites[name].labels if name in sites else [name]
        if step.size > len(named) and name in sites and step.shape == sites[name].value.shape:
            step = _free_part(sites[name], step)
        if step.size != len(named):
            raise ValueError(f"h[{name!r}] must have one entry for each of {named}, not {step.size}.")
        steps.update(zip(named, step.ravel()))
    return np.array(list(steps.values()))


def _free_part(parameter: Parameter, step: np.ndarray) -> np.ndarray:
    implied = jax.jvp(parameter.complete, (parameter.value,), (step * parameter.free,))[1]
    if not np.allclose(implied, step, rtol=0, atol=1e-6 * np.abs(step).max()):
        raise ValueError(
            f"h[{parameter.name!r}] leads outside the parameter space, as a step on a simplex does unless it sums "
            f"to 0. Give only the free entries, {parameter.labels}."
        )
    return step[parameter.free]
