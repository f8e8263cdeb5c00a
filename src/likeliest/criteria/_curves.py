"""The distribution function of each coordinate in each sample, small enough to be kept in a result."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.integrate import cumulative_trapezoid

from likeliest.criteria._space import Space

_STEPS = 512


class Curves(NamedTuple):
    """Distribution functions, each as rising values of shape (coordinates, steps) and the height at each step."""

    names: list[str]
    samples: list[tuple[np.ndarray, np.ndarray]]
    hypothesis: tuple[np.ndarray, np.ndarray] | None

    def most_telling(self) -> int:
        """The coordinate in which the samples' quantiles differ most, against the spread within them."""
        curves = [*self.samples, *([self.hypothesis] if self.hypothesis else [])]
        quantiles = np.array([x[:, heights.searchsorted([0.1, 0.3, 0.5, 0.7, 0.9])] for x, heights in curves])
        return int((quantiles.std(0).mean(1) / (np.ptp(quantiles, axis=2).mean(0) + 1e-300)).argmax())


def _steps(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ranks = np.unique(np.linspace(0, len(points) - 1, _STEPS).round().astype(int))
    return np.array([np.sort(column)[ranks] for column in points.T]), (ranks + 1) / len(points)


def find_curves(space: Space, samples: Sequence[np.ndarray], names: list[str]) -> Curves:
    """The hypothesis's comes from its draws, or from its density if it has none and is scalar."""
    hypothesis = None if space.why_no_draws else _steps(space.typical)
    if hypothesis is None and space.dimension == 1 and not space.is_discrete.any():
        (centre,), (scale,) = space.standard
        grid = centre + scale * np.sinh(np.linspace(-7, 7, 4096))
        log_density = np.nan_to_num(space.log_density(grid[:, None]), nan=-np.inf, posinf=-np.inf)
        mass = cumulative_trapezoid(np.exp(log_density - log_density.max()), grid, initial=0)
        hypothesis = grid[None], mass / mass[-1]
    return Curves(names, [_steps(sample) for sample in samples], hypothesis)
