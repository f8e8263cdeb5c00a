"""The risk when each sample's mean has a known continuous law: one integral, taken in log space."""

from collections.abc import Callable

import numpy as np

from likeliest._numerics.contest import log_sum
from likeliest._numerics.tails import NEVER

Laws = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From points to the log density and the log CDF of each sample's statistic there (samples by points)."""

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(14)
# The two highest Legendre coefficients of the integrand show whether the rule has resolved it.
_ROUGHNESS = (np.polynomial.legendre.legvander(_NODES, 13)[:, -2:] * _WEIGHTS[:, None]).T
_OFFSETS = np.array([-40, -12, -6, -3, 0, 3, 6, 12, 40])


def log_chance_of_upset(
    laws: Laws, centres: np.ndarray, scales: np.ndarray, is_best: np.ndarray, top: float = np.inf
) -> float:
    """That the highest statistic, which is at most ``top``, belongs to a sample outside ``is_best``."""
    # Rounding lets samples with like scales share their edges.
    grain = 2 ** np.floor(np.log2(2 * scales))[:, None]
    edges = np.unique(np.minimum(np.round((centres[:, None] + scales[:, None] * _OFFSETS) / grain) * grain, top))
    low, high, total = edges[:-1], edges[1:], NEVER
    for remaining in reversed(range(40)):
        half = (high - low) / 2
        points = ((low + half)[:, None] + half[:, None] * _NODES).ravel()
        log_density, log_cdf = (np.maximum(values, NEVER) for values in laws(points))
        padded = np.pad(log_cdf, ((1, 1), (0, 0)))  # taking each from the total would lose the digits of the others
        others = (padded[:-2].cumsum(0) + padded[:1:-1].cumsum(0)[::-1])[~is_best]
        terms = log_sum(log_density[~is_best] + others, 0).reshape(len(low), -1) + np.log(half)[:, None]
        peak = terms.max(1)
        scaled = np.exp(terms - peak[:, None])
        cells = peak + np.log(scaled @ _WEIGHTS)
        estimate = np.logaddexp(total, log_sum(cells))
        roughness = np.abs(scaled @ _ROUGHNESS.T).sum(1) / (scaled @ _WEIGHTS)
        # Between the nodes of a steep cell may hide a peak far above any of them.
        hidden = np.minimum(np.abs(np.diff(terms)).max(1), 1e100) * (roughness > 1e-2)
        split = (roughness > 1e-6) & (cells + hidden + np.log(roughness + 1e-300) > estimate - 18) & (remaining > 0)
        split &= cells >= np.sort(cells)[-min(len(cells), 64)]
        total = np.logaddexp(total, log_sum(np.append(cells[~split], NEVER)))
        if not split.any():
            break
        cuts = low[split, None] + half[split, None] * np.linspace(0, 2, 5)
        low, high = cuts[:, :-1].ravel(), cuts[:, 1:].ravel()
    return float(min(total, 0.0))
