"""The look that all plots share."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

ACCENT, MAIN, MUTED = "#D55E00", "#0072B2", "#8C8C8C"
OTHERS = (MAIN, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#5D3A9B")
_LONGEST_LABEL = 40


def prepare(ax: Axes | None, height: float = 4.0) -> Axes:
    """The given axes, or those of a new figure, without their top and right edges."""
    if ax is None:
        _, ax = plt.subplots(figsize=(7.0, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain_text(label: object) -> str:
    """A label as typed, never read as mathematics, and shortened in the middle if it would crowd the plot."""
    text = str(label)
    if len(text) > _LONGEST_LABEL:
        text = f"{text[: _LONGEST_LABEL // 2]}…{text[-_LONGEST_LABEL // 2 :]}"
    return text.replace("$", r"\$")
