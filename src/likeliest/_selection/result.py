"""The answer to "which sample?", with everything beyond the choice worked out only when it is read."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from likeliest._data.checks import check_probability
from likeliest._jax.precision import require_float64
from likeliest._numerics.ties import first_highest
from likeliest._selection.scoring import Scored
from likeliest._selection.typicality import Typicality
from likeliest._selection.uncertainty import Growth, Uncertainty, estimate_errors

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ATYPICAL = 0.01
_LABELS_IN_A_SENTENCE = 10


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


@dataclass(frozen=True, eq=False, repr=False)
class Assignment:
    """Which sample fits best, and how sure that is.

    Attributes
    ----------
    best
        The label of the sample with the highest score; of equal scores, the first listed.
    scores
        Each sample's score, in the order given.
    probabilities
        The probability, given the data, that each sample comes from the best candidate.
    risk
        The probability that ``best`` is wrong.
    """

    _labels: Sequence[Hashable]
    _scores: np.ndarray
    _scored: Scored
    _find_typicality: Callable[[], Typicality] | None
    _monte_carlo_error: np.ndarray | None = None
    _chances: np.ndarray | None = None
    """Under the criterion "posterior", these are both the scores shown and the probabilities."""
    _caveats: tuple[str, ...] = ()
    _growth: Growth | None = None
    _curves: Curves | None = None
    """These two are given if the scores are distances with their signs changed."""

    @property
    def _ranked(self) -> np.ndarray:
        return self._scores if self._chances is None else self._chances

    @property
    def _probabilities(self) -> np.ndarray:
        return self._errors.probabilities if self._chances is None else self._chances

    @property
    def best(self) -> Any:
        return self._labels[first_highest(self._ranked)]

    @property
    def scores(self) -> pd.Series:
        return self._series(self._ranked, "score")

    @property
    def probabilities(self) -> pd.Series:
        return self._series(self._probabilities, "probability")

    @property
    def risk(self) -> float:
        # The sum of the others keeps the digits that 1 - p would lose.
        return min(float(np.delete(self._probabilities, first_highest(self._ranked)).sum()), 1.0)

    def confidence_set(self, level: float = 0.95) -> list[Any]:
        """The samples that cannot be ruled out, in the order given.

        The set holds any given best candidate with probability at least ``level``.
        """
        return [label for label, kept in zip(self._labels, self._in_set(level)) if kept]

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """A table with a row for each sample.

        Its columns are ``n``, ``score``, ``standard_error``, ``probability``, ``in_set`` (the confidence
        set at ``level``), ``typicality`` with its Monte Carlo error ``typicality_error``, and the counts of
        rows that are ``impossible`` under the hypothesis or were ``omitted`` as missing.

        Typicality is the two-sided p-value of the score among samples of that size from the hypothesis
        itself. It is NaN if the hypothesis cannot be simulated.

        With priors or distances, ``monte_carlo_error`` is the part of ``standard_error`` that comes from simulation.
        Under the criterion ``"posterior"``, both are errors of ``mean_log_density``, which the set and plot use.
        """
        moments, impossible, omitted = self._scored
        n = moments.count
        simulated = np.zeros(len(n)) if self._monte_carlo_error is None else self._monte_carlo_error
        own_error = np.hypot(np.sqrt(moments.squares / np.maximum(n * (n - 1.0), 1)), simulated)
        error = np.where((n > 1) & np.isfinite(own_error), own_error, self._errors.central.scale)
        columns = {
            "n": n + impossible,
            "score": self._ranked,
            "standard_error": np.where(impossible > 0, 0.0, error),
            "probability": self._probabilities,
            "in_set": self._in_set(level),
            "typicality": self._typicality.p_value,
            "typicality_error": self._typicality.error,
            "impossible": impossible,
            "omitted": omitted,
        }
        if self._chances is not None:
            columns["mean_log_density"] = self._scores
        if self._monte_carlo_error is not None:
            columns["monte_carlo_error"] = simulated
        return pd.DataFrame(columns, index=self._index)

    def plot(self, ax: "Axes | None" = None, level: float = 0.95) -> "Axes":
        """Draw each score with its own interval at ``level``, and mark the best and the confidence set."""
        from likeliest._plots.scores import plot_scores

        kept = self._in_set(level)
        intervals = self._errors.cautious.quantile(np.array([1 - level, 1 + level]) / 2)
        return plot_scores(self._labels, self._scores, intervals, kept, first_highest(self._ranked), level, ax)

    def plot_ecdf(self, ax: "Axes | None" = None, level: float = 0.95, column: int | str | None = None) -> "Axes":
        """For a result of :func:`closest`, draw each sample's distribution function against the hypothesis's.

        The best has its Kolmogorov-Smirnov band at ``level``. For vectors, ``column`` is the name or position of the
        coordinate to show; by default it is the one in which the samples differ most.
        """
        from likeliest._plots.ecdf import plot_ecdfs
        from likeliest.stats._band import band_radius

        if self._curves is None:
            raise ValueError("assign keeps no copy of the samples. Use closest(samples, hypothesis).plot_ecdf().")
        names, samples, hypothesis = self._curves
        if column is not None and column not in [*names, *range(len(names))]:
            raise ValueError(f"column must be a position below {len(names)} or one of {names[:20]}, not {column!r}.")
        axis = (
            self._curves.most_telling()
            if column is None
            else names.index(column)
            if isinstance(column, str)
            else column
        )
        best = first_highest(self._scores)
        ranking = np.append(best, [index for index in np.argsort(-self._scores, kind="stable") if index != best])
        radius = band_radius(int(self._scored.moments.count[best]), check_probability("level", level))
        own = [(x[axis], heights) for x, heights in samples]
        expected = None if hypothesis is None else (hypothesis[0][axis], hypothesis[1])
        return plot_ecdfs(self._labels, own, ranking, expected, radius, level, names[axis], ax)

    def report(self, level: float = 0.95) -> str:
        """The whole summary as text, followed by the result in one plain sentence."""
        return self._text(level, max_rows=None)

    def _verdict(self, level: float) -> str:
        labels = [str(label) for label in self.confidence_set(level)]
        if len(labels) == 1:
            rivals = "every other sample is ruled out"
        elif len(labels) <= _LABELS_IN_A_SENTENCE:
            rivals = f"the best is one of {', '.join(labels[:-1])} and {labels[-1]}"
        else:
            rivals = f"the best is one of {len(labels)} samples"
        chance = f"{self.risk:.2g}" if self.risk >= 1e-4 else "below 0.0001"
        return (
            f"Sample {self.best} {'fits best' if self._curves is None else 'is closest'}, "
            f"and the probability that this is wrong is {chance}; "
            f"with {100 * level:g}% confidence, {rivals}."
        )

    def _text(self, level: float, max_rows: int | None) -> str:
        table = self._shown(level).to_string(max_rows=max_rows, float_format="{:.7g}".format)
        return "\n".join([table, "", *self._remarks(level), *self._caveats])

    def __repr__(self) -> str:
        return self._text(0.95, max_rows=60)

    def _repr_html_(self) -> str:
        table = self._shown(0.95).to_html(max_rows=60, float_format="{:.7g}".format)
        return table + "".join(f"<p>{escape(remark)}</p>" for remark in (*self._remarks(0.95), *self._caveats))

    def __getstate__(self) -> dict[str, Any]:
        # Compiled code cannot be pickled, so what still needs it is worked out now.
        return vars(self) | {"_typicality": self._typicality, "_find_typicality": None}

    def _shown(self, level: float) -> pd.DataFrame:
        table = self.summary(level)
        for name in ("probability", "typicality", "typicality_error"):
            table[name] = table[name].map(lambda p: "<0.0001" if 0 < p < 5e-5 else f"{p:.4f}")
        for name in table.columns.intersection(["standard_error", "monte_carlo_error"]):
            table[name] = table[name].map("{:.3g}".format)
        return table.drop(columns=[name for name in ("impossible", "omitted") if not table[name].any()])

    def _remarks(self, level: float) -> list[str]:
        best, typicality = first_highest(self._ranked), self._typicality
        if typicality.unavailable:
            return [self._verdict(level), f"Typicality is not available. {typicality.unavailable}"]
        if typicality.p_value[best] + 2 * typicality.error[best] >= _ATYPICAL:
            return [self._verdict(level)]
        if typicality.is_high[best] and self._curves is not None:
            return [self._verdict(level), "It is closer than independent draws from the hypothesis would be."]
        if typicality.is_high[best]:
            return [
                self._verdict(level),
                "It is more concentrated than a sample from the hypothesis would be. "
                "To find the one that is distributed most like the hypothesis, use closest.",
            ]
        return [self._verdict(level), "Even so, it fits worse than a sample from the hypothesis would."]

    def _in_set(self, level: float) -> np.ndarray:
        kept = self._errors.p_values > 1 - check_probability("level", level)
        kept[first_highest(self._ranked)] = True
        return kept

    def _series(self, values: np.ndarray, name: str) -> pd.Series:
        return pd.Series(values, index=self._index, name=name, copy=True)

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self._labels)

    @cached_property
    def _errors(self) -> Uncertainty:
        return estimate_errors(self._scores, self._scored.moments, self._monte_carlo_error, self._growth)

    @cached_property
    def _typicality(self) -> Typicality:
        assert self._find_typicality is not None
        require_float64()
        return self._find_typicality()
