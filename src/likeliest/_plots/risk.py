"""Risk against sample size."""

import numpy as np
from matplotlib.axes import Axes

from likeliest._plots.style import ACCENT, MAIN, prepare


def plot_risk_curve(sizes: np.ndarray, risks: np.ndarray, approximation: np.ndarray | None, ax: Axes | None) -> Axes:
    """``risks`` has the value and the two ends of its interval in its columns."""
    ax = prepare(ax)
    ax.plot(sizes, risks[:, 0], ".-", color=MAIN, label="risk, with 95% interval")
    ax.fill_between(sizes, risks[:, 1], risks[:, 2], color=MAIN, alpha=0.25, linewidth=0)
    if approximation is not None:
        ax.plot(sizes, approximation, "--", color=ACCENT, label="normal approximation (Zhuk and Dus)")
    ax.set(yscale="log", xlabel="observations in each sample", ylabel="probability of a wrong choice")
    ax.legend(frameon=False)
    return ax
