"""How far each score may be from its population value, and what follows for the choice of the best.

Log densities are skewed. A small sample that has missed the long tail looks both better and more
precise than it is, so its own variance and skewness cannot be taken at face value. Both are drawn
towards those of the other samples, and the variance is let grow on the side of the long tail, as in
Wilson's interval for a proportion. ``docs/uncertainty.md`` gives the formulas, and
``benchmarks/confidence.py`` is the simulation by which the constants below were chosen.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit

from likeliest._numerics.ties import rounding
from likeliest.criteria._scores import Scores

_SKEW_BIAS = 14  # a sample of n shows about n / (n + this) of a large skewness
_SKEW_LIMIT = 4
_SKEW_PRIOR, _SKEW_PRIOR_ROWS = 3, 20
_SKEW_VOTE_ROWS = 40  # the most that one sample counts for in the common skewness
_SKEW_COMMON_ROWS = 100  # what the common skewness counts for against a sample's own
_SPREAD_PRIOR, _SPREAD_PRIOR_SAMPLES = 1.5, 3  # the variance of log variances between samples
_DEGREES_KEPT = 2 / 3  # a variance of skewed values is noisier than a chi-square
_FALL_KEPT = 0.5
_RIVALS = 128
_DOMINATED = (0.5, 0.85)
_MOST_SQUEEZED = 0.1
_LOWEST = -1e120


@dataclass(frozen=True)
class Errors:
    """The law of each population value about its estimate: a Student t, stretched on one side.

    A score of -inf is certainly not the best, and takes no part. Samples run along the last axis; the p-values
    allow for leading axes of separate problems.
    """

    score: np.ndarray
    scale: np.ndarray
    degrees: np.ndarray
    """Degrees of freedom; 0 for a single observation, which says nothing about its own spread."""
    stretch: np.ndarray
    """The change in variance, as a share, for each scale that the truth is above the score, if that is a rise."""
    squeeze: np.ndarray
    """The same if it is a fall. A few outliers that drag a score down do not also make a high truth plausible."""

    def only(self, chosen: np.ndarray) -> "Errors":
        fields = self.score, self.scale, self.degrees, self.stretch, self.squeeze
        return Errors(*(np.take_along_axis(field, chosen, -1) for field in fields))

    def replicate(self, index: int) -> "Errors":
        return Errors(*(field[index] for field in vars(self).values()))

    def cdf(self, grid: np.ndarray) -> np.ndarray:
        """The probability that each population value (rows) is at most each point (columns)."""
        distance = (grid - self.score[:, None]) / self.scale[:, None]
        return stdtr(np.maximum(self.degrees, 1)[:, None], _unstretch(distance, self._change(distance)))

    def quantile(self, chance: np.ndarray | float) -> np.ndarray:
        """The inverse of :meth:`cdf`."""
        t = stdtrit(np.maximum(self.degrees, 1)[:, None], chance)
        half = self._change(t) / 2
        factor = np.where(half > 0, half + np.hypot(1, half), 1 / (np.hypot(1, half) + np.abs(half)))
        return self.score[:, None] + self.scale[:, None] * t * np.maximum(factor, _MOST_SQUEEZED)

    def _change(self, distance: np.ndarray) -> np.ndarray:
        return np.maximum(self.stretch[:, None] * distance, 0) + np.minimum(self.squeeze[:, None] * distance, 0)


def _unstretch(distance: np.ndarray, change: np.ndarray) -> np.ndarray:
    return distance / np.sqrt(np.maximum(1 + change, _MOST_SQUEEZED**2))


def errors_of_scores(scores: Scores) -> tuple[Errors, Errors]:
    """A cautious view and a central one: a set must cover in the worst case, a probability be right on average."""
    n, possible, simulated = np.maximum(scores.pieces, 1), np.isfinite(scores.value), scores.monte_carlo_error
    score = np.where(possible, np.maximum(scores.value, _LOWEST), scores.value)
    size = np.where(possible, np.abs(score), 0)
    deviation = np.minimum(scores.error * np.sqrt(n), -_LOWEST)  # of one piece's influence
    varies = possible & (deviation > rounding(size))
    deviation, own_skew = np.where(varies, deviation, 1.0), np.where(varies, scores.skewness, 0)
    skew = _moderate_skewness(own_skew, n, varies)
    overall = _overall_deviation(np.where(possible, score, 0), n * possible, np.where(varies, deviation, 0))
    moderated, weight = _moderate_deviation(deviation, skew, n, varies)
    borrowed = np.where((n > 1) & varies.any(-1, keepdims=True), moderated, overall)
    central = np.maximum(np.where(varies, deviation, borrowed) / np.sqrt(n), rounding(size))
    cautious, stretch = np.maximum(central, borrowed / np.sqrt(n)), weight * skew / np.sqrt(n)
    if simulated is not None:
        central, cautious = np.hypot(central, simulated), np.hypot(cautious, simulated)
    squeeze = own_skew / np.sqrt(np.maximum(n - 1, 1))  # near 1 in size if one value makes all the variance
    squeeze *= np.interp(np.abs(squeeze), _DOMINATED, (0, 1))
    if scores.rise is not None:
        stretch = np.minimum(stretch, -scores.rise / cautious)
        squeeze = np.minimum(squeeze, -_FALL_KEPT * scores.fall / cautious)
    return Errors(score, cautious, n - 1.0, stretch, squeeze), Errors(score, central, n - 1.0, stretch / 2, squeeze)


def _total(values: np.ndarray) -> np.ndarray:
    return values.sum(-1, keepdims=True)


def _moderate_skewness(own: np.ndarray, n: np.ndarray, varies: np.ndarray) -> np.ndarray:
    own = np.clip(own * (1 + _SKEW_BIAS / n), -_SKEW_LIMIT, _SKEW_LIMIT)
    votes = np.minimum(n, _SKEW_VOTE_ROWS) * varies
    seen, voters = _total(votes * own), _total(votes)
    prior = np.where(seen > voters, _SKEW_PRIOR, -_SKEW_PRIOR)  # the long tail is the lower one unless the data object
    common = (seen + prior * _SKEW_PRIOR_ROWS) / (voters + _SKEW_PRIOR_ROWS)
    return (n * varies * own + _SKEW_COMMON_ROWS * common) / (n * varies + _SKEW_COMMON_ROWS)


def _moderate_deviation(
    deviation: np.ndarray, skew: np.ndarray, n: np.ndarray, varies: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Empirical Bayes on the log variances; also the weight that each sample's own variance keeps."""
    noise = (2 + 1.5 * skew**2) / np.maximum(n - 1, 1)  # the kurtosis of a gamma law with this skewness
    log_variance = 2 * np.log(deviation) + np.minimum(noise / 2, 1)
    spread = np.array(_SPREAD_PRIOR)
    for _ in range(3):
        weight = varies * spread / (spread + noise)
        centre = _total(weight * log_variance) / np.maximum(_total(weight), 1e-300)
        explained = _total(weight**2 * (log_variance - centre) ** 2 / 2 + weight * noise)
        spread = (_SPREAD_PRIOR_SAMPLES * _SPREAD_PRIOR + explained) / (_SPREAD_PRIOR_SAMPLES + _total(varies))
    return np.exp((centre + weight * (log_variance - centre)) / 2), weight


def _overall_deviation(score: np.ndarray, n: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """The standard deviation of all rows together: the spread if all the samples had one law."""
    between = np.sqrt(n) * (score - _total(n * score) / np.maximum(_total(n), 1))
    parts = np.concatenate([np.sqrt(np.maximum(n - 1, 0)) * deviation, between], axis=-1)
    return np.hypot.reduce(parts, axis=-1, keepdims=True) / np.sqrt(np.maximum(_total(n) - 1, 1))


def p_values(errors: Errors) -> np.ndarray:
    """That no other is better: each against its strongest rival, with Sidak's correction for their number."""
    possible = np.isfinite(errors.score)
    errors = dataclasses.replace(errors, score=np.where(possible, errors.score, 0), degrees=errors.degrees * possible)
    strength = np.where(errors.degrees > 0, errors.score - 3 * errors.scale, -np.inf)
    strongest = errors.only(np.argsort(-strength, kind="stable")[..., :_RIVALS])
    each = Errors(*(field[..., None] for field in vars(errors).values()))
    rivals = Errors(*(field[..., None, :] for field in vars(strongest).values()))
    scale = np.hypot(each.scale, rivals.scale)
    own, other = (each.scale / scale) ** 2, (rivals.scale / scale) ** 2
    stretch = (np.maximum(each.stretch, 0) + np.minimum(each.squeeze, 0)) * own**1.5
    stretch += (np.maximum(-rivals.stretch, 0) + np.minimum(-rivals.squeeze, 0)) * other**1.5
    degrees = _DEGREES_KEPT / (own**2 / np.maximum(each.degrees, 1) + other**2 / np.maximum(rivals.degrees, 1))
    lead = rivals.score - each.score
    is_ahead = (lead > rounding(rivals.score)) & (each.degrees > 0) & (rivals.degrees > 0)
    single = np.where(is_ahead, stdtr(degrees, -_unstretch(lead / scale, stretch * lead / scale)), 1.0).min(-1)
    with np.errstate(divide="ignore"):
        return possible * -np.expm1(np.maximum(_total(possible) - 1, 1) * np.log1p(-single))


def chance_of_highest(errors: Errors) -> np.ndarray:
    """The probability that each has the highest population value, in one replicate."""
    possible, chances = np.flatnonzero(np.isfinite(errors.score)), np.zeros(len(errors.score))
    chances[possible] = _integrate_highest(errors.only(possible))
    return chances


def _integrate_highest(errors: Errors) -> np.ndarray:
    """Integrate over the value of the highest, on a grid refined until no cell holds much of its law."""
    leaders = errors.only(np.argsort(-errors.score, kind="stable")[:4])
    grid = np.unique(np.append(leaders.quantile(ndtr(np.linspace(-7.5, 7.5, 61))), errors.quantile(1 - 1e-12).max()))
    log_cdf = np.log(np.maximum(errors.cdf(grid), 1e-300))
    for _ in range(200):
        middles = ((grid[1:] + grid[:-1]) / 2)[np.diff(np.exp(log_cdf.sum(0))) > 1 / 256]
        middles = np.setdiff1d(middles, grid)
        if not len(middles):
            break
        grid = np.append(grid, middles)
        order = grid.argsort()
        grid, log_cdf = grid[order], np.hstack([log_cdf, np.log(np.maximum(errors.cdf(middles), 1e-300))])[:, order]
    # Within a cell, each takes the share of the highest's mass that its own CDF's growth accounts for.
    growth = np.maximum(np.diff(log_cdf), 0)
    total = growth.sum(0)
    mass = np.exp(log_cdf[:, 1:].sum(0)) * -np.expm1(-total)
    chances = growth @ (mass / np.where(total > 0, total, 1))
    return chances / chances.sum()
