"""The interval for a probability that was estimated by counting."""

from scipy.special import betaincinv


def clopper_pearson(count: float, trials: int) -> tuple[float, float]:
    """The exact 95% interval, which still gives an upper bound when the count is 0."""
    low = betaincinv(count, trials - count + 1, 0.025) if count else 0.0
    high = betaincinv(count + 1, trials - count, 0.975) if count < trials else 1.0
    return float(low), float(high)
