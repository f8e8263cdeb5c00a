"""The look that all plots share."""

from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes

ACCENT, MAIN, MUTED = "#D55E00", "#0072B2", "#8C8C8C"
OTHERS = (MAIN, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#5D3A9B")
_LONGEST_LABEL = 100
_INCHES_FOR_A_LETTER = 0.075


def prepare(ax: Axes | None, height: float = 4.0, beside: Iterable[object] = ()) -> Axes:
    """The given axes without their top and right edges, or those of a new figure with room for labels ``beside`` it."""
    if ax is None:
        longest = max((len(plain_text(label)) for label in beside), default=0)
        _, ax = plt.subplots(figsize=(7.0 + _INCHES_FOR_A_LETTER * max(longest - 12, 0), height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def add_legend(ax: Axes, handles: Sequence[Artist], is_beside: bool, loc: str = "best") -> None:
    """The handles are listed because Matplotlib would leave out a label that starts with an underscore."""
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if is_beside else {"loc": loc}
    ax.legend(handles, [str(handle.get_label()) for handle in handles], frameon=False, fontsize="small", **place)


def plain_text(label: object) -> str:
    """A label as typed, never read as mathematics, and shortened in the middle if it would crowd the plot."""
    text = str(label)
    if len(text) > _LONGEST_LABEL:
        text = f"{text[: _LONGEST_LABEL // 2]}…{text[-_LONGEST_LABEL // 2 :]}"
    return text.replace("$", r"\$")
