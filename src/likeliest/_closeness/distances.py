"""What every criterion gives: estimates of distances, with what is needed to say how sure they are."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from likeliest._selection.moments import Moments
from likeliest._selection.uncertainty import Growth, Uncertainty, estimate_errors

_NUMBERS_AT_ONCE = 2**18


class Distances(NamedTuple):
    """One entry for each sample."""

    value: np.ndarray
    size: np.ndarray
    variance: np.ndarray
    """From sampling the data."""
    skewness: np.ndarray
    """Of one observation's influence on the value."""
    monte_carlo_variance: np.ndarray
    rise: np.ndarray
    """How fast the variance would grow with the true distance."""
    fall: np.ndarray
    """How fast it would shrink if that distance were less."""
    pivot: np.ndarray
    """A statistic whose law under the hypothesis hardly depends on the size."""
    pivot_noise: np.ndarray
    """Its Monte Carlo standard error under the hypothesis."""

    @property
    def moments(self) -> Moments:
        """Those of independent values whose mean is the score, and has its variance."""
        n = self.size
        each = np.minimum(self.variance * n, 1e150)
        return Moments(n, -self.value, each * (n - 1), -self.skewness * each**1.5 * (n - 1))

    @property
    def growth(self) -> Growth:
        return Growth(self.rise, self.fall)

    def errors(self) -> Uncertainty:
        return estimate_errors(-self.value, self.moments, np.sqrt(self.monte_carlo_variance), self.growth)


class Criterion(Protocol):
    """A distance from one hypothesis."""

    needs_support: bool
    """Whether a sample that leaves the hypothesis's support is at an infinite distance."""
    rate: float
    """The power of the size with which the pivot grows for a sample from another law."""

    def __call__(self, samples: Sequence[np.ndarray], entropy: tuple[int, ...]) -> Distances:
        """Of samples of shape (size, dimension). Their order and number do not affect the random choices made."""


def by_size(samples: Sequence[np.ndarray], measure: Callable[[np.ndarray], Distances]) -> Distances:
    """Run ``measure`` on stacks of samples of one size, in bounded memory."""
    groups = defaultdict(list)
    for index, sample in enumerate(samples):
        groups[sample.shape].append(index)
    order, parts = [], []
    for (size, dimension), members in groups.items():
        step = max(_NUMBERS_AT_ONCE // (size * dimension), 1)
        for start in range(0, len(members), step):
            chosen = members[start : start + step]
            found = measure(np.stack([samples[index] for index in chosen]) if step > 1 else samples[chosen[0]][None])
            parts.append([np.broadcast_to(field, len(chosen)) for field in found])
            order += chosen
    return Distances(*(np.concatenate(field)[np.argsort(order)] for field in zip(*parts)))


def spread_of(influence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance of the mean of each row, and the skewness of its entries."""
    n = influence.shape[1]
    centred = (influence - influence.mean(1, keepdims=True)).clip(-1e70, 1e70)
    squares = centred * centred
    second = squares.mean(1)
    return second / max(n - 1, 1), (squares * centred).mean(1) / np.maximum(second, 1e-150) ** 1.5


def from_pairs(
    row_means: np.ndarray, mean_square: np.ndarray | float, diagonal: np.ndarray | float, partners: float
) -> Distances:
    """A mean over pairs of a positive definite kernel, whose expectation under the hypothesis is 0.

    ``row_means`` has each observation's mean with its ``partners``. ``mean_square`` is the variance of the kernel
    that single observations do not explain, and ``diagonal`` is its mean for an observation with itself.
    """
    n, value = row_means.shape[1], row_means.mean(1)
    first_order, skewness = spread_of(2 * row_means)
    degenerate, complete = 2 * mean_square / (n * max(partners, 1)), 2 * mean_square / (n * max(n - 1, 1))
    # The spread of the row means holds the degenerate part twice (Efron and Stein, 1981).
    total = np.maximum(first_order - degenerate, degenerate)
    fall = first_order / np.maximum(np.maximum(value, 0) + diagonal / max(partners, 1), 1e-300)
    # The variance grows by 4 / n times an eigenvalue of the kernel; the largest lies between these two.
    eigenvalue = np.sqrt(np.sqrt(mean_square) * mean_square / np.maximum(diagonal, 1e-300))
    rise, unit = np.maximum(fall, 4 * eigenvalue / n), np.sqrt(n * max(n - 1, 1))
    incomplete = np.maximum(degenerate - complete, 0) + 0 * value
    return Distances(
        value,
        np.array(n),
        total - incomplete,
        skewness,
        incomplete,
        rise,
        fall,
        value * unit,
        np.sqrt(incomplete) * unit,
    )
