"""The answer to "which sample?", with everything beyond the choice worked out only when it is read."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from likeliest._data.checks import check_probability
from likeliest._jax.precision import require_float64
from likeliest._numerics.intervals import band_radius
from likeliest._selection.estimate import Estimate
from likeliest.criteria._typicality import Typicality

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from likeliest.criteria._curves import Curves

_ATYPICAL = 0.01
_LABELS_IN_A_SENTENCE = 10


def _as_counts(totals: np.ndarray) -> np.ndarray:
    """Whole numbers, unless weights make them fractions."""
    return totals if (totals % 1).any() else totals.astype(int)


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
    window
        For censored values, the limits within which all the samples were compared; otherwise None.
    """

    _labels: Sequence[Hashable]
    _estimate: Estimate
    _find_typicality: Callable[[], Typicality] | None
    _caveats: tuple[str, ...] = ()
    _curves: "Curves | None" = None
    """Given if the scores are distances with their signs changed."""

    @property
    def _pick(self) -> int:
        return int(self._estimate.pick[0])

    @property
    def _values(self) -> np.ndarray:
        return self._estimate.scores.value[0]

    @property
    def _ranked(self) -> np.ndarray:
        return self._probabilities if self._estimate.ranks_by_chance else self._values

    @property
    def _probabilities(self) -> np.ndarray:
        return self._estimate.probabilities[0]

    @property
    def best(self) -> Any:
        return self._labels[self._pick]

    @property
    def scores(self) -> pd.Series:
        return self._series(self._ranked, "score")

    @property
    def probabilities(self) -> pd.Series:
        return self._series(self._probabilities, "probability")

    @property
    def risk(self) -> float:
        # The sum of the others keeps the digits that 1 - p would lose.
        return min(float(np.delete(self._probabilities, self._pick).sum()), 1.0)

    @property
    def window(self) -> tuple[float, float] | None:
        window = self._estimate.scores.window
        return None if window is None else tuple(window[0, 0].tolist())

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

        ``mean_log_density`` is the plain mean over complete rows, which is the score unless the designs differ.
        With priors or distances, ``monte_carlo_error`` is the part of ``standard_error`` that comes from simulation.
        Under the criterion ``"posterior"``, both are errors of ``mean_log_density``, which the set and plot use.
        """
        scores = self._estimate.scores.indexed(0)
        impossible = np.zeros(len(self._labels), int) if scores.impossible is None else scores.impossible
        columns = {
            "n": _as_counts(scores.pieces + impossible),
            "score": self._ranked,
            "standard_error": self._estimate.standard_errors[0],
            "probability": self._probabilities,
            "in_set": self._in_set(level),
            "typicality": self._typicality.p_value,
            "typicality_error": self._typicality.error,
            "impossible": _as_counts(impossible),
            "omitted": _as_counts(scores.omitted),
        }
        if scores.plain is not None:
            columns["mean_log_density"] = scores.value if self._estimate.ranks_by_chance else scores.plain
        if scores.monte_carlo_error is not None:
            columns["monte_carlo_error"] = scores.monte_carlo_error
        return pd.DataFrame(columns, index=self._index)

    def plot(self, ax: "Axes | None" = None, level: float = 0.95) -> "Axes":
        """Draw each score with its own interval at ``level``, and mark the best and the confidence set."""
        from likeliest._plots.scores import plot_scores

        kept, intervals = self._in_set(level), self._estimate.intervals(level)
        return plot_scores(self._labels, self._values, intervals, kept, self._pick, level, ax)

    def plot_ecdf(self, ax: "Axes | None" = None, level: float = 0.95, column: int | str | None = None) -> "Axes":
        """For a result of :func:`closest`, draw each sample's distribution function against the hypothesis's.

        The best has its Kolmogorov-Smirnov band at ``level``. For vectors, ``column`` is the name or position of the
        coordinate to show; by default it is the one in which the samples differ most.
        """
        from likeliest._plots.ecdf import plot_ecdfs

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
        best = self._pick
        ranking = np.append(best, [index for index in np.argsort(-self._values, kind="stable") if index != best])
        radius = band_radius(int(self._estimate.scores.pieces[0, best]), check_probability("level", level))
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
        return "\n".join([table, "", *self._remarks(level), *self._notes])

    def __repr__(self) -> str:
        return self._text(0.95, max_rows=60)

    def _repr_html_(self) -> str:
        table = self._shown(0.95).to_html(max_rows=60, float_format="{:.7g}".format)
        return table + "".join(f"<p>{escape(remark)}</p>" for remark in (*self._remarks(0.95), *self._notes))

    def __getstate__(self) -> dict[str, Any]:
        # Compiled code cannot be pickled, so what still needs it is worked out now.
        return vars(self) | {"_typicality": self._typicality, "_find_typicality": None}

    def _shown(self, level: float) -> pd.DataFrame:
        table = self.summary(level)
        for name in ("probability", "typicality", "typicality_error"):
            table[name] = table[name].map(lambda p: "<0.0001" if 0 < p < 5e-5 else f"{p:.4f}")
        for name in table.columns.intersection(["standard_error", "monte_carlo_error"]):
            table[name] = table[name].map("{:.3g}".format)
        unwanted = [name for name in ("impossible", "omitted") if not table[name].any()]
        return table.drop(columns=unwanted + ["mean_log_density"] * self._is_plain(table))

    @staticmethod
    def _is_plain(table: pd.DataFrame) -> bool:
        return "mean_log_density" in table and np.allclose(
            table["mean_log_density"], table["score"], rtol=1e-12, atol=0
        )

    @property
    def _notes(self) -> tuple[str, ...]:
        if self.window is None:
            return self._caveats
        low, high = self.window
        return (
            f"Censored values are compared in the window from {low:.6g} to {high:.6g}, which every sample has seen.",
            *self._caveats,
        )

    def _remarks(self, level: float) -> list[str]:
        best, typicality = self._pick, self._typicality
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
        return self._estimate.in_set(level)[0]

    def _series(self, values: np.ndarray, name: str) -> pd.Series:
        return pd.Series(values, index=self._index, name=name, copy=True)

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self._labels)

    @cached_property
    def _typicality(self) -> Typicality:
        assert self._find_typicality is not None
        require_float64()
        return self._find_typicality()
