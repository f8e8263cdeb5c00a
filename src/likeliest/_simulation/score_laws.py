"""The law of one row's score under each fixed candidate, for a criterion that is a mean over rows."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from likeliest._laws.coordinates import as_gaussian
from likeliest._laws.evaluate import row_width
from likeliest._laws.integration import integrated_laws, pooled_law
from likeliest._laws.law import Law
from likeliest._numerics.atoms import ScoreLaw, jackknife_error

FIRST_POOL, POOL_FOR_TIES = 2**17, 2**21
_MOST_POOLED_NUMBERS, _LARGEST_POOL = 2**28, 2**23
_FINEST = 16


class FisherModel(NamedTuple):
    """Gaussian laws with one covariance."""

    dimension: int
    squared_distances: np.ndarray
    """Of each candidate's mean from the hypothesis's, by Mahalanobis."""
    log_peak: float


class ScoreLaws:
    """They start rough where that saves time, and :meth:`sharpened` improves them."""

    def __init__(
        self,
        row_law: Law,
        candidates: Sequence[Law],
        entropy: tuple[int, ...],
        fineness: int = 1,
        pool: int = FIRST_POOL,
    ) -> None:
        self.row_law, self.candidates, self.entropy = row_law, candidates, entropy
        self.fineness, self.pool = fineness, pool

    @cached_property
    def fisher(self) -> FisherModel | None:
        """The problem as the paper's Fisher model, if it is one."""
        target, distances = as_gaussian(self.row_law.distribution), []
        for candidate in self.candidates:
            source = as_gaussian(candidate.distribution)
            if target is None or source is None or not target.shares_covariance(source):
                return None
            loc = target.whiten(source).loc
            distances.append(loc @ loc)
        assert target is not None
        return FisherModel(len(target.loc), np.array(distances), target.log_peak)

    @cached_property
    def integrated(self) -> list[ScoreLaw | None]:
        """Those that need no simulation."""
        return integrated_laws(self.row_law, self.candidates, self.fineness)

    @cached_property
    def laws(self) -> list[ScoreLaw]:
        laws = [
            law or pooled_law(self.row_law, candidate, self.pool, self.entropy)
            for law, candidate in zip(self.integrated, self.candidates)
        ]
        if any(not atoms.finite_moments and atoms.values[-1] > 1e20 for law in laws for atoms, _ in law.parts):
            raise ValueError(
                "A candidate's expected score is +inf or undefined. Use a criterion that is bounded above."
            )
        return laws

    def sharpened(self, shortfall: float) -> "ScoreLaws | None":
        """With about this many times less error; None if they are as good as they can be."""
        if pooled := sum(law.draws > 0 for law in self.laws):
            largest = min(_LARGEST_POOL, _MOST_POOLED_NUMBERS // (pooled * row_width(self.row_law.columns)))
            if 2 * self.pool > largest:
                return None
            pool = int(min(self.pool * max(1.5 * shortfall**2, 2), largest))
            return ScoreLaws(self.row_law, self.candidates, self.entropy, self.fineness, pool)
        if self.fineness < _FINEST:
            return ScoreLaws(self.row_law, self.candidates, self.entropy, 4 * self.fineness, self.pool)
        return None

    @property
    def means(self) -> np.ndarray:
        """The paper's H_i."""
        if self.fisher:
            return self.fisher.log_peak - (self.fisher.dimension + self.fisher.squared_distances) / 2
        return np.array([law.means[0] for law in self.laws])

    @property
    def variances(self) -> np.ndarray:
        """The paper's G_i - H_i^2."""
        if self.fisher:
            return self.fisher.dimension / 2 + self.fisher.squared_distances
        return np.array([law.variance for law in self.laws])

    @property
    def gap_errors(self) -> np.ndarray:
        """The error of each mean's gap from the highest. Pools share their random numbers, so much of it cancels."""
        means = self.means
        errors = np.zeros(len(means))
        for index in [] if self.fisher else np.flatnonzero(np.isfinite(means)):
            own, best = self.laws[index].means, self.laws[means.argmax()].means
            noise = jackknife_error(own - best if len(own) == len(best) else max(own, best, key=len))
            errors[index] = max(noise, abs(own[0] - own[1]) + abs(best[0] - best[1]))
        return errors
