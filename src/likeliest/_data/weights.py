"""Columns of frequencies: how many times each row counts."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from likeliest._data.foreign import familiar
from likeliest._data.rows import MOST_REPEATED, Columns, length, take
from likeliest._data.samples import Column, is_table, read_table


def read_weights(sample: Any, column: Hashable, size: int, where: str, omit: bool | None) -> np.ndarray:
    """The frequencies in the named column of a sample of ``size`` rows."""
    if not is_table(sample := familiar(sample)):
        raise ValueError(f"{where} has no column {column!r} of weights, since it is not a table. Pass one with both.")
    return as_weights(read_table(sample, [column], where)[column], column, size, where, omit)


def as_weights(values: Column, column: Hashable, size: int, where: str, omit: bool | None) -> np.ndarray:
    """A checked copy. With ``omit``, a row whose weight is missing does not count."""
    if values.shape not in ((size,), (size, 1)):
        raise ValueError(f"{where} has {size} rows, but {column!r} has shape {values.shape}. Give each row one weight.")
    weights = np.array(values[:], float).ravel()
    if omit:
        weights[np.isnan(weights)] = 0
    for row in np.flatnonzero(~np.isfinite(weights) | (weights < 0)):
        found = "a missing weight" if np.isnan(weights[row]) else f"the weight {weights[row]:g}"
        raise ValueError(f"{where} has {found} in row {row} of {column!r}. Give each row a finite count of 0 or more.")
    if not weights.any():
        raise ValueError(f"{where} has only weights of 0 in {column!r}. Leave it out, or pass some observations.")
    if weights.sum() < 1 + 1e-6 and (weights % 1).any():
        raise ValueError(
            f"{where} has weights in {column!r} that add up to {weights.sum():.3g}, but they are taken as numbers of "
            "observations. Multiply proportions by the size of the sample."
        )
    return weights


def whole_counts(weights: np.ndarray) -> np.ndarray:
    """Counts in the same proportions that can be repeated. Those that already can be are unchanged."""
    total = min(np.ceil(weights.sum()), MOST_REPEATED)
    return np.diff(np.round(weights.cumsum() * (total / weights.sum())), prepend=0)


def runs(columns: Columns) -> tuple[Columns, np.ndarray]:
    """The opposite of repeating rows: one of each run of equal rows, and the run's length."""
    changes = [(column[1:] != column[:-1]).any(tuple(range(1, column.ndim))) for column in columns.values()]
    starts = np.flatnonzero(np.append(True, np.logical_or.reduce(changes)))
    return take(columns, starts), np.diff(starts, append=length(columns))
