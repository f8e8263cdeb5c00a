"""Splitting a pair of multivariate laws into independent scalar pairs, where that can be done."""

import functools
import inspect
from collections import Counter
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist
from scipy.linalg import solve_triangular

from likeliest._laws.safe import is_from_numpyro
from likeliest._laws.supports import unwrap


class Gaussian(NamedTuple):
    """A mean vector and a Cholesky factor, which is a vector if the coordinates are independent."""

    loc: np.ndarray
    root: np.ndarray

    @property
    def log_peak(self) -> float:
        """The log density at the mean."""
        diagonal = self.root if self.root.ndim == 1 else np.diag(self.root)
        return float(-np.log(np.sqrt(2 * np.pi) * diagonal).sum())

    def shares_covariance(self, other: "Gaussian") -> bool:
        """Whether the two covariances are equal but for rounding."""
        if np.array_equal(self.root, other.root):
            return True
        root = self.whiten(other).root
        return bool(np.abs(root - (1 if root.ndim == 1 else np.eye(len(root)))).max() <= 1e-12)

    def whiten(self, other: "Gaussian") -> "Gaussian":
        """``other`` in coordinates in which this law is standard."""
        if self.root.ndim == other.root.ndim == 1:
            return Gaussian((other.loc - self.loc) / self.root, other.root / self.root)
        own, root = (np.diag(law.root) if law.root.ndim == 1 else law.root for law in (self, other))
        return Gaussian(
            solve_triangular(own, other.loc - self.loc, lower=True), solve_triangular(own, root, lower=True)
        )


class Coordinate(NamedTuple):
    """The score gains ``shift + hypothesis.log_prob(X)`` from each of ``copies`` independent X."""

    hypothesis: dist.Distribution
    candidate: dist.Distribution
    shift: float
    copies: int


_core = functools.partial(unwrap, masks=False)


def as_gaussian(distribution: dist.Distribution | None) -> Gaussian | None:
    """The distribution's parameters, if it is Gaussian."""
    core = _core(distribution)
    if distribution is None:
        return None
    if type(core).log_prob is dist.Normal.log_prob:
        loc, scale = (
            np.broadcast_to(np.asarray(p, float), distribution.shape()).ravel() for p in (core.loc, core.scale)
        )
        return Gaussian(loc, scale)
    if type(core) in (dist.MultivariateNormal, dist.LowRankMultivariateNormal):
        root = np.asarray(core.scale_tril, float)
        if root.shape[-1] == np.prod(distribution.shape()):
            return Gaussian(
                np.broadcast_to(np.asarray(core.loc, float).ravel(), root.shape[-1:]), root.reshape(root.shape[-2:])
            )
    return None


def split(hypothesis: dist.Distribution | None, candidate: dist.Distribution | None) -> list[Coordinate] | None:
    """Independent scalar pairs whose scores add up to the whole score."""
    if hypothesis is None or candidate is None:
        return None
    target, source = as_gaussian(hypothesis), as_gaussian(candidate)
    if target and source:
        loc, scale = target.whiten(source)
        if scale.ndim == 2:
            rotation, scale, _ = np.linalg.svd(scale)
            loc = rotation.T @ loc
        # Among coordinates of one scale, a rotation shares the distance from the origin equally.
        _, group, copies = np.unique(np.log(scale).round(12), return_inverse=True, return_counts=True)
        locs, scales = np.sqrt(np.bincount(group, loc**2) / copies), np.bincount(group, scale) / copies
        shift = target.log_peak / len(loc) + np.log(2 * np.pi) / 2
        return [Coordinate(dist.Normal(), dist.Normal(m, s), shift, int(k)) for m, s, k in zip(locs, scales, copies)]
    first, second = _scalars(hypothesis), _scalars(candidate)
    if not (first and second):
        return None
    pairs = Counter(zip(first, second))
    return [Coordinate(_build(hypothesis, h), _build(candidate, c), 0.0, k) for (h, c), k in pairs.items()]


def _scalars(distribution: dist.Distribution) -> list[tuple[float, ...]] | None:
    """The parameters of each coordinate, for a batch of a NumPyro family that takes nothing but numbers."""
    core = _core(distribution)
    if core.event_shape or not is_from_numpyro(type(core)):
        return None
    arguments = set(inspect.signature(type(core)).parameters) - {"validate_args", "is_sparse"}
    values = [getattr(core, name, None) for name in core.arg_constraints]
    if arguments != set(core.arg_constraints) or any(v is None or np.ndim(v) > len(core.batch_shape) for v in values):
        return None
    return list(zip(*(np.broadcast_to(np.asarray(v, float), distribution.shape()).ravel().tolist() for v in values)))


def _build(distribution: dist.Distribution, values: tuple[float, ...]) -> dist.Distribution:
    core = _core(distribution)
    return type(core)(**dict(zip(core.arg_constraints, values)))
