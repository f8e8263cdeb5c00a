"""Risk against sample size, or against any axis of a study."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from likeliest._plots.style import ACCENT, MAIN, OTHERS, add_legend, plain_text, prepare

_DASHES, _MARKERS = ("-", "--", ":", "-."), "os^Dv"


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


def plot_risk_lines(
    x: np.ndarray,
    curves: np.ndarray,
    groups: Sequence[str],
    criteria: Sequence[str],
    name: str,
    log: bool,
    ax: Axes | None,
) -> Axes:
    """``curves`` has the risk and the ends of its interval on the last of its axes (groups, criteria, x, 3)."""
    is_crowded = len(groups) * len(criteria) > 3
    ax = prepare(ax, beside=[f"{name}, {group}" for name in criteria for group in groups] if is_crowded else ())
    colours, is_numeric = (MAIN, ACCENT, *OTHERS[1:]), x.dtype.kind in "if"
    places = x if is_numeric else np.arange(len(x))
    for group, criterion in np.ndindex(curves.shape[:2]):
        hue, dash = (criterion, group) if len(criteria) > 1 else (group, group // len(colours))
        (risk, low, high), colour = curves[group, criterion].T, colours[hue % len(colours)]
        label = ", ".join(plain_text(part) for part in (criteria[criterion], groups[group]) if part)
        style = _DASHES[dash % len(_DASHES)]
        ax.plot(
            places,
            risk,
            marker=_MARKERS[hue % len(_MARKERS)],
            markerfacecolor="none",  # so that lines which coincide can be seen to
            linestyle=style,
            color=colour,
            label=label,
        )
        if len(x) > 1:
            ax.fill_between(places, low, high, color=colour, alpha=0.2, linewidth=0)
        else:
            ax.vlines(places, low, high, color=colour)
    if not is_numeric:
        ax.set_xticks(places, [plain_text(label) for label in x], rotation=20, ha="right")
    elif len(x) > 2 and x[-1] >= 20 * x[0] > 0 and np.median(x) < x[-1] / 3:  # the values were spaced by ratios
        ax.set_xscale("log")
        if len(x) <= 10:
            ax.set_xticks(x, [f"{value:g}" for value in x])
            ax.set_xticks([], minor=True)
    ax.set(
        xlabel=plain_text(name),
        ylabel="risk, with 95% band",
        yscale="log" if log else "linear",
    )
    add_legend(ax, ax.lines, is_crowded)
    return ax
