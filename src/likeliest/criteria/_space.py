"""The hypothesis as a law of plain vectors, which is all that a distance needs of it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from likeliest._data.rows import Columns, join
from likeliest._hypothesis.pool import predictive_law
from likeliest._laws.coordinates import as_gaussian
from likeliest._laws.evaluate import as_points, as_rows, row_width, rows_within, score_rows
from likeliest._laws.law import Law
from likeliest._numerics.discreteness import are_discrete, are_whole

_LARGEST = np.finfo(float).max / 4
_ONE_SIGMA = (0.15865525393145707, 0.8413447460685429)


class Space:
    """A hypothesis with priors stands for its predictive law, which is made accurate near the rows ``seen``."""

    def __init__(self, hypothesis: Law, seen: Sequence[Columns]) -> None:
        if hypothesis.covariates:  # with a latent that cannot be summed out, it has no residuals either
            hypothesis.require_density()
        self.hypothesis, self.columns = hypothesis, dict(hypothesis.columns)
        self.dimension = row_width(self.columns)
        self.why_no_draws = hypothesis.why_no_draws
        points = as_points(join(seen), self.columns) if seen else np.empty((0, self.dimension))
        self.seen = points[np.isfinite(points).all(1)]
        """Some rows from every sample."""

    def rows(self, points: np.ndarray) -> Columns:
        return as_rows(points, self.columns.items())

    @cached_property
    def law(self) -> Law:
        """The law of one observation, with its density."""
        places = [self.seen] if self.why_no_draws or not self.hypothesis.parameters else [self.seen, self.typical]
        seen = [self.rows(points) for points in places if len(points)]
        return predictive_law(self.hypothesis.require_density(), seen, np.random.default_rng(0))

    def log_density(self, points: np.ndarray) -> np.ndarray:
        flat = points.reshape(-1, self.dimension)
        return score_rows(self.law.log_density, self.rows(flat)).reshape(points.shape[:-1])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent observations."""
        points = as_points(self.hypothesis.draw(1, count, rng).columns, self.columns)
        if np.isnan(points).any():
            raise ValueError("The hypothesis gives draws that are NaN. Check its parameters.")
        return points.clip(-_LARGEST, _LARGEST)

    @cached_property
    def typical(self) -> np.ndarray:
        """Draws that no seed affects, so that what is built on them depends on the hypothesis alone.

        The samples stand in for a hypothesis that cannot be drawn from.
        """
        count = min(2**15, max(rows_within(2**19, self.dimension), 1024))
        return self.seen if self.why_no_draws else self.draw(count, np.random.default_rng(0))

    @cached_property
    def is_discrete(self) -> np.ndarray:
        """For each coordinate, whether its values are separate points."""
        if not self.why_no_draws:
            return are_discrete(self.typical)
        # Whole numbers in the samples may be rounded measurements.
        return are_whole(self.seen) & np.isneginf(self.log_density(self.seen[:1] + np.eye(self.dimension) / 2))

    @cached_property
    def standard(self) -> tuple[np.ndarray, np.ndarray]:
        """Each coordinate's median and half the width of its central 68%, which for a Gaussian is its deviation."""
        if gaussian := as_gaussian(self.hypothesis.distribution):
            return gaussian.loc, gaussian.root if gaussian.root.ndim == 1 else np.hypot.reduce(gaussian.root, axis=1)
        low, centre, high = np.quantile(self.typical, [_ONE_SIGMA[0], 0.5, _ONE_SIGMA[1]], axis=0)
        # Where most of the mass is on one value, the quantiles say little about the spread.
        is_lumpy = self.is_discrete | (low == centre) | (high == centre)
        unit = np.abs(self.typical).max(0).clip(1e-300)  # squares of the values themselves could overflow
        scale = np.where(is_lumpy, unit * (self.typical / unit).std(0), (high - low) / 2)
        return centre, np.where(scale > 0, scale, np.where(centre == 0, 1.0, np.abs(centre)))

    def standardise(self, points: np.ndarray) -> np.ndarray:
        centre, scale = self.standard
        with np.errstate(over="ignore"):
            return ((points - centre) / scale).clip(-1e60, 1e60)
