"""The Gaussian that the pCN family moves about, and ways to fit it to a posterior."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

DENSE_UP_TO = 128
_RANK = 64
_STEP = 1e-6


class Gaussian(NamedTuple):
    """A Gaussian whose covariance root is a diagonal times a low-rank change of the identity.

    Its methods take NumPy or JAX arrays, with points along the last axis.
    """

    mean: Any
    scale: Any
    basis: Any
    """Orthonormal directions, as rows."""
    stretch: Any
    """The standard deviation along each, before ``scale``."""

    def _along_basis(self, vectors: Any, factors: Any) -> Any:
        return vectors + (vectors @ self.basis.T * (factors - 1)) @ self.basis

    def colour(self, white: Any) -> Any:
        """From standard normal coordinates to the target's."""
        return self.mean + self.scale * self._along_basis(white, self.stretch)

    def whiten(self, points: Any) -> Any:
        return self._along_basis((points - self.mean) / self.scale, 1 / self.stretch)

    def pull_back(self, gradients: Any) -> Any:
        """A gradient in the target's coordinates, as one in standard coordinates."""
        return self._along_basis(gradients * self.scale, self.stretch)

    @property
    def log_volume(self) -> Any:
        """The log of the density's normalising constant."""
        xp = self.scale.__array_namespace__()
        return xp.log(self.scale).sum() + xp.log(self.stretch).sum() + len(self.scale) * np.log(2 * np.pi) / 2

    def log_density(self, points: Any) -> Any:
        return -(self.whiten(points) ** 2).sum(-1) / 2 - self.log_volume


def rank_for(dimension: int) -> int:
    """The rank depends on the dimension alone, so that new data never change the compiled code."""
    return dimension if dimension <= DENSE_UP_TO else _RANK


def standard(dimension: int, rank: int | None = None) -> Gaussian:
    """N(0, I), which is the prior of whitened sites."""
    rank = rank_for(dimension) if rank is None else rank
    return Gaussian(np.zeros(dimension), np.ones(dimension), np.eye(rank, dimension), np.ones(rank))


def _from_subspace(
    mean: np.ndarray, scale: np.ndarray, subspace: np.ndarray, variances: np.ndarray, axes: np.ndarray
) -> Gaussian:
    """Keep the directions in which the covariance is furthest from the identity."""
    kept = np.argsort(-np.abs(np.log(variances)))[: rank_for(len(mean))]
    return Gaussian(mean, scale, axes[:, kept].T @ subspace, np.sqrt(variances[kept]))


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    return np.linalg.qr(rows.T)[0].T


def laplace(gradients: Callable[[np.ndarray], np.ndarray], mode: np.ndarray, rng: np.random.Generator) -> Gaussian:
    """The Gaussian with the posterior's curvature at a mode, from differences of gradients."""
    size = len(mode)

    def curvature(directions: np.ndarray) -> np.ndarray:
        behind, ahead = np.split(gradients(mode + _STEP * np.vstack([-directions, directions])), 2)
        change = (behind - ahead) / (2 * _STEP)
        return np.where(np.isfinite(change), change, directions)

    if size <= DENSE_UP_TO:
        subspace = np.eye(size)
        precision = curvature(subspace)
        diagonal = np.diag(precision)
        scale = np.where(diagonal > 1e-14, diagonal, 1) ** -0.5
        precision = precision * np.outer(scale, scale)
    else:  # the data inform few directions, and the curvature's action on random vectors lies in them
        probes = rng.standard_normal((_RANK + 8, size)) / np.sqrt(size)
        subspace, scale = _orthonormal(curvature(probes) - probes), np.ones(size)
        precision = curvature(subspace) @ subspace.T
    values, axes = np.linalg.eigh((precision + precision.T) / 2)
    return _from_subspace(mode, scale, subspace, 1 / np.where(np.abs(values) > 1e-10, np.abs(values), 1), axes)


def from_points(points: np.ndarray, fallback: Gaussian) -> Gaussian:
    """The points' mean and covariance. A high dimension has too few points for that, and keeps the fallback."""
    count, size = points.shape
    if size > DENSE_UP_TO or count < 10 * size or not (points.std(0) > 0).all():
        return fallback
    scale = points.std(0)
    values, axes = np.linalg.eigh(np.atleast_2d(np.cov((points / scale).T)))
    return fallback if values[0] < 1e-12 else _from_subspace(points.mean(0), scale, np.eye(size), values, axes)


def refine(current: Gaussian, points: np.ndarray, gradients: np.ndarray, rng: np.random.Generator) -> Gaussian:
    """Refit to posterior draws and the gradients there; this is exact for a Gaussian posterior however few they are."""
    usable = np.isfinite(gradients).all(1)
    points, gradients = points[usable], gradients[usable]
    if len(points) < 20 or not (points.std(0) > 0).all():
        return current
    scales = [(points.var(0) / np.maximum(gradients.var(0), 1e-200)) ** 0.25]
    if len(current.mean) <= DENSE_UP_TO:
        return _match(current, scales[0], points, gradients, rng)
    # In a high dimension each fitted number adds noise, so a new fit must prove itself on draws that it has not seen.
    held = len(points) // 4
    fits = [
        current,
        *(_match(current, scale, points[held:], gradients[held:], rng) for scale in (current.scale, *scales)),
    ]
    return min(fits, key=lambda fit: np.square(fit.whiten(points[:held]) + fit.pull_back(gradients[:held])).sum())


def _match(
    current: Gaussian, scale: np.ndarray, points: np.ndarray, gradients: np.ndarray, rng: np.random.Generator
) -> Gaussian:
    """The covariance C with C cov(gradient) C = cov(point), which minimises Fisher's divergence."""
    x, g = (points - points.mean(0)) / scale, (gradients - gradients.mean(0)) * scale
    if len(scale) <= DENSE_UP_TO:
        subspace = np.eye(len(scale))
    else:
        misfit = x + g
        sketch = rng.standard_normal((_RANK // 2, len(x))) @ misfit
        subspace = _orthonormal(np.vstack([current.basis, (sketch @ misfit.T) @ misfit]))
    # A few imaginary draws from the current fit keep both matrices positive.
    root = current.pull_back(subspace / scale)
    prior = root @ root.T
    x, g, weight = x @ subspace.T, g @ subspace.T, 1e-2
    of_points, of_gradients = x.T @ x + weight * prior, g.T @ g + weight * _power(prior, -1)
    half, inverse_half = _power(of_gradients, 0.5), _power(of_gradients, -0.5)
    values, axes = np.linalg.eigh(inverse_half @ _power(half @ of_points @ half, 0.5) @ inverse_half)
    fit = _from_subspace(points.mean(0), scale, subspace, np.maximum(values, 1e-14 * values[-1]), axes)
    return fit._replace(mean=fit.colour(fit.pull_back(gradients.mean(0))))


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, axes = np.linalg.eigh(matrix)
    return (axes * np.maximum(values, 1e-16 * values[-1]) ** exponent) @ axes.T
