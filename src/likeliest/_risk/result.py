"""The risk of the rule, whichever method found it."""

from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Risk:
    """The probability that the rule picks a candidate which is not among the best.

    Attributes
    ----------
    value
        The risk. It is 0 if a simulation saw no error; ``interval`` then gives the upper bound.
    log_value
        Its natural logarithm, which stays accurate where ``value`` underflows.
    interval
        A 95% interval that covers all of the method's error; (0, 1) for ``"asymptotic"``.
    method
        The method that was used.
    best
        The labels of the candidates with the highest expected score, within ``indifference``.
    expected_scores
        The expected score of each candidate, averaged over its prior if it has one.
    meets_rtol
        Whether the whole interval is within ``rtol`` of ``value``.
    num_replicates
        How many times the rule was run, if it was simulated.
    notes
        What else a reader of the number should know.
    """

    value: float
    log_value: float
    interval: tuple[float, float]
    method: str
    best: list[Any]
    expected_scores: pd.Series
    meets_rtol: bool
    num_replicates: int
    notes: tuple[str, ...]

    def __float__(self) -> float:
        return self.value

    def _headline(self) -> str:
        low, high = self.interval
        if self.value == 0 and self.log_value > -np.inf:
            return f"Risk 10^{self.log_value / np.log(10):.2f}, by method {self.method!r}."
        if self.value == 0 < high:
            return f"Risk below {high:.3g} (95% upper bound), by method {self.method!r}."
        interval = "" if self.method == "asymptotic" or low == high else f" (95% interval {low:.4g} to {high:.4g})"
        return f"Risk {self.value:.4g}{interval}, by method {self.method!r}."

    def _table(self) -> pd.DataFrame:
        is_best = [label in self.best for label in self.expected_scores.index]
        return self.expected_scores.to_frame().assign(best=is_best)

    def __repr__(self) -> str:
        return "\n".join([self._headline(), *self.notes, "", self._table().to_string(max_rows=60)])

    def _repr_html_(self) -> str:
        return "".join(f"<p>{escape(line)}</p>" for line in (self._headline(), *self.notes)) + self._table().to_html(
            max_rows=60
        )
