"""The ends of bootstrap intervals from the statistic's replicates, each with its Monte Carlo error.

Every function gives the value that the parameter lies below with confidence ``chance``.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtr

_NORMAL_GRID = ndtri((np.arange(64) + 0.5) / 64)
_NORMAL_GRID /= _NORMAL_GRID.std(ddof=1)


class End(NamedTuple):
    """An end, and its standard deviation from one seed to another."""

    value: float
    error: float


def resolution(estimate: float, values: np.ndarray) -> float:
    """How far apart rounding can put two equal values of the statistic, in whatever units and however far from 0."""
    typical_gap = np.sort(np.abs(values - estimate))[len(values) // 2]
    return float(4 * np.spacing(abs(estimate)) + 1e-10 * np.nan_to_num(typical_gap, posinf=0))


def spread(values: np.ndarray) -> np.ndarray:
    """The standard deviation along the last axis: exactly 0 for equal values, and safe from underflow and overflow."""
    with np.errstate(invalid="ignore"):
        unit = np.ptp(values, axis=-1, keepdims=True).clip(5e-324)
        found = unit[..., 0] * ((values - values[..., :1]) / unit).std(-1, ddof=1)
    return np.where(np.isnan(found), np.inf, found)


def basic(estimate: float, replicates: np.ndarray, chance: float) -> End:
    """The replicates' errors stand for the estimate's own."""
    root, error = quantile(replicates - estimate, 1 - chance)
    return End(estimate - root, error)


def bca(estimate: float, replicates: np.ndarray, left_out: np.ndarray, chance: float) -> End:
    """The bias-corrected and accelerated interval (Efron, 1987), given the jackknife's values."""
    gaps = replicates - estimate
    is_below = np.where(np.abs(gaps) <= resolution(estimate, replicates), 0.5, gaps < 0)  # a tie counts half
    bias = ndtri(is_below.mean())
    if np.isinf(bias):
        raise ValueError(
            "The statistic of every resample lies on one side of the sample's own, so BCa's correction for bias is "
            "infinite. Raise num_resamples if it is small; otherwise the bootstrap does not suit this statistic."
        )
    shifted = bias + ndtri(chance)
    shrink = max(1 - _acceleration(estimate, left_out) * shifted, 1e-3)  # past its pole the formula would turn back
    z = bias + shifted / shrink
    sensitivity = np.exp((bias**2 - z**2) / 2) * (1 + shrink**-2)  # of the adjusted chance, to the share below
    return quantile(replicates, float(ndtr(z)), moves_chance=sensitivity * is_below)


def _acceleration(estimate: float, left_out: np.ndarray) -> float:
    influence = left_out[0] - left_out
    influence -= influence.mean()
    if np.abs(influence).max() <= resolution(estimate, left_out):
        return 0.0
    influence /= np.abs(influence).max()
    return float((influence**3).sum() / (6 * (influence**2).sum() ** 1.5))


def studentized(estimate: float, replicates: np.ndarray, scale: float, scales: np.ndarray, chance: float) -> End:
    """The bootstrap-t interval, given the standard error of the sample and of each resample."""
    root, error = quantile(_pivots(estimate, replicates, scales), 1 - chance)
    return End(estimate - scale * root, scale * error) if scale else End(estimate, 0.0)


def nested(estimate: float, replicates: np.ndarray, scales: np.ndarray, num_inner: int, chance: float) -> End:
    """The bootstrap-t interval, when each standard error is itself from a bootstrap."""
    gaps = replicates - estimate
    scale = float(spread(gaps))
    if not scale:
        return End(estimate, 0.0)
    # The noise of few inner resamples widens the pivots as it widens Student's t, so they are read further in.
    adjusted = float(stdtr(num_inner - 1, ndtri(1 - chance)))
    stretch = ((gaps - gaps.mean()) / scale) ** 2 / 2
    root, error = quantile(_pivots(estimate, replicates, scales), adjusted, moves_scale=stretch)
    return End(estimate - scale * root, scale * error)


def _pivots(estimate: float, replicates: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """A resample without spread is infinitely many standard errors away, unless it agrees with the sample."""
    gaps, least = replicates - estimate, resolution(estimate, replicates)
    without_spread = np.where(np.abs(gaps) <= least, 0.0, np.copysign(np.inf, gaps))
    return np.divide(gaps, scales, out=without_spread, where=scales > least)


def quantile(
    values: np.ndarray, chance: float, moves_chance: np.ndarray | float = 0.0, moves_scale: np.ndarray | float = 0.0
) -> End:
    """A quantile, with its error by the delta method.

    The same replicates may also have set ``chance``, or a factor on the result: the last two arguments are each
    replicate's influence on those.
    """
    ordered, count = np.sort(values), len(values)
    value = float(_interpolate(ordered, np.array([chance]))[0])
    outermost = ordered[:2] if chance < 0.5 else ordered[-2:]
    if min(chance, 1 - chance) * (count + 1) < 1 - 1e-9 and outermost[0] != outermost[1]:
        return End(value, np.inf)  # the true quantile lies somewhere beyond all the replicates
    rank = np.clip(round(chance * count), 1, count - 1)
    influence = np.zeros(count) + moves_chance
    influence[np.argpartition(values, rank)[:rank]] -= 1
    # The spread of the quantile as its chance varies, which unlike a density also suits replicates with ties.
    nearby = _interpolate(ordered, chance + influence.std() / np.sqrt(count) * _NORMAL_GRID)
    if not np.isfinite(nearby).all():
        return End(value, 0.0 if (nearby == value).all() else np.inf)
    moves_value = spread(nearby) / influence.std() * influence + value * moves_scale / np.sqrt(count)
    return End(value, float(spread(moves_value)))


def _interpolate(ordered: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """The (B + 1) p-th smallest of B values, which may be infinite (Davison and Hinkley's convention)."""
    position = np.clip(np.round(chances * (len(ordered) + 1), 6) - 1, 0, len(ordered) - 1)
    below, above = ordered[np.floor(position).astype(int)], ordered[np.ceil(position).astype(int)]
    with np.errstate(invalid="ignore"):
        between = below + position % 1 * (above - below)
    return np.where(np.isinf(below), below, np.where(np.isinf(above), above, between))
