"""A user's prior and loss, by position or by label."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

_SUM_TOLERANCE = 1e-6  # thirds in float32 must pass


def read_prior(prior: Any, labels: Sequence[Hashable]) -> np.ndarray:
    """One probability for each population; equal by default."""
    if prior is None:
        return np.full(len(labels), 1 / len(labels))
    values = _numbers(_in_order(prior, labels, "prior"), (len(labels),), "prior", "one probability for each")
    if abs(values.sum() - 1) > _SUM_TOLERANCE:
        raise ValueError(f"prior must sum to 1, but it sums to {values.sum():.8g}. Divide it by its sum.")
    return values if abs(values.sum() - 1) < 1e-15 else values / values.sum()


def read_loss(loss: Any, labels: Sequence[Hashable]) -> np.ndarray:
    """A matrix with the true population in its rows and the chosen one in its columns; 0-1 loss by default."""
    if loss is None:
        return 1 - np.eye(len(labels))
    rows = _in_order(dict(loss.iterrows()) if isinstance(loss, pd.DataFrame) else loss, labels, "loss")
    if isinstance(rows, list | tuple):
        rows = [_in_order(row, labels, "A row of loss") for row in rows]
    values = _numbers(rows, (len(labels),) * 2, "loss", "a row (true) and a column (chosen) for each")
    if not np.ptp(values, axis=1).any():
        raise ValueError("loss is the same whatever is chosen, so no rule is best. Make mistakes cost more.")
    return values


def _in_order(values: Any, labels: Sequence[Hashable], name: str) -> Any:
    if not isinstance(values, Mapping | pd.Series):
        return values
    by_label = dict(values.items())
    if by_label.keys() != set(labels) or len(values) != len(labels):
        raise ValueError(
            f"{name} has the labels {list(values.keys())}, but the populations are {list(labels)}. "
            "Use their labels, or pass a list in their order."
        )
    return [by_label[label] for label in labels]


def _numbers(values: Any, shape: tuple[int, ...], name: str, layout: str) -> np.ndarray:
    wanted = f"{name} must have shape {shape}, {layout} population"
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{wanted}, but its rows have different lengths.") from None
    if array.dtype.kind not in "biufO" or not all(hasattr(value, "__float__") for value in array.flat):
        raise TypeError(f"{name} must hold numbers, not {values!r:.80}.")
    array = array.astype(float)
    if array.shape != shape:
        raise ValueError(f"{wanted}, not {array.shape}.")
    is_bad = ~((array >= 0) & (array < np.inf))
    if is_bad.any():
        raise ValueError(f"{name} must be finite and not negative, but it holds {array[is_bad][0]}.")
    return array
