"""The Gaussian that the pCN family moves about, and ways to fit it to a posterior."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

DENSE_UP_TO = 128
_RANK = 64
_STEP, _MOST_PASSES = 1e-6, 8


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


def _from_root(mean: np.ndarray, root: np.ndarray) -> Gaussian:
    """The covariance is ``root.T @ root``. It is never formed, since that would round a thin ridge away."""
    scale = np.linalg.norm(root, axis=0)
    return _from_subspace(mean, scale, np.eye(len(mean)), root / scale)


def _from_subspace(mean: np.ndarray, scale: np.ndarray, subspace: np.ndarray, root: np.ndarray) -> Gaussian:
    """Keep the directions in which the covariance is furthest from the identity."""
    _, stretch, basis = np.linalg.svd(root)
    stretch = np.maximum(stretch, 1e-14 * stretch[0])
    kept = np.argsort(-np.abs(np.log(stretch)))[: rank_for(len(mean))]
    return Gaussian(mean, scale, basis[kept] @ subspace, stretch[kept])


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    return np.linalg.qr(rows.T)[0].T


def laplace(gradients: Callable[[np.ndarray], np.ndarray], mode: np.ndarray, rng: np.random.Generator) -> Gaussian:
    """The Gaussian with the posterior's curvature at a mode, from differences of gradients.

    Where scales differ too much for one pass to resolve, the next looks along the axes that the last one found.
    """
    size = len(mode)

    def curvature(directions: np.ndarray, step: float, otherwise: Any) -> np.ndarray:
        behind, ahead = np.split(gradients(mode + step * np.vstack([-directions, directions])), 2)
        change = (behind - ahead) / (2 * step)
        return np.where(np.isfinite(change), change, otherwise)

    if size <= DENSE_UP_TO:
        subspace = np.eye(size)
    else:  # the data inform few directions, and the curvature's action on random vectors lies in them
        probes = rng.standard_normal((_RANK + 8, size)) / np.sqrt(size)
        subspace = _orthonormal(curvature(probes, _STEP, probes) - probes)
    root = best = subspace
    for attempt in range(_MOST_PASSES):
        step = 1e-2 if attempt else _STEP
        precision = curvature(root, step, np.nan if attempt else root) @ root.T
        if not np.isfinite(precision).all():
            break
        precision += np.diag(np.abs(np.diag(precision)) < 1e-30)  # an axis with no curvature is left as it was
        scale = np.abs(np.diag(precision)) ** -0.5
        values, axes = np.linalg.eigh((precision + precision.T) / 2 * np.outer(scale, scale))
        values = np.maximum(np.abs(values), 1e-8)
        root = (axes.T * scale) @ root / np.sqrt(values)[:, None]
        is_settled = values.min() > 0.5 and np.abs(np.log(scale)).max() < 0.2
        if is_settled or not attempt:  # the first pass stands unless a later one confirms itself
            best = root
        if is_settled or (not attempt and values.min() > 1e-6 and scale.min() > 10 * step):
            break
    if size <= DENSE_UP_TO:
        return _from_root(mode, best)
    return _from_subspace(mode, np.ones(size), subspace, best @ subspace.T)


def from_points(points: np.ndarray, fallback: Gaussian) -> Gaussian:
    """The points' mean and covariance. A high dimension has too few points for that, and keeps the fallback."""
    count, size = points.shape
    if size > DENSE_UP_TO or count < 10 * size or not (np.ptp(points, axis=0) > 0).all():
        return fallback
    fit = _from_root(points.mean(0), np.linalg.qr(points - points.mean(0), mode="r") / np.sqrt(count - 1))
    return fit if fit.stretch.min() > 1e-6 * min(fallback.stretch.min(), 1) else fallback


def refine(current: Gaussian, points: np.ndarray, gradients: np.ndarray, rng: np.random.Generator) -> Gaussian:
    """Refit to posterior draws and the gradients there; this is exact for a Gaussian posterior however few they are."""
    usable = np.isfinite(gradients).all(1)
    points, gradients = points[usable], gradients[usable]
    if len(points) < 20 or not (points.std(0) > 0).all():
        return current
    if len(current.mean) <= DENSE_UP_TO:
        root = _match(current.whiten(points), current.pull_back(gradients), np.eye(len(current.mean)))
        return _centred(_from_root(points.mean(0), current._replace(mean=0).colour(root)), gradients)
    if current.stretch.min() < 1e-6:  # a fit in a subspace forms covariances, which would round the ridge away
        return current
    # In a high dimension each fitted number adds noise, so a new fit must prove itself on draws that it has not seen.
    held, scales = len(points) // 4, [current.scale, (points.var(0) / np.maximum(gradients.var(0), 1e-200)) ** 0.25]
    fits = [current, *(_match_in_subspace(current, scale, points[held:], gradients[held:], rng) for scale in scales)]
    return min(fits, key=lambda fit: np.square(fit.whiten(points[:held]) + fit.pull_back(gradients[:held])).sum())


def _match_in_subspace(
    current: Gaussian, scale: np.ndarray, points: np.ndarray, gradients: np.ndarray, rng: np.random.Generator
) -> Gaussian:
    x, g = (points - points.mean(0)) / scale, (gradients - gradients.mean(0)) * scale
    misfit = x + g
    sketch = rng.standard_normal((_RANK // 2, len(x))) @ misfit
    subspace = _orthonormal(np.vstack([current.basis, (sketch @ misfit.T) @ misfit]))
    old = current.pull_back(subspace / scale)
    root = _match(x @ subspace.T, g @ subspace.T, old @ old.T)
    return _centred(_from_subspace(points.mean(0), scale, subspace, root), gradients)


def _match(points: np.ndarray, gradients: np.ndarray, old: np.ndarray) -> np.ndarray:
    """The root of the covariance C with C cov(gradient) C = cov(point), which minimises Fisher's divergence."""
    x, g = points - points.mean(0), gradients - gradients.mean(0)
    # A hundredth of an imaginary draw from the old fit keeps both matrices positive.
    of_points, of_gradients = x.T @ x + old / 100, g.T @ g + _power(old, -1) / 100
    half, inverse_half = _power(of_gradients, 0.5), _power(of_gradients, -0.5)
    return _power(inverse_half @ _power(half @ of_points @ half, 0.5) @ inverse_half, 0.5)


def _centred(fit: Gaussian, gradients: np.ndarray) -> Gaussian:
    return fit._replace(mean=fit.colour(fit.pull_back(gradients.mean(0))))


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, axes = np.linalg.eigh(matrix)
    return (axes * np.maximum(values, 1e-16 * values[-1]) ** exponent) @ axes.T
