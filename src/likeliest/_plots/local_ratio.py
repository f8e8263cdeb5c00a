"""Draws of a local log likelihood ratio against their normal limit."""

import numpy as np
from matplotlib.axes import Axes

from likeliest._plots.style import ACCENT, MAIN, prepare

_MOST_BINS = 60


def plot_local_ratio(draws: np.ndarray, loc: float, scale: float, n: int, ax: Axes | None) -> Axes:
    """A histogram under the density of N(loc, scale^2)."""
    ax = prepare(ax)
    ax.hist(draws, _bin_edges(draws).tolist(), density=True, color=MAIN, alpha=0.45, label=f"simulated, n = {n:,}")
    label = f"limit, N({loc:.3g}, {scale**2:.3g})"
    if scale:
        z = np.linspace(-4, 4, 201)
        ax.plot(loc + scale * z, np.exp(-(z**2) / 2) / (scale * np.sqrt(2 * np.pi)), color=ACCENT, label=label)
    else:
        ax.axvline(loc, color=ACCENT, label=label)
    ax.set(xlabel="log likelihood ratio $Z_n(h)$", ylabel="density")
    ax.margins(y=0.2)  # room for the legend
    ax.legend(frameon=False, loc="upper left")
    return ax


def _bin_edges(draws: np.ndarray) -> np.ndarray:
    """Counts give draws on a lattice, and bins that held unequal numbers of its points would look like a comb."""
    low, span = draws.min(), np.ptp(draws) or 1.0
    width = span / min(2 * len(draws) ** (1 / 3) + 4, _MOST_BINS)
    gaps = np.diff(np.sort(draws))
    step = max(gaps[gaps > 1e-9 * span].min(initial=span), 1e-3 * width)
    width = step * max(round(width / step), 1) if step < span / 2 else width
    return low - min(step, width) / 2 + width * np.arange(span / width + 2)
