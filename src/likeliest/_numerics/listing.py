"""The values of a sum of discrete scores, listed one by one with their probabilities."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, xlog1py, xlogy

from likeliest._numerics.ties import rounding
from likeliest._numerics.tilting import Summand

_MOST_SUMS = 3_000_000
_MOST_COPIES = 2**16


class TooManyValues(Exception):
    """The sum takes too many values to list."""


class Listing(NamedTuple):
    """Rising sums with their chances in each version, and the chance of those that are too rare to list."""

    sums: np.ndarray
    chances: np.ndarray
    lost: float


def list_sums(summands: Sequence[Summand], depth: float) -> Listing:
    """The law of the sum of all the draws, but for values rarer than exp(-depth)."""
    steps, lost = [], 0.0
    for summand in summands:
        if summand.copies > len(summand.values) / 16 + 8:
            listing = _by_counts(summand, depth)
            steps.append((listing.sums, listing.chances))
            lost += listing.lost
        else:
            steps += [(summand.values, summand.weights)] * summand.copies
    if 20 * len(steps) > _MOST_SUMS / 100:
        raise TooManyValues
    sums, chances, work = np.zeros(1), np.ones((len(summands[0].weights), 1)), 0
    for values, weights in steps:
        work += len(sums) * min(len(values), 4)
        if work > _MOST_SUMS or len(sums) * len(values) > 4 * _MOST_SUMS:
            raise TooManyValues
        joint = np.outer(weights[0], chances[0])
        likely = joint > np.exp(-depth)
        lost += joint[~likely].sum()
        added, before = np.nonzero(likely)
        sums, chances, _ = _merge(sums[before] + values[added], chances[:, before] * weights[:, added], 0 * added)
    return Listing(sums, chances, lost)


def _by_counts(summand: Summand, depth: float) -> Listing:
    """Choose how often each value occurs, rarest first, so that the work does not grow with the number of draws."""
    values, weights, copies = summand
    if copies > _MOST_COPIES:
        raise TooManyValues
    order = np.argsort(weights[0], kind="stable")
    values, weights = values[order], weights[:, order]
    shares = weights / np.maximum(weights[:, ::-1].cumsum(1)[:, ::-1], 1e-305)  # of the draws that are left
    log_factorial = gammaln(np.arange(copies + 1) + 1)
    sums, left, lost, work = np.zeros(1), np.array([copies]), 0.0, 0
    chances = weights.sum(1, keepdims=True) ** copies
    for value, share in zip(values[:-1], shares.T[:, :, None]):
        # The binomial chances depend only on the number of draws left, which few states differ in.
        totals, which = np.unique(left, return_inverse=True)
        if len(totals) * copies > 4 * _MOST_SUMS:
            raise TooManyValues
        counts = np.arange(copies + 1)
        rest = np.maximum(totals[:, None] - counts, 0)
        log_ways = log_factorial[totals, None] - log_factorial[counts] - log_factorial[rest]
        log_ways[counts > totals[:, None]] = -np.inf
        binomial = np.exp(log_ways + xlogy(counts, share[0]) + xlog1py(rest, -share[0]))
        possible = binomial.max(0) > np.exp(-depth)
        lost += chances[0] @ binomial[:, ~possible].sum(1)[which]
        if len(sums) * possible.sum() > 4 * _MOST_SUMS:
            raise TooManyValues
        joint = chances[0, :, None] * binomial[:, possible][which]
        likely = joint > np.exp(-depth)
        lost += joint[~likely].sum()
        before, column = np.nonzero(likely)
        count = counts[possible][column]
        work += len(count)
        if work > _MOST_SUMS:
            raise TooManyValues
        left = left[before] - count
        step = np.exp(log_ways[which[before], count] + xlogy(count, share) + xlog1py(left, -share))
        sums, chances, left = _merge(sums[before] + count * value, chances[:, before] * step, left)
    return Listing(sums + left * values[-1], chances, lost)


def _merge(sums: np.ndarray, chances: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort the sums within each group, and merge the equal ones."""
    if not len(sums):
        raise TooManyValues
    order = np.lexsort((sums, groups)) if groups.any() else np.argsort(sums, kind="stable")
    sums, groups = sums[order], groups[order]
    is_new = (np.diff(sums, prepend=-np.inf) > rounding(sums) / 4) | (np.diff(groups, prepend=-1) > 0)
    starts = np.flatnonzero(is_new)
    return sums[starts], np.add.reduceat(chances[:, order], starts, axis=1), groups[starts]
