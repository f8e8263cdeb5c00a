"""Columns of frequencies: how many times each row counts."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from likeliest._data.foreign import familiar
from likeliest._data.rows import Columns, length, take
from likeliest._data.samples import Column, is_table, read_table

MOST_REPEATED = 10**7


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
    return weights


def repeated(columns: Columns, counts: np.ndarray) -> Columns | None:
    """Each row as often as it counts; None if the counts are fractions or too many."""
    if (counts % 1).any() or counts.sum() > MOST_REPEATED:
        return None
    return {name: column.repeat(counts.astype(int), axis=0) for name, column in columns.items()}


def runs(columns: Columns) -> tuple[Columns, np.ndarray]:
    """The opposite of :func:`repeated`: one of each run of equal rows, and the run's length."""
    changes = [(column[1:] != column[:-1]).any(tuple(range(1, column.ndim))) for column in columns.values()]
    starts = np.flatnonzero(np.append(True, np.logical_or.reduce(changes)))
    return take(columns, starts), np.diff(starts, append=length(columns))
