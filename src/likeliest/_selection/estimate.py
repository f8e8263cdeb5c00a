"""The samples' scores with their errors, and the decisions that follow from them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtr

from likeliest._data.checks import check_probability
from likeliest._numerics.ties import first_highest
from likeliest._selection.errors import Errors, chance_of_highest, errors_of_scores, p_values
from likeliest.criteria._scores import Scores

_CLEAR_LEAD = 0.3  # a leader whose rivals' chances add up to less than this is the likeliest to be the best


@dataclass(frozen=True)
class Estimate:
    """Every array has a row for each replicate, of which users' own samples are one, and a column for each sample."""

    scores: Scores
    ranks_by_chance: bool = False

    @cached_property
    def pick(self) -> np.ndarray:
        """The position of the chosen sample, or -1 if all are impossible."""
        ranked = self.scores.value if self.scores.chances is None else self.scores.chances
        chosen = first_highest(ranked.clip(-1e300))
        if self.ranks_by_chance and self.scores.chances is None:
            for index in np.flatnonzero(self._is_contested(chosen)).tolist():
                chosen[index] = first_highest(chance_of_highest(self._errors[1].replicate(index)))
        return np.where(np.isfinite(self.scores.value).any(1), chosen, -1)

    def _is_contested(self, leader: np.ndarray) -> np.ndarray:
        errors = self._errors[1]
        top = errors.only(leader[:, None])
        with np.errstate(invalid="ignore"):
            behind = (errors.score - top.score) / np.hypot(errors.scale, top.scale)
        return stdtr(np.maximum(np.minimum(errors.degrees, top.degrees) / 2, 1), behind / 2).sum(1) - 0.5 > _CLEAR_LEAD

    @cached_property
    def probabilities(self) -> np.ndarray:
        """That each sample's candidate is the best."""
        if self.scores.chances is not None:
            return self.scores.chances
        return np.array([chance_of_highest(self._errors[1].replicate(i)) for i in range(len(self.scores.value))])

    def in_set(self, level: float) -> np.ndarray:
        """The confidence set, which holds any given best candidate with at least that probability."""
        is_picked = self.pick[:, None] == np.arange(self.scores.value.shape[1])
        return (self._p_values > 1 - check_probability("level", level)) | is_picked

    @property
    def standard_errors(self) -> np.ndarray:
        """A sample of one piece shows no error of its own, and borrows that of the others."""
        scores = self.scores
        own = np.hypot(scores.error, 0 if scores.monte_carlo_error is None else scores.monte_carlo_error)
        return np.where(np.isfinite(scores.value), np.where(scores.pieces > 1, own, self._errors[1].scale), 0.0)

    def intervals(self, level: float, replicate: int = 0) -> np.ndarray:
        """The two ends of an interval for each population value."""
        return self._errors[0].replicate(replicate).quantile(np.array([1 - level, 1 + level]) / 2)

    @cached_property
    def _errors(self) -> tuple[Errors, Errors]:
        return errors_of_scores(self.scores)

    @cached_property
    def _p_values(self) -> np.ndarray:
        return p_values(self._errors[0])
