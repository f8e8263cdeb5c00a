"""Summaries of groups of scores that can be merged, so that no sample's scores need be kept."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from likeliest.criteria._scores import Scores


class Moments(NamedTuple):
    """For each group: its size, its mean, and its sums of squared and cubed deviations from the mean."""

    count: np.ndarray  # type: ignore[assignment]
    mean: np.ndarray
    squares: np.ndarray
    cubes: np.ndarray


def moments_of_runs(values: np.ndarray, counts: np.ndarray, weights: np.ndarray | None = None) -> Moments:
    """The moments of consecutive runs of finite values, each counted ``weights`` times; no run may be empty."""
    starts = counts.cumsum() - counts
    totals = counts if weights is None else np.add.reduceat(weights, starts)
    mean = np.add.reduceat(values if weights is None else values * weights, starts) / totals
    deviations = values - mean.repeat(counts)
    squares = deviations * (deviations if weights is None else deviations * weights)
    return Moments(totals, mean, np.add.reduceat(squares, starts), np.add.reduceat(squares * deviations, starts))


def moments_from_sums(count: np.ndarray, centre: np.ndarray, sums: np.ndarray) -> Moments:
    """From the sums of the first three powers of ``value - centre``."""
    first, second, third = sums
    shift = first / count
    return Moments(
        count, centre + shift, np.maximum(second - first * shift, 0), third - shift * (3 * second - 2 * first * shift)
    )


def merge(parts: Sequence[Moments], owners: np.ndarray, size: int) -> Moments:
    """The moments of ``size`` groups, from those of their parts; ``owners`` gives the group of each part."""
    count, mean, squares, cubes = map(np.concatenate, zip(*parts))

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(owners, values, size)

    counts = total(count)
    means = total(count * mean) / np.maximum(counts, 1e-300)
    gap = mean - means[owners]
    return Moments(counts, means, total(squares + count * gap**2), total(cubes + gap * (3 * squares + count * gap**2)))


def scores_of(moments: Moments, impossible: np.ndarray, omitted: np.ndarray) -> Scores:
    """Means with their errors. Powers overflow for a mean below -1e100, whose spread is then taken to be its size."""
    count, mean, squares, cubes = moments
    n = np.maximum(count, 1e-300)
    is_usable = np.isfinite(cubes) & (squares > 0)
    spread = np.sqrt(np.where(is_usable, squares / n, 1.0))
    error = np.where(is_usable, spread, np.abs(mean) * (squares != 0)) / np.sqrt(np.maximum(n - 1, 1))
    skewness = np.where(is_usable, cubes, 0) / n / spread / spread / spread
    return Scores(np.where(impossible, -np.inf, mean), count, error, skewness, impossible=impossible, omitted=omitted)
