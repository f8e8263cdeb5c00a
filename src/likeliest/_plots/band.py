"""An empirical distribution function inside its confidence band."""

import numpy as np
from matplotlib.axes import Axes

from likeliest._plots.style import MAIN, prepare

_RESOLUTION = 1000


def plot_band(
    x: np.ndarray, ecdf: np.ndarray, lower: np.ndarray, upper: np.ndarray, label: str, ax: Axes | None
) -> Axes:
    """One band, on labelled axes."""
    ax = prepare(ax)
    draw_band(ax, x, ecdf, lower, upper, MAIN, label)
    ax.set(xlabel="x", ylabel="cumulative probability")
    ax.legend(frameon=False, loc="lower right")
    return ax


def draw_band(
    ax: Axes, x: np.ndarray, ecdf: np.ndarray, lower: np.ndarray, upper: np.ndarray, colour: str, label: str | None
) -> None:
    """Add steps that rise at the increasing values ``x``, with a little of the flat stretch on either side."""
    kept = _visible_steps(x, ecdf)
    margin = 0.04 * (x[-1] - x[0]) or 0.5
    radius = max(np.max(upper - ecdf), np.max(ecdf - lower))
    edges = np.r_[x[0] - margin, x[kept], x[-1] + margin]
    kept = np.r_[kept, kept[-1]]
    ax.fill_between(
        edges, np.r_[0, lower[kept]], np.r_[radius, upper[kept]], step="post", color=colour, alpha=0.2, linewidth=0
    )
    ax.plot(edges, np.r_[0, ecdf[kept]], drawstyle="steps-post", color=colour, label=label)


def _visible_steps(x: np.ndarray, ecdf: np.ndarray) -> np.ndarray:
    """The indices of enough steps that the curve moves by less than a pixel when the rest are left out."""
    if len(x) <= 2 * _RESOLUTION:
        return np.arange(len(x))
    across = np.searchsorted(x, np.linspace(x[0], x[-1], _RESOLUTION))
    upward = np.searchsorted(ecdf, np.linspace(0, 1, _RESOLUTION))
    return np.unique(np.minimum(np.r_[across, upward], len(x) - 1))
