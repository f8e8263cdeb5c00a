"""Each sample's distribution function against the hypothesis's."""

from collections.abc import Hashable, Sequence

import numpy as np
from matplotlib.axes import Axes

from likeliest._plots.band import draw_band
from likeliest._plots.style import ACCENT, MUTED, OTHERS, add_legend, plain_text, prepare

Curve = tuple[np.ndarray, np.ndarray]


def plot_ecdfs(
    labels: Sequence[Hashable],
    curves: Sequence[Curve],
    ranking: np.ndarray,
    hypothesis: Curve | None,
    radius: float,
    level: float,
    name: str,
    ax: Axes | None,
) -> Axes:
    """The best sample has a band of that ``radius``; those next in the ``ranking`` are named, and the rest are grey."""
    named = [str(labels[index]) for index in ranking[: 1 + len(OTHERS)]]
    is_crowded = len(named) > 5 or max(map(len, named)) > 16
    ax = prepare(ax, beside=[f"{label:<34}" for label in named] if is_crowded else ())
    shown = [*(curves[index] for index in ranking[: 1 + len(OTHERS)]), *([hypothesis] if hypothesis else [])]
    ends = np.array([x[ecdf.searchsorted([0.01, 0.99])] for x, ecdf in shown])
    margin = 0.05 * np.ptp(ends) or 0.5
    left, right = ends.min() - margin, ends.max() + margin
    x, ecdf = curves[ranking[0]]
    label = plain_text(named[0]) + ("\n" if is_crowded else " ") + f"(best, with {100 * level:g}% band)"
    draw_band(ax, x, ecdf, np.maximum(ecdf - radius, 0), np.minimum(ecdf + radius, 1), ACCENT, label)
    handles = [ax.lines[-1]]
    for place, index in enumerate(ranking[1:]):
        x, ecdf = curves[index]
        is_named = place < len(OTHERS)
        (line,) = ax.step(
            np.r_[min(x[0], left), x, max(x[-1], right)],
            np.r_[0, ecdf, 1],
            where="post",
            color=OTHERS[place] if is_named else MUTED,
            linewidth=1.1 if is_named else 0.4,
            zorder=1.9 if is_named else 1.5,
            label=plain_text(labels[index]) if is_named else f"{len(ranking) - 1 - len(OTHERS)} more",
        )
        handles += [line] * (place <= len(OTHERS))
    if hypothesis is not None:
        handles += ax.plot(
            np.r_[hypothesis[0][0], hypothesis[0]],
            np.r_[0, hypothesis[1]],
            "--",
            color="black",
            zorder=3,
            label="hypothesis",
        )
    ax.set(xlim=(left, right), xlabel=plain_text(name), ylabel="cumulative probability")
    add_legend(ax, handles, is_crowded, "lower right")
    return ax
