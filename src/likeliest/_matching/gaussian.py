"""Gaussian populations with one covariance, whose log densities differ by linear functions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from likeliest._laws.coordinates import Gaussian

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
class Discriminants:
    """log f_i(x) - log f_0(x) = slopes[i] @ (x - origin) - offsets[i], for the populations after the first."""

    origin: np.ndarray | None
    """None where the data need not be centred, which takes a pass over them."""
    slopes: np.ndarray
    offsets: np.ndarray
    distances: np.ndarray

    def log_ratios(self, x: np.ndarray) -> np.ndarray:
        x = x.reshape(len(x), -1)
        with np.errstate(invalid="ignore", over="ignore"):
            ratios = self.slopes @ (x.astype(float, copy=False) if self.origin is None else x - self.origin).T
        return np.subtract(ratios, self.offsets[:, None], out=ratios)


def as_linear(laws: Sequence[Gaussian | None]) -> Discriminants | None:
    """The linear form, if the laws have one and it is accurate."""
    first, *others = laws
    if first is None or not all(law and first.shares_covariance(law) for law in others):
        return None
    shifts = np.array([first.whiten(law).loc for law in others if law])
    distances = np.linalg.norm(shifts, axis=1)
    if len(laws) > 2 and distances.max() > _FARTHEST:  # two far populations would differ by less than rounding
        return None
    root = first.root
    slopes = shifts / root if root.ndim == 1 else solve_triangular(root, shifts.T, lower=True, trans="T").T.copy()
    if (np.abs(slopes) @ np.abs(first.loc)).max() > _MOST_CANCELLED:
        return Discriminants(first.loc.copy(), slopes, distances**2 / 2, distances)
    return Discriminants(None, slopes, distances**2 / 2 + slopes @ first.loc, distances)
