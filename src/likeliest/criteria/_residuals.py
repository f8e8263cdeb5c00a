"""Each row's quantile residual, as a normal score. Under the hypothesis it is standard normal in any design."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from scipy.special import ndtri

from likeliest._data.rows import Columns, Rows, length, take
from likeliest._hypothesis.pool import predictive_law
from likeliest._laws.design import TIME, Design
from likeliest._laws.distribution import VALUE
from likeliest._laws.evaluate import score_rows
from likeliest._laws.law import Law
from likeliest._laws.protocol import Parameters
from likeliest._numerics.censoring import Nodes, common_window, fit_tilt
from likeliest.criteria._expectations import without_flags
from likeliest.criteria._observed import Observed, observe, on_rows
from likeliest.criteria._tally import refuse_bad_scores

_DRAWS, _AT_ONCE, _NODES = 256, 2**20, 32
_LEAST = 1e-16


def _mean_cdf(cdf: Any, draws: Parameters, rows: Columns) -> jax.Array:
    def at(parameters: Parameters) -> jax.Array:
        return jax.vmap(lambda row: cdf(parameters, take(row, None)))(rows)

    if not draws:
        return at({})
    total, _ = jax.lax.scan(lambda total, one: (total + at(one), None), 0 * at(take(draws, 0)), draws)
    return total / length(draws)


class Residuals:
    def __init__(self, law: Law, design: Design) -> None:
        self.law, self.design, self.complete = law, design, design.complete(law)
        self.columns = [design.observed.get(site) for site in design.sizes]
        self.widths = [math.prod(self.complete.columns[name]) if name else 0 for name in self.columns]
        if None in self.columns or not (design.cdf or (sum(self.widths) == 1 and not self.complete.why_no_draws)):
            raise ValueError(
                "The model has covariates, so closest compares each row's quantile residual, and it has none: it has a "
                "factor, or several numbers of which one lacks a CDF. Give the covariates a distribution in the model."
            )

    @property
    def names(self) -> list[str]:
        sites = zip(self.design.sizes, self.widths)
        return [f"residual of {site}" + f"[{i}]" * (width > 1) for site, width in sites for i in range(width)]

    def _cdf(self, rows: Columns, rng: np.random.Generator) -> np.ndarray:
        """P(X < x) and P(X <= x) on the last axis, for each row and number. Without a formula they are ranks."""
        rows, law = without_flags(rows), self.complete
        if self.design.cdf:
            draws = law.draw_parameters(4 * _DRAWS, np.random.default_rng(0)) or take(
                jax.tree.map(np.asarray, law.model.fixed), None
            )
            return on_rows(Partial(_mean_cdf, self.design.cdf, draws), rows)
        name, found = str(self.columns[0]), []
        for start in range(0, length(rows), _AT_ONCE // _DRAWS):
            own = take(rows, np.arange(start, min(start + _AT_ONCE // _DRAWS, length(rows))).repeat(_DRAWS))
            gaps = (law.draw_like(own, law.draw_parameters(length(own), rng), rng)[name] - own[name]).reshape(
                -1, _DRAWS
            )
            found.append(np.column_stack([(gaps < 0).sum(1), (gaps <= 0).sum(1) + 1]) / (_DRAWS + 1))
        return np.vstack(found)[:, None]

    def of(
        self, samples: Sequence[Rows], entropy: tuple[int, ...], limits: Any = None
    ) -> tuple[list[Rows], Any, np.ndarray]:
        """The residuals of the whole rows, any window, and the share of each sample that had to be imputed in it."""
        observed = [self._whole_rows(rows) for rows in samples]
        if is_censored := any(sample.is_censored.any() for sample in observed):
            limits = limits or common_window([(sample.ends, sample.weights) for sample in observed])
        found, imputed = [], np.zeros(len(samples))
        for index, (rows, sample) in enumerate(zip(samples, observed)):
            rng = np.random.default_rng([5, index, *entropy])
            below, upto = np.moveaxis(self._cdf(sample.columns, rng), -1, 0)
            refuse_bad_scores(rows.name or "A simulated sample", np.minimum(upto.sum(1), 0), sample.positions)
            quantiles = below + (upto - below) * rng.random(below.shape)
            if is_censored:
                place = sum(self.widths[: self.columns.index(TIME)])
                quantiles[:, place], imputed[index] = self._in_window(sample, quantiles[:, place], limits, rng)
            values = ndtri(quantiles.clip(_LEAST, 1 - _LEAST))
            found.append(Rows({VALUE: values}, len(values) // rows.replicates, rows.name, replicates=rows.replicates))
        return found, limits if is_censored else None, imputed

    def impossible(self, samples: Sequence[Rows]) -> np.ndarray:
        """How many rows of each replicate of each sample the law cannot produce."""
        law = predictive_law(self.law, [], np.random.default_rng(0))
        scores = (score_rows(law.log_density, rows.read(slice(None))).reshape(rows.replicates, -1) for rows in samples)
        return np.column_stack([np.isneginf(own).sum(1) for own in scores])

    def _whole_rows(self, rows: Rows) -> Observed:
        sample = observe(self.design, rows)
        is_whole = np.asarray(sample.seen.all(1))
        if is_whole.all():
            return sample
        if not rows.name:
            raise ValueError("The distances cannot be simulated for rows with masks. Use the criterion 'predictive'.")
        rows.require_some(is_whole.sum())
        return sample.only(is_whole)

    def _in_window(
        self, sample: Observed, own: np.ndarray, limits: Any, rng: np.random.Generator
    ) -> tuple[np.ndarray, float]:
        """Hidden residuals are drawn from a law fitted to the sample, or beyond the window from the hypothesis."""

        def cdf(times: Any) -> np.ndarray:
            times = np.broadcast_to(times, len(own))
            found = self._cdf(sample.columns | {TIME: np.where(np.isfinite(times), times, sample.columns[TIME])}, rng)
            return np.where(np.isfinite(times), found[:, sum(self.widths[: self.columns.index(TIME)]), 1], times > 0)

        start, stop = (cdf(limit)[:, None] for limit in limits)

        # One grid serves the intervals and the whole law, or the likelihood of the tilt could grow without bound.
        grid = np.hstack([0 * start, start + (stop - start) * np.linspace(0, 1, _NODES + 1), 0 * stop + 1])

        def nodes(low: np.ndarray, high: np.ndarray) -> tuple[Nodes, np.ndarray]:
            edges = grid.clip(low, high)
            widths = np.where(low < high, np.diff(edges), (grid[:, :-1] <= low) & (low <= grid[:, 1:]))
            return Nodes(np.log(np.maximum(widths, 1e-300)), grid[:, 1:] + grid[:, :-1] - 1), edges

        low, high = (np.where(sample.is_censored, cdf(ends), own)[:, None] for ends in sample.ends.T)
        (seen, edges), (whole, _) = nodes(low, high), nodes(0 * low, 0 * low + 1)
        chances = seen.tilted(fit_tilt(seen, whole, sample.weights, sample.weights)[0])
        cell = (chances.cumsum(1) < rng.random((len(own), 1))).sum(1, keepdims=True).clip(max=_NODES + 1)
        left, right = (np.take_along_axis(edges, cell + side, 1) for side in (0, 1))
        drawn, noise = left + (right - left) * rng.random(left.shape), rng.random(left.shape)
        for is_beyond in drawn < start, drawn > stop:  # spread evenly, so that they add little noise of their own
            noise[is_beyond] = (rng.permutation(is_beyond.sum()) + noise[is_beyond]) / max(is_beyond.sum(), 1)
        drawn = np.select([drawn < start, drawn > stop], [start * noise, stop + (1 - stop) * noise], drawn)
        hidden = (np.minimum(high, stop) - np.maximum(low, start)).clip(0)
        return drawn[:, 0], float(hidden.mean())
