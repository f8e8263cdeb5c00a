"""Gaussian populations with one covariance, whose log densities differ by linear functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtr

from likeliest._laws.coordinates import Gaussian
from likeliest._matching.rule import Rule

_SINGULAR = 1e-7  # the root of the least eigenvalue that rounding can tell from 0, in a correlation matrix
_MOST_CANCELLED = 1e2
_FARTHEST = 1e3


def check_covariance(law: Gaussian, name: str) -> None:
    """Refuse a Gaussian that has no density."""
    if not np.isfinite(law.loc).all():
        raise ValueError(f"{name} has a missing or infinite mean. Give it finite numbers.")
    is_regular = np.isfinite(law.root).all() and ((law.root if law.root.ndim == 1 else np.diag(law.root)) > 0).all()
    if is_regular and law.root.ndim == 2:
        is_regular = np.linalg.svdvals(law.root / np.abs(law.root).max(1, keepdims=True))[-1] > _SINGULAR
    if not is_regular:
        raise ValueError(
            f"{name} has a covariance that is singular or not positive definite, so it has no density. "
            "Leave out the coordinates that the others determine, or add a little to the diagonal."
        )


@dataclass(frozen=True, eq=False)
class Linear:
    """log f_i(x) - log f_0(x) = slopes[i] @ (x - origin) - distances[i]**2 / 2, for the populations after the first."""

    origin: np.ndarray
    slopes: np.ndarray
    distances: np.ndarray

    @cached_property
    def _offsets(self) -> tuple[bool, np.ndarray]:
        """Whether the data must be centred, which takes a pass over them, and what is subtracted afterwards."""
        is_far = (np.abs(self.slopes) @ np.abs(self.origin)).max() > _MOST_CANCELLED
        return is_far, (self.distances**2 / 2 + (0 if is_far else self.slopes @ self.origin))[:, None]

    def log_ratios(self, x: np.ndarray) -> np.ndarray:
        """The log densities of the later populations less that of the first, at each row of ``x``."""
        is_far, offsets = self._offsets
        x = x.reshape(len(x), -1)
        with np.errstate(invalid="ignore", over="ignore"):
            ratios = self.slopes @ (x - self.origin if is_far else x.astype(float, copy=False)).T
        return np.subtract(ratios, offsets, out=ratios)


def as_linear(laws: Sequence[Gaussian | None]) -> Linear | None:
    """The linear form, if the laws have one and it is accurate."""
    first, shifts = laws[0], []
    for law in laws[1:]:
        if first is None or law is None or not first.shares_covariance(law):
            return None
        shifts.append(first.whiten(law).loc)
    assert first is not None
    whitened = np.array(shifts)
    distances = np.linalg.norm(whitened, axis=1)
    if len(laws) > 2 and distances.max() > _FARTHEST:  # two far populations would differ by less than rounding
        return None
    if first.root.ndim == 1:
        return Linear(first.loc.copy(), whitened / first.root, distances)
    return Linear(first.loc.copy(), solve_triangular(first.root, whitened.T, lower=True, trans="T").T.copy(), distances)


@dataclass(frozen=True)
class GaussianPair:
    """Exact error rates: U is N(distance^2 / 2, distance^2) in the first population, and -U is in the second."""

    distance: float
    method, num_draws, tolerance = "exact", 0, 1e-11

    def confusions(self, rules: Sequence[Rule]) -> np.ndarray:
        found = np.zeros((len(rules), 2, 2, 2))
        for rule, versions in zip(rules, found):
            sides = np.array([[rule.threshold + 1, rule.threshold - 1, 0], [0, 0, 0]])
            above, below, at_zero = rule.choose(sides)
            if above == below or not self.distance:
                versions[..., at_zero] = 1
            else:
                margins = np.array([0.5, -0.5]) * self.distance - rule.threshold / self.distance
                versions[..., above], versions[..., below] = ndtr(margins), ndtr(-margins)
        return found
