"""Intervals for probabilities that were estimated by counting."""

import functools

from scipy.special import betaincinv


def clopper_pearson(count: float, trials: int) -> tuple[float, float]:
    """The exact 95% interval, which still gives an upper bound when the count is 0."""
    low = betaincinv(count, trials - count + 1, 0.025) if count else 0.0
    high = betaincinv(count + 1, trials - count, 0.975) if count < trials else 1.0
    return float(low), float(high)


@functools.lru_cache(maxsize=1024)
def band_radius(n: int, level: float) -> float:
    """The half-width of the Kolmogorov-Smirnov band about the distribution function of n values."""
    from scipy.stats import kstwo  # a slow import

    return float(kstwo.ppf(level, n))
