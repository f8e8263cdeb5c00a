"""Scores with their intervals."""

from collections.abc import Hashable, Sequence

import numpy as np
from matplotlib.axes import Axes

from likeliest._plots.style import ACCENT, MAIN, MUTED, plain_text, prepare

_MOST_LABELS = 80


def plot_scores(
    labels: Sequence[Hashable],
    scores: np.ndarray,
    intervals: np.ndarray,
    in_set: np.ndarray,
    best: int,
    level: float,
    ax: Axes | None,
) -> Axes:
    """One row for each sample, in the order given."""
    ax = prepare(ax, height=1.6 + 0.22 * min(len(labels), _MOST_LABELS), beside=labels)
    rows, possible = np.arange(len(labels)), np.isfinite(scores)
    kinds = [
        (rows == best, "best", ACCENT, "D"),
        (in_set & (rows != best), f"also in the {100 * level:g}% set", MAIN, "o"),
        (~in_set & possible, "ruled out", MUTED, "x"),
    ]
    for chosen, name, colour, marker in kinds:
        if chosen.any():
            ax.hlines(rows[chosen], *intervals[chosen].T, color=colour)
            ax.plot(scores[chosen], rows[chosen], marker, color=colour, label=name, zorder=4 if name == "best" else 3)
    if not possible.all():
        edge = np.full((~possible).sum(), 0.015)
        ax.plot(edge, rows[~possible], "<", color=MUTED, label="impossible", transform=ax.get_yaxis_transform())
    step = -(-len(labels) // _MOST_LABELS)
    shown = rows[best % step :: step]
    ax.set_yticks(shown, [plain_text(labels[row]) for row in shown])
    ax.set(
        ylim=(len(labels) - 0.4, -0.6),
        ylabel="sample",
        xlabel=f"score with {100 * level:g}% interval (higher is better)",
    )
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, handletextpad=0.2, columnspacing=1)
    return ax
