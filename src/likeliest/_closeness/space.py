"""The hypothesis as a law of plain vectors, which is all that a distance needs of it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from likeliest._hypothesis.belief import Uncertain
from likeliest._hypothesis.candidates import predictive_law
from likeliest._hypothesis.simulate import draw_given, draw_independent, draw_many_parameters, sampler_of
from likeliest._laws.coordinates import as_gaussian
from likeliest._laws.evaluate import as_points, as_rows, row_width, rows_within, score_rows
from likeliest._laws.protocol import CannotSimulate, Law, Rows

_ONE_SIGMA = (0.15865525393145707, 0.8413447460685429)


class Space:
    """A hypothesis with priors stands for its predictive law, which is made accurate where ``samples`` lie."""

    def __init__(self, hypothesis: Law | Uncertain, samples: Sequence[np.ndarray]) -> None:
        if hypothesis.covariates:
            raise ValueError(
                f"The model conditions on {', '.join(map(repr, hypothesis.covariates))}, so it does not say how whole "
                "rows are distributed, which is what closest compares. Give the covariates a distribution in the "
                "model, compare residuals, or use assign."
            )
        self.hypothesis, self.columns = hypothesis, dict(hypothesis.columns)
        self.dimension = row_width(self.columns)
        self.seen = np.vstack([x[:: -(-len(x) * len(samples) // 2**14)] for x in samples])
        """Some rows from every sample."""

    def rows(self, points: np.ndarray) -> Rows:
        return as_rows(points, self.columns.items())

    @cached_property
    def why_no_draws(self) -> str:
        try:
            sampler_of(self.hypothesis)
        except CannotSimulate as error:
            return str(error)
        return ""

    @cached_property
    def law(self) -> Law:
        """The law of one observation, with its density."""
        if isinstance(self.hypothesis, Law):
            return self.hypothesis
        places = [self.seen] if self.why_no_draws else [self.seen, self.typical]
        return predictive_law(self.hypothesis, [self.rows(x) for x in places], [], np.random.default_rng(0))

    def log_density(self, points: np.ndarray) -> np.ndarray:
        flat = points.reshape(-1, self.dimension)
        return score_rows(self.law.log_density, self.rows(flat)).reshape(points.shape[:-1])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent observations."""
        points = as_points(draw_independent(sampler_of(self.hypothesis), self.columns, count, rng), self.columns)
        if np.isnan(points).any():
            raise ValueError("The hypothesis gives draws that are NaN. Check its parameters.")
        return points.clip(-1e150, 1e150)

    def draw_samples(self, count: int, size: int, rng: np.random.Generator) -> np.ndarray:
        """Samples as (count, size, dimension), each with one draw of the parameters."""
        if isinstance(self.hypothesis, Law) or not self.hypothesis.family.parameters:
            return self.draw(count * size, rng).reshape(count, size, -1)
        family = self.hypothesis.family
        return as_points(draw_given(family, draw_many_parameters(family, count, rng), size, rng), self.columns)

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
        ordered = np.sort(self.typical, axis=0)
        is_whole = (ordered == np.round(ordered)).all(0) & (np.abs(ordered) < 2**50).all(0)
        if self.why_no_draws:  # whole numbers may be rounded measurements
            return is_whole & np.isneginf(self.log_density(self.typical[:1] + np.eye(self.dimension) / 2))
        repeats = np.diff(ordered, axis=0, prepend=np.nan) == 0
        return is_whole | ((repeats | np.roll(repeats, -1, axis=0)).mean(0) > 0.98)

    @cached_property
    def standard(self) -> tuple[np.ndarray, np.ndarray]:
        """Each coordinate's median and half the width of its central 68%, which for a Gaussian is its deviation."""
        if gaussian := as_gaussian(getattr(self.hypothesis, "distribution", None)):
            return gaussian.loc, gaussian.root if gaussian.root.ndim == 1 else np.linalg.norm(gaussian.root, axis=1)
        low, centre, high = np.quantile(self.typical, [_ONE_SIGMA[0], 0.5, _ONE_SIGMA[1]], axis=0)
        # Where most of the mass is on one value, the quantiles say little about the spread.
        is_lumpy = self.is_discrete | (low == centre) | (high == centre)
        scale = np.where(is_lumpy, self.typical.std(0), (high - low) / 2)
        return centre, np.where(scale > 0, scale, np.where(centre == 0, 1.0, np.abs(centre)))

    def standardise(self, points: np.ndarray) -> np.ndarray:
        centre, scale = self.standard
        return ((points.clip(-1e150, 1e150) - centre) / scale).clip(-1e60, 1e60)
