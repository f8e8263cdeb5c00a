"""The conditions under which Fisher information means what it should, each refused by name."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from likeliest._data.rows import Columns, take
from likeliest._jax.compiling import compiled
from likeliest._jax.traced import Traced, trace
from likeliest._laws import safe
from likeliest.stats._parametric import Parametric

_ROWS = 32
_LEAST_EIGENVALUE = 1e-12  # of the information scaled to a unit diagonal
_ROUNDING_OF_A_SCORE = 1e-14
_LEAST_SPREAD = 1e-153  # its square still has all of its digits


def require_regular(model: Parametric, alternative: np.ndarray) -> None:
    """Require that ``alternative`` is a valid point, and ``theta`` an interior one that does not move the support."""
    theta, rows = model.theta, take(model.law.some_rows(1), slice(_ROWS))
    nudges, steps = np.diag(1e-12 * np.where(theta == 0, 1, theta)), np.diag(1e-4 * (theta + np.copysign(1, theta)))
    points = np.vstack([theta, alternative, theta + nudges, theta - nudges, theta + steps])
    is_valid, moves = jax.device_get(_look_at(trace(functools.partial(_view, model), theta, model.blank), points, rows))

    if reason := _why_outside(model, theta, is_valid[0]):
        raise ValueError(f"params is on the boundary of the parameter space, or outside it: {reason}.")
    is_inside = is_valid[2 : -len(theta)].all(1).reshape(2, -1).all(0)
    if not is_inside.all():
        site = model.coordinates.sites[is_inside.argmin()]
        raise ValueError(
            f"The model is not regular at params: {site!r} is on the boundary of the "
            "parameter space, where Fisher information does not describe the likelihood. Use an interior point."
        )
    if moves[-len(theta) :].any():
        raise ValueError(
            "The model is not regular: the support of the observations, or a jump in their density, depends on "
            f"{model.labels[moves[-len(theta) :].argmax()]!r}. Fisher information and local asymptotic normality do "
            "not apply to such a parameter. Fix it in the model to get the information about the others."
        )
    if reason := _why_outside(model, alternative, is_valid[1]):
        raise ValueError(f"params + h / sqrt(n) is outside the parameter space: {reason}. Shrink h or raise n.")


def _view(model: Parametric, theta: jax.Array, row: Columns) -> tuple[jax.Array, jax.Array]:
    """Whether each parameter is in its site's support and the density is defined; and the observations' edges."""
    sites = model.sites(theta, row)
    is_allowed = [jnp.all(safe.true_support(sites[name]["fn"])(sites[name]["value"])) for name in model.names]
    is_defined = ~jnp.isnan(model.log_density(theta, take(row, None))[0])
    edges = [edge for site, _ in model.family.density.observed for edge in _edges(sites[site]["fn"])]
    return jnp.stack([*is_allowed, is_defined]), jnp.concatenate([jnp.zeros(1), *map(jnp.ravel, edges)])


@compiled
def _look_at(view: Traced, points: jax.Array, rows: Columns) -> tuple[jax.Array, jax.Array]:
    """At each point, what is valid for all the rows, and whether an edge has moved since the first point."""

    def at(theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        is_valid, edges = jax.vmap(lambda row: view(theta, row))(rows)
        return is_valid.all(0), edges

    is_valid, edges = jax.lax.map(at, points)
    return is_valid, ((edges < edges[0]) | (edges > edges[0])).any((1, 2))


def _why_outside(model: Parametric, point: np.ndarray, is_valid: np.ndarray) -> str | None:
    for name, is_allowed in zip(model.names, is_valid):
        if not is_allowed:
            return f"{name!r} would be {model.values(point)[name]}, which its prior or constraint does not allow"
    return None if is_valid[-1] else f"the density of {model.family.reading.name} is undefined there"


def _edges(distribution: dist.Distribution) -> list[Any]:
    """NumPyro declares the whole line for a shifted law or a mixture, so the parts are asked."""
    members = (value if type(value) in (list, tuple) else [value] for value in vars(distribution).values())
    parts = [part for group in members for part in group if isinstance(part, dist.Distribution)]
    edges = [jnp.asarray(edge, float) for part in parts for edge in _edges(part)]
    if isinstance(distribution, dist.TransformedDistribution):
        for step in distribution.transforms:
            edges = [step(edge) for edge in edges] if step.domain.event_dim == 0 else []
        return edges
    return [*edges, *safe.bounds(distribution.support)]


def require_nonsingular(model: Parametric, information: np.ndarray) -> None:
    """Require that every direction in the parameter space changes the law, whatever the parameters' units."""
    spread = np.sqrt(np.diag(information).clip(0))
    involved = spread < np.maximum(_ROUNDING_OF_A_SCORE / np.maximum(np.abs(model.theta), 1), _LEAST_SPREAD)
    if not involved.any():
        eigenvalues, directions = np.linalg.eigh(information / np.outer(spread, spread))
        involved = (np.abs(directions[:, eigenvalues < _LEAST_EIGENVALUE]) > 1e-3).any(1)
    if involved.any():
        labels = ", ".join(map(repr, np.array(model.labels)[involved][:10].tolist()))
        raise ValueError(
            f"The Fisher information is singular: some change in {labels} leaves the law of an observation the same, "
            "to first order. Fix or remove a redundant parameter (one that only a prior uses can be left out of "
            "params), check that no covariates are collinear, and rescale a parameter whose units are extreme."
        )
