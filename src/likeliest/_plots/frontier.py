"""The error rates of the admissible rules for two populations."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from likeliest._plots.style import ACCENT, MAIN, OTHERS, plain_text, prepare

_COLOURS = (ACCENT, *OTHERS[1:])


class Placed(NamedTuple):
    """A user's rule with the half-widths of its 95% intervals, and the Bayes rule that it is set against."""

    name: Hashable
    errors: np.ndarray
    margins: np.ndarray
    prior: float
    bayes_errors: np.ndarray


def plot_error_frontier(frontier: np.ndarray, rules: Sequence[Placed], ax: Axes | None) -> Axes:
    """``frontier`` has the error rates in the first and second population in its columns."""
    ax = prepare(ax, height=5.5)
    # Small error rates would all sit in one corner of the whole square.
    reach = 4 * max([frontier.max(1).min(), *(rule.errors.max() for rule in rules)])
    reach = reach if 0 < reach < 0.5 else 1
    style = "o-" if len(frontier) <= 40 else "-"
    ax.plot(*frontier.T, style, color=MAIN, clip_on=reach < 1, label="admissible rules")
    for index, (name, errors, margins, prior, bayes) in enumerate(rules):
        colour = _COLOURS[index % len(_COLOURS)]
        is_beaten = (bayes <= errors + 1e-9).all() and (bayes < (errors - margins) * (1 - 1e-6)).any()
        verdict = "" if is_beaten else " (no rule is clearly better)"
        rates = (f"{rate:.3g}" + f" ± {margin:.1g}" * bool(margin) for rate, margin in zip(errors, margins))
        label = f"{plain_text(name)}: {', '.join(rates)}{verdict}"
        ax.plot(*errors, "X", color=colour, markersize=9, clip_on=False, label=label)
        if margins.any():
            ax.errorbar(errors[0], errors[1], xerr=margins[0], yerr=margins[1], fmt="none", color=colour)
        if is_beaten:
            ax.fill_between([0, errors[0]], errors[1], color=colour, alpha=0.1, linewidth=0)
            ax.plot(*np.column_stack([errors, bayes]), ":", color=colour)
            label = f"Bayes rule for prior {prior:.3g}: {bayes[0]:.3g}, {bayes[1]:.3g}"
            ax.plot(*bayes, "o", color=colour, markerfacecolor="white", markersize=8, clip_on=False, label=label)
    ax.set(xlim=(0, reach), ylim=(0, reach), aspect="equal")
    ax.set(xlabel="error rate in the first population", ylabel="error rate in the second population")
    ax.legend(frameon=False, loc="upper right")
    return ax
