"""Columns of text or categories, as the codes 0, 1, ..."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd


def as_categories(values: Any) -> pd.Categorical | None:
    """None unless the column holds categories, or text and nothing else."""
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        return pd.Categorical(values)
    if isinstance(values, list | tuple):
        may_be_text = any(isinstance(value, str) for value in values[:100])
    else:
        may_be_text = getattr(dtype, "kind", "f") in "OUT" and np.ndim(values) == 1
    is_text = may_be_text and pd.api.types.infer_dtype(objects := np.array(values, object)) == "string"
    return pd.Categorical(objects) if is_text else None


def common_levels(columns: Sequence[Any]) -> pd.Index | None:
    """The categories of a column that has them all, and otherwise all of them sorted. None if there are none."""
    found = [own.categories for own in map(as_categories, columns) if own is not None]
    if not found:
        return None
    every = found[0].append(found[1:]).unique()
    longest = max(found, key=len)
    return longest if len(longest) == len(every) else every.sort_values()


def as_codes(values: Any, levels: pd.Index, where: str, other: str) -> np.ndarray:
    """Each value's place among the levels, and NaN for a missing one. ``other`` is what the levels came from."""
    own = pd.Categorical(values)
    codes = np.append(levels.get_indexer(own.categories), np.nan)[own.codes]
    for row in np.flatnonzero(codes < 0):
        raise unknown_level(own.tolist()[row], row, where, other)
    return codes


def unknown_level(level: Any, row: int | np.integer, where: str, other: str) -> ValueError:
    return ValueError(f"{where} has the level {level!r} in row {row}, which {other} lacks. Correct or remove it.")
