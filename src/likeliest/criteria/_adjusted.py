"""The mean log density, made to rank the samples' populations and not their designs.

Each part of a row is averaged over the rows in which it was seen, less its expectation under the hypothesis in that
row's design. The mean of those expectations over all the samples is then added back.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from likeliest._data.rows import Columns, join, length
from likeliest._laws.design import COUNTED, Design
from likeliest._laws.law import Law
from likeliest.criteria._censored import Censored, Window
from likeliest.criteria._expectations import Expectations
from likeliest.criteria._moments import moments_of_runs, scores_of
from likeliest.criteria._observed import Observed, distinct_rows, group_parts
from likeliest.criteria._scores import Scores
from likeliest.criteria._tally import refuse_bad_scores


def have_one_design(design: Design, samples: Sequence[Observed]) -> bool:
    """Whether every row is whole, and the samples have the same covariates in the same proportions."""
    if any(sample.hides_something(design) for sample in samples):
        return False
    if not design.covariates:
        return True
    rows = join([{name: sample.columns[name] for name in design.covariates} for sample in samples])
    first, kinds = distinct_rows(rows, length(rows))
    each = np.split(kinds, np.cumsum([len(sample.weights) for sample in samples])[:-1])
    shares = [np.bincount(own, s.weights / s.weights.sum(), len(first)) for own, s in zip(each, samples)]
    return len(samples) > 1 and np.allclose(shares, shares[0], rtol=1e-12, atol=0)


class Adjusted:
    """Arrays of terms have the shape (groups of parts, rows)."""

    def __init__(
        self, law: Law, design: Design, samples: Sequence[Observed], replicates: int, rng: np.random.Generator
    ) -> None:
        self.design, self.samples, self.replicates = design, samples, replicates
        self.groups = group_parts(design, samples)
        self.expectations = Expectations(law, design, [sample.columns for sample in samples], rng)
        self.is_censored = any(sample.is_censored.any() for sample in samples)

    def _up_to(self, rows: Columns, group: int) -> Columns:
        """The rows with only the first groups counted. Differences then give each group's density given the earlier."""
        return rows if group == self.groups.max() else rows | {COUNTED: rows[COUNTED] * (self.groups <= group)}

    def _expected(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Each sample's expected terms, and the Monte Carlo variance that they add to its score against the others'."""
        count, sizes = self.groups.max() + 1, [len(sample.weights) for sample in self.samples]
        if self.expectations.is_constant([sample.columns for sample in self.samples]):
            return [np.zeros((count, 1))] * len(sizes), np.zeros(len(sizes))
        rows, cuts = join([sample.columns for sample in self.samples]), np.cumsum(sizes)[:-1]
        totals, variances = [], np.zeros(len(sizes))
        for group in range(count):
            values, kinds, noise = self.expectations.of_rows(self._up_to(rows, group))
            totals.append(values)
            if noise.any():
                shares = [
                    np.bincount(own, s.weights / s.weights.sum(), len(noise))
                    for own, s in zip(np.split(kinds, cuts), self.samples)
                ]
                variances += np.square(shares) @ noise
        return np.split(np.diff(totals, axis=0, prepend=0), cuts, axis=1), variances

    def scores(self, limits: tuple[float, float] | None = None) -> tuple[Scores, np.ndarray]:
        """The scores less their expectations, and the mean of those in each replicate. ``limits`` fix the window."""
        (expected, variances), density, last = self._expected(), self.expectations.log_density, self.groups.max()
        fields, baseline, censored = [], np.zeros(self.replicates), []
        for sample, own in zip(self.samples, expected):
            totals = np.array([density(self._up_to(sample.columns, group)) for group in range(last + 1)])
            plain = density(sample.columns, is_complete=False) if self.design.censored else totals[-1]
            is_known = sample.is_complete | ~sample.is_censored
            judged = np.where(sample.is_censored, np.where(is_known, plain, 0), totals[-1])
            if sample.name:
                refuse_bad_scores(sample.name, judged, sample.positions)
            totals = np.nan_to_num(totals, nan=0, posinf=1e90, neginf=0).clip(-1e90)
            terms, own = np.diff(totals, axis=0, prepend=0), np.broadcast_to(own, totals.shape)
            weights = np.array([sample.weights * sample.seen[:, (self.groups == g).argmax()] for g in range(last + 1)])
            baseline = baseline + self._means(own, weights).sum(0) / len(self.samples)
            fields.append((terms - own, weights, judged, plain))
            rest = totals[-2] if last else np.zeros(len(judged))
            censored.append(
                Censored(sample.columns, sample.ends, sample.support, weights[-1], rest, terms[-1], own[-1])
            )
        window, in_window = self._in_windows(censored, limits) if self.is_censored else (None, [None] * len(fields))
        scores = Scores.joined([self._of_sample(s, w, *more) for s, w, more in zip(self.samples, in_window, fields)], 1)
        errors = np.sqrt(variances + [self.expectations.pool_error(sample.columns) ** 2 for sample in self.samples])
        noise = np.broadcast_to(errors, scores.value.shape) if errors.any() else None
        return scores._replace(monte_carlo_error=noise, window=window), baseline

    def _by_replicate(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(*values.shape[:-1], self.replicates, -1)

    def _means(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For each replicate; 0 where nothing was seen."""
        return self._by_replicate(values * weights).sum(-1) / np.maximum(self._by_replicate(weights).sum(-1), 1e-300)

    def _in_windows(
        self, samples: Sequence[Censored], limits: tuple[float, float] | None
    ) -> tuple[np.ndarray, list[Any]]:
        """Each replicate's window; and for each sample, the censored part's means and its rows' influence."""
        windows = np.zeros((self.replicates, len(samples), 2))
        found = [(np.zeros(self.replicates), np.zeros(len(sample.weights))) for sample in samples]
        for replicate in range(self.replicates):
            places = [self._by_replicate(np.arange(len(sample.weights)))[replicate] for sample in samples]
            places = [rows[sample.weights[rows] > 0] for rows, sample in zip(places, samples)]
            own = [
                s if len(rows) == len(s.weights) else jax.tree.map(lambda x, rows=rows: x[rows], s)
                for rows, s in zip(places, samples)
            ]
            window = Window(self.expectations, own, limits)
            windows[replicate] = window.low, window.high
            for (means, influence), rows, sample in zip(found, places, own):
                means[replicate], influence[rows] = window.mean(sample)
        return windows, found

    def _of_sample(
        self,
        sample: Observed,
        in_window: Any,
        residuals: np.ndarray,
        weights: np.ndarray,
        judged: np.ndarray,
        plain: np.ndarray,
    ) -> Scores:
        size = len(sample.weights) // self.replicates
        means = self._means(residuals, weights)
        influence = residuals - means.repeat(size, axis=1)
        if in_window:
            means[-1], influence[-1] = in_window
        # A part that is seen in a share of the rows has that much more influence in each.
        shares = self._means(weights > 0, sample.weights).repeat(size, axis=1)
        influence = np.where(weights > 0, influence / np.maximum(shares, 1e-300), 0).sum(0)
        with np.errstate(over="ignore", invalid="ignore"):
            moments = moments_of_runs(influence, np.full(self.replicates, size), sample.weights)
            whole = sample.weights * sample.is_complete
            plain = np.where(whole.any(), self._means(np.where(whole > 0, plain, 0), whole), np.nan)
        impossible = self._by_replicate(sample.weights * np.isneginf(judged)).sum(1)
        moments = moments._replace(count=moments.count - impossible, mean=means.sum(0))
        scores = scores_of(moments, impossible, np.full(self.replicates, sample.omitted))
        return scores._replace(plain=plain, complete=self._by_replicate(whole).sum(1)).indexed(np.s_[:, None])
