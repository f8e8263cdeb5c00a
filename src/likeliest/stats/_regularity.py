"""The conditions under which Fisher information means what it should, each refused by name."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from likeliest._jax.compiling import compiled
from likeliest._jax.traced import Traced, trace
from likeliest._laws import safe
from likeliest._laws.evaluate import pad_rows
from likeliest._laws.protocol import Parameters, Rows
from likeliest.stats._parametric import Parametric

_POINTS_AT_ONCE, _ROWS = 8, 32
_LEAST_EIGENVALUE = 1e-12  # of the information scaled to a unit diagonal
_ROUNDING_OF_A_SCORE = 1e-14


class _View(NamedTuple):
    """The model at some values of its parameters, on a few of its own draws."""

    values: Parameters
    is_allowed: dict[str, Any]
    """Whether each parameter is in the support of its site."""
    is_defined: Any
    edges: Any
    """The ends of the support of every part of the observations' laws."""


class Neighbourhood:
    """Looks at a model near ``theta``."""

    def __init__(self, model: Parametric) -> None:
        self._model = model
        self._rows = {name: column[:_ROWS] for name, column in model.draw(np.random.default_rng(0)).items()}
        self._view = trace(self._of_row, model.theta, model.blank)

    def _of_row(self, theta: jax.Array, row: Rows) -> _View:
        model = self._model
        sites, names = model.sites(theta, row), [parameter.name for parameter in model.parameters]
        edges = [edge for site, _ in model.likelihood.density.observed for edge in _edges(sites[site]["fn"])]
        return _View(
            {name: sites[name]["value"] for name in names},
            {name: jnp.all(safe.true_support(sites[name]["fn"])(sites[name]["value"])) for name in names},
            ~jnp.isnan(model.likelihood(theta, {name: value[None] for name, value in row.items()})[0]),
            jnp.concatenate([jnp.zeros(1), *map(jnp.ravel, edges)]),
        )

    def _look(self, points: np.ndarray) -> _View:
        """Every array has the points on its first axis and the draws on its second."""
        chunks = np.split(points, range(_POINTS_AT_ONCE, len(points), _POINTS_AT_ONCE))
        views = (_look_at(self._view, pad_rows(chunk, _POINTS_AT_ONCE), self._rows) for chunk in chunks)
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(points)], *views)

    def why_outside(self, point: np.ndarray) -> str | None:
        """Why a point is not in the parameter space, if it is not."""
        view = self._look(point[None])
        for name, is_allowed in view.is_allowed.items():
            if not is_allowed.all():
                return f"{name!r} would be {view.values[name][0, 0]}, which its prior or constraint does not allow"
        return None if view.is_defined.all() else f"the density of {self._model.reading.name} is undefined there"

    def require_regular(self) -> None:
        """Require that ``theta`` is an interior point, and that the observations' support stays still about it."""
        model, theta = self._model, self._model.theta
        centre = self._look(theta[None])
        for parameter in model.parameters:
            if not np.allclose(centre.values[parameter.name][0, 0], parameter.value, rtol=1e-6, atol=1e-6):
                raise ValueError(
                    f"params[{parameter.name!r}] is outside the parameter space: a simplex must sum to 1, and a "
                    "matrix must be symmetric or triangular, as its site is."
                )
        if reason := self.why_outside(theta):
            raise ValueError(f"params is on the boundary of the parameter space, or outside it: {reason}.")

        nudges = np.diag(1e-12 * np.where(theta == 0, 1, theta))
        near = self._look(theta + np.concatenate([nudges, -nudges]))
        is_inside = np.all([near.is_defined, *near.is_allowed.values()], axis=(0, 2)).reshape(2, -1).all(0)
        if not is_inside.all():
            sites = [parameter.name for parameter in model.parameters for _ in parameter.labels]
            raise ValueError(
                f"The model is not regular at params: {sites[is_inside.argmin()]!r} is on the boundary of the "
                "parameter space, where Fisher information does not describe the likelihood. Use an interior point."
            )

        edges = self._look(theta + np.diag(1e-4 * (theta + np.copysign(1, theta)))).edges
        moves = ((edges < centre.edges) | (edges > centre.edges)).any((1, 2))
        if moves.any():
            raise ValueError(
                "The model is not regular: the support of the observations, or a jump in their density, depends on "
                f"{model.labels[moves.argmax()]!r}. Fisher information and local asymptotic normality do not apply to "
                "such a parameter. Fix it in the model to get the information about the others."
            )


@compiled
def _look_at(view: Traced, points: jax.Array, rows: Rows) -> _View:
    return jax.vmap(lambda theta: jax.vmap(lambda row: view(theta, row))(rows))(points)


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
    involved = spread * np.maximum(np.abs(model.theta), 1) < _ROUNDING_OF_A_SCORE
    if not involved.any():
        eigenvalues, directions = np.linalg.eigh(information / np.outer(spread, spread))
        involved = (np.abs(directions[:, eigenvalues < _LEAST_EIGENVALUE]) > 1e-3).any(1)
    if involved.any():
        labels = ", ".join(map(repr, np.array(model.labels)[involved][:10].tolist()))
        raise ValueError(
            f"The Fisher information is singular: some change in {labels} leaves the law of an observation the same, "
            "to first order. Fix or remove a redundant parameter (one that only a prior uses can be left out of "
            "params), and check that no covariates are collinear."
        )
