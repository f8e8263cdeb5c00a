"""The mean log density of a censored value, as it would be had every sample been seen through one window.

Inside the window a value scores its log density. Beyond it, it scores the hypothesis's mean log density there. So no
log probability is ever added to a log density, and the unit of measurement changes no ranking.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_expit, logsumexp, softmax

from likeliest._data.rows import Columns, take
from likeliest._laws.design import TIME
from likeliest._numerics.censoring import Nodes, Outlook, common_window, fit_tilt, kaplan_meier_mean
from likeliest.criteria._expectations import Expectations
from likeliest.criteria._observed import distinct_rows

_REACH = 14.0  # of the nodes, on a logarithmic scale
_OUTLOOKS, _GAUSS = np.linspace(0, 1, 21), 0.5 + np.array([-1, 1]) / 12**0.5
_NODES_IN_ALL, _FEWEST_NODES, _MOST_NODES, _AT_ONCE = 2**18, 64, 4096, 2**19


class Censored(NamedTuple):
    """The rows of one sample in which the censored site was seen."""

    columns: Columns
    ends: np.ndarray
    support: np.ndarray
    weights: np.ndarray
    others: np.ndarray
    """The log density of the rest of the row."""
    values: np.ndarray
    """That of the censored site given the rest, where its value is known."""
    expected: np.ndarray


class _Stretch(NamedTuple):
    """Nodes between two ends, as arrays of shape (rows, nodes)."""

    times: np.ndarray
    log_weights: np.ndarray
    values: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        """0 where the hypothesis has no mass: a row that lies there is impossible in any case."""
        return (softmax(self.log_weights, axis=1) * self.values).sum(1)


class Window:
    def __init__(
        self, expectations: Expectations, samples: Sequence[Censored], limits: tuple[float, float] | None
    ) -> None:
        self.expectations = expectations
        self.low, self.high = limits or common_window([(sample.ends, sample.weights) for sample in samples])
        self._samples = samples
        seen = [sample.ends[np.isfinite(sample.ends)] for sample in samples]
        least, most = np.clip([[own.min(), own.max()] for own in seen if len(own)], self.low, self.high).T
        self._scale = most.max() - least.min() or abs(most.max()) or 1.0

    @cached_property
    def _marks(self) -> np.ndarray:
        """Values that part all the rows' ends into eighths."""
        ends = np.concatenate([sample.ends.ravel() for sample in self._samples])
        weights = np.concatenate([sample.weights.repeat(2) for sample in self._samples])[np.isfinite(ends)]
        ends = ends[np.isfinite(ends)].clip(self.low, self.high)
        return np.unique(np.quantile(ends, np.linspace(0, 1, 9), weights=weights, method="inverted_cdf"))

    def mean(self, sample: Censored) -> tuple[float, np.ndarray]:
        """The sample's mean, less that of its expectations, and each row's influence on it."""
        low, high = sample.ends.T
        is_below, is_above = high <= self.low, low >= self.high
        is_below, is_above = is_below & (low < self.low), is_above & (high > self.high)
        is_hidden = (low < high) & ~is_below & ~is_above
        values = sample.values.copy()
        for is_beyond, ends in ((is_below, (-np.inf, self.low)), (is_above, (self.high, np.inf))):
            if len(chosen := np.flatnonzero(is_beyond)):
                first, kinds = self._kinds(sample, chosen)
                values[chosen] = self._means(sample, first, *ends)[kinds]
        values -= sample.expected
        if (high[is_hidden] == np.inf).all() and not (low[is_hidden] < self.low).any():
            outlook = self._outlook(sample, low, is_hidden, 1)
            return kaplan_meier_mean(np.where(is_above, np.inf, low), is_hidden, values, sample.weights, outlook)
        if (low[is_hidden] == -np.inf).all() and not (high[is_hidden] > self.high).any():
            outlook = self._outlook(sample, -high, is_hidden, -1)
            return kaplan_meier_mean(np.where(is_below, np.inf, -high), is_hidden, values, sample.weights, outlook)
        return self._by_tilt(sample)

    def _outlook(self, sample: Censored, times: np.ndarray, is_lost: np.ndarray, sign: int) -> Outlook | None:
        """None where all the rows have one law. Times run backwards, with ``sign`` -1, for censoring on the left."""
        if not (is_lost.any() and (self.expectations.design.covariates or sample.others.any())):
            return None
        first, kinds = self._kinds(sample, np.arange(len(times)))
        lost = np.quantile(times[is_lost], _OUTLOOKS, weights=sample.weights[is_lost], method="inverted_cdf")
        marks = np.union1d(lost, np.linspace(lost[0], lost[-1], 12))
        blocks = np.array_split(first, -(-len(first) * self._count(len(first)) // _AT_ONCE))
        means = np.hstack([self._means_beyond(sample, rows, marks, sign, self._count(len(first))) for rows in blocks])
        return Outlook(marks, means[:, kinds] - sample.expected)

    def _means_beyond(self, sample: Censored, chosen: np.ndarray, marks: np.ndarray, sign: int, count: int) -> Any:
        """For each mark and row. The stretches between marks are added to the last one's, from the outside in."""
        low, high = sorted((sign * marks[-1], sign * np.inf))
        last = self._stretch(sample, chosen, low, high, count)
        mass, means = logsumexp(last.log_weights, axis=1), [last.mean]
        for start, width in zip(marks[-2::-1], np.diff(marks)[::-1]):
            times = np.tile(sign * (start + width * _GAUSS), (len(chosen), 1))
            _, log_weights, values = self._at(sample, chosen, times, np.log(width / 2), True)
            log_weights = np.column_stack([log_weights, mass])
            mass = np.logaddexp.reduce(log_weights, axis=1)
            means.append((softmax(log_weights, axis=1) * np.column_stack([values, means[-1]])).sum(1))
        return means[::-1]

    def _kinds(self, sample: Censored, chosen: np.ndarray, **more: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Among the chosen rows, those under which the site has one law are of one kind."""
        given = self.expectations.designs(sample.columns) | {"others": sample.others} | more
        first, kinds = distinct_rows(take(given, chosen), len(chosen))
        return chosen[first], kinds

    def _count(self, rows: int) -> int:
        return int(np.clip(_NODES_IN_ALL // (64 if self.expectations.pools else 1) // rows, _FEWEST_NODES, _MOST_NODES))

    def _means(self, sample: Censored, chosen: np.ndarray, low: float, high: float) -> np.ndarray:
        count = self._count(len(chosen))
        blocks = np.array_split(chosen, -(-len(chosen) * count // _AT_ONCE))
        return np.concatenate([self._stretch(sample, rows, low, high, count).mean for rows in blocks])

    def _stretch(self, sample: Censored, chosen: np.ndarray, low: Any, high: Any, count: int) -> _Stretch:
        """Nodes crowd towards each finite end on a logarithmic scale."""
        is_discrete, (least, most) = self.expectations.design.is_discrete, sample.support[chosen].T
        low, high = np.maximum(low, least - is_discrete)[:, None], np.minimum(high, most)[:, None]
        steps, step = np.linspace(-_REACH, _REACH, count, retstep=True)
        with np.errstate(all="ignore"):
            is_bounded, outward = np.isfinite(high - low), self._scale * np.exp(steps)
            times = np.select(
                [is_bounded, low > -np.inf], [low + (high - low) * expit(steps), low + outward], high - outward
            )
            log_widths = np.where(
                is_bounded, np.log(high - low) + log_expit(steps) + log_expit(-steps), np.log(outward)
            )
        return self._at(sample, chosen, times, np.nan_to_num(log_widths) + np.log(step), high > low)

    def _at(self, sample: Censored, chosen: np.ndarray, times: np.ndarray, log_widths: Any, is_wide: Any) -> _Stretch:
        times = np.nan_to_num(np.ceil(times) if self.expectations.design.is_discrete else times, posinf=0, neginf=0)
        rows = take(sample.columns, chosen.repeat(times.shape[1])) | {TIME: times.ravel()}
        values = self.expectations.log_density(rows).reshape(times.shape) - sample.others[chosen, None]
        is_usable = np.isfinite(values) & is_wide
        return _Stretch(times, np.where(is_usable, values + log_widths, -1e200), np.where(is_usable, values, 0))

    def _nodes(
        self, sample: Censored, chosen: np.ndarray, low: Any, high: Any, outer: np.ndarray
    ) -> tuple[Nodes, np.ndarray]:
        """The law between two ends and the score at its nodes, with one node for each side of the window."""
        count = max(self._count(len(chosen)) // 16, _FEWEST_NODES // 2)
        middle = self._marks[len(self._marks) // 2]  # so that each stretch has a finite end
        cuts = [(-np.inf, self.low), (self.low, middle), (middle, self.high), (self.high, np.inf)]
        below, *inside, above = (
            self._stretch(sample, chosen, np.maximum(low, a), np.minimum(high, b), count) for a, b in cuts
        )
        sides = [logsumexp(side.log_weights, axis=1, keepdims=True) for side in (below, above)]
        times, log_weights, values = (np.hstack(field) for field in zip(*inside))
        places = np.hstack([np.tile([-1.0, 1.0], (len(chosen), 1)), self._places(times)])
        return Nodes(np.hstack([*sides, log_weights]), places), np.hstack([outer, values])

    def _places(self, times: np.ndarray) -> np.ndarray:
        return np.interp(times, self._marks, np.linspace(-1, 1, len(self._marks)))

    def _by_tilt(self, sample: Censored) -> tuple[float, np.ndarray]:
        """Within an interval, values follow the hypothesis times a smooth factor that is fitted to the sample."""
        everyone, weights = np.arange(len(sample.ends)), sample.weights
        designs, design_of = self._kinds(sample, everyone)
        outer = np.column_stack(
            [self._means(sample, designs, *ends) for ends in ((-np.inf, self.low), (self.high, np.inf))]
        )
        whole, _ = self._nodes(sample, designs, -np.inf, np.inf, outer)
        first, kinds = self._kinds(sample, everyone, ends=sample.ends)
        (low, high), outer = sample.ends[first].T, outer[design_of[first]]
        seen, scores = self._nodes(sample, first, low, high, outer)
        # A value that is known is a law with one node.
        known = np.flatnonzero(low == high)
        scores[known, 0] = np.select([low < self.low, low > self.high], list(outer.T), sample.values[first])[known]
        seen.log_weights[known, 0], seen.places[known, 0] = 0, self._places(low[known])

        counts = np.bincount(kinds, weights)
        tilt, information = fit_tilt(seen, whole, counts, np.bincount(design_of, weights))
        chances = seen.tilted(tilt)
        values, means = (chances * scores).sum(1), np.einsum("rn,rnb->rb", chances, seen.basis)
        sensitivity = counts @ (np.einsum("rn,rnb->rb", chances * scores, seen.basis) - values[:, None] * means)
        slopes = means[kinds] - np.einsum("rn,rnb->rb", whole.tilted(tilt), whole.basis)[design_of]
        values = values[kinds] - sample.expected
        mean = weights @ values / weights.sum()
        return mean, values - mean + slopes @ np.linalg.solve(information, sensitivity)
