"""The law of one observation's score, as weighted points."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln, i0e

from likeliest._numerics.ties import rounding

LEAST_LOG_WEIGHT = -690.0
"""Points less probable than this, about 1e-300, are left out."""

_FEW_VALUES = 64
_MOST_LATTICE_STEPS = 2**22


@dataclass(frozen=True)
class Atoms:
    """Distinct finite scores in rising order, with their probabilities.

    ``weights`` has a row for each version of the law: the best estimate, a cruder one, and for a
    simulated law one for each batch of draws that is left out in turn. Every later step is done on all
    the rows, and the spread of the answers is their error.
    """

    values: np.ndarray
    weights: np.ndarray
    impossible: float
    """The probability of a score of -inf."""
    is_discrete: bool
    finite_moments: int = 2
    """How many of the mean and variance exist."""
    missing: float = 0.0
    """The probability that was not found, and whose scores are therefore unknown."""

    @cached_property
    def means(self) -> np.ndarray:
        """The mean of the finite scores, in each version."""
        return self.weights @ self.values / self.weights.sum(1) if len(self.values) else np.zeros(len(self.weights))

    @cached_property
    def variance(self) -> float:
        if self.finite_moments < 2 or self.impossible:
            return np.inf
        return float(np.square(np.sqrt(self.weights[0]) * (self.values - self.means[0])).sum())

    @property
    def jump(self) -> float:
        """The size of the deviations that make up the variance, which is far above its root if they are rare."""
        if not 0 < self.variance < np.inf:
            return self.variance
        offsets = (self.values - self.means[0]).clip(-1e60, 1e60)
        return float(np.sqrt(self.weights[0] @ offsets**4 / self.variance))

    @cached_property
    def spacing(self) -> float:
        """The step of a lattice that holds every value, or 0 if there is none."""
        if not self.is_discrete or len(self.values) < 2:
            return 0.0
        offsets = self.values - self.values[0]
        step = np.diff(offsets).min()
        while offsets[-1] < _MOST_LATTICE_STEPS * step:
            # Each pass sharpens the step on more of the values, since its own rounding error adds up.
            for reach in (2**6, 2**14, _MOST_LATTICE_STEPS):
                farthest = offsets[np.searchsorted(offsets, reach * step) - 1]
                step = farthest / np.round(farthest / step) if farthest else step
                misses = np.abs(offsets - step * np.round(offsets / step))
                misses = misses[(misses > rounding(self.values)) & (offsets < reach * step)]
                if len(misses):
                    break
            else:
                return float(step)
            if misses.max() < step / 64:
                break
            step = misses[misses >= step / 64].min()
        return 0.0


def collect(scores: np.ndarray, weights: np.ndarray, is_discrete: bool) -> Atoms:
    """Sort weighted scores and merge the equal ones."""
    if np.isnan(scores[weights[0] > 1e-12]).any():
        raise ValueError("The hypothesis's density is undefined (NaN) at values that a candidate takes. Check both.")
    weights = weights / weights.sum(1, keepdims=True)
    present = weights[0] > np.exp(LEAST_LOG_WEIGHT)
    if weights[0, present & (scores == np.inf)].sum() > 1e-6:
        raise ValueError(
            "The hypothesis's density is infinite at a value that a candidate takes with positive probability, "
            "so the paper's condition (5) fails. Use a hypothesis whose density is bounded there."
        )
    impossible = float(weights[0, present & (scores == -np.inf)].sum())
    kept = np.flatnonzero(present & np.isfinite(scores))
    kept = kept[np.argsort(scores[kept], kind="stable")]
    values, weights = scores[kept], weights[:, kept]
    if not len(values):
        return Atoms(values, weights, 1.0, True)
    starts = np.flatnonzero(np.diff(values, prepend=-np.inf) > rounding(values) / 8)
    is_discrete = is_discrete or len(starts) <= _FEW_VALUES
    if not is_discrete:  # near a pole of the density, values that close hold real mass over a real range
        starts = np.flatnonzero(np.diff(values, prepend=-np.inf) > 0)
    return Atoms(values[starts], np.add.reduceat(weights, starts, axis=1), impossible, is_discrete)


def collision_chance(chances: np.ndarray, count: float) -> float:
    """About how likely two samples of ``count`` draws are to hold the same values."""
    poisson = np.log(i0e(2 * count * chances)).sum() - np.log(i0e(2 * count))  # good if values repeat
    distinct = gammaln(count + 1) + count * np.log(chances @ chances)  # an upper bound, tight if they do not
    return float(np.exp(min(poisson, distinct)))


@dataclass(frozen=True)
class ScoreLaw:
    """The score as a sum of independent parts, each of which may occur several times."""

    parts: Sequence[tuple[Atoms, int]]
    draws: int = 0
    """How many simulated observations it rests on, if any."""

    @cached_property
    def means(self) -> np.ndarray:
        """The paper's H, in each version."""
        is_infinite = any(atoms.impossible or not atoms.finite_moments for atoms, _ in self.parts)
        return sum((count * atoms.means for atoms, count in self.parts), np.zeros(1) - (np.inf if is_infinite else 0))

    @property
    def variance(self) -> float:
        """The paper's G - H^2."""
        return sum(count * atoms.variance for atoms, count in self.parts)

    @property
    def missing(self) -> float:
        """The probability that quadrature did not find."""
        return sum(count * atoms.missing for atoms, count in self.parts)

    @property
    def is_discrete(self) -> bool:
        return all(atoms.is_discrete for atoms, _ in self.parts)

    @cached_property
    def spacing(self) -> float:
        """The step of a lattice that holds every score, or 0."""
        steps = [atoms.spacing for atoms, _ in self.parts if len(atoms.values) > 1]
        return steps[0] if steps and np.allclose(steps, steps[0], rtol=1e-12, atol=0) else 0.0


def jackknife_error(versions: np.ndarray) -> np.ndarray:
    """The Monte Carlo standard error of a quantity, from its value in each version (the last axis)."""
    left_out = versions[..., 2:]
    return np.sqrt((left_out.shape[-1] - 1) * left_out.var(-1)) if left_out.shape[-1] else np.zeros(versions.shape[:-1])
