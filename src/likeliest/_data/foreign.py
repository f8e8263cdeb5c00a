"""Polars' and PyArrow's tables and columns. Narwhals is imported only once one of them is met."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd


def is_foreign(value: Any) -> bool:
    return type(value).__module__.startswith(("polars.", "pyarrow."))


def familiar(value: Any) -> Any:
    """A foreign table as a mapping of columns, and a foreign column as an array; anything else as it is."""
    if not is_foreign(value):
        return value
    import narwhals.stable.v2 as nw

    if type(value).__module__.startswith("pyarrow."):
        import pyarrow as pa

        value = pa.table(value) if isinstance(value, pa.RecordBatch) else value
        value = pa.chunked_array([value]) if isinstance(value, pa.Array) else value
    found = nw.from_native(value, allow_series=True, pass_through=True)
    if isinstance(found, nw.LazyFrame):
        raise TypeError("A lazy table has no rows yet. Call its collect method first.")
    if isinstance(found, nw.DataFrame):
        return ForeignTable(found)
    if not isinstance(found, nw.Series):
        return value
    # The categories of Polars' Categorical are in no order of the user's, unlike an Enum's or an Arrow dictionary's.
    if found.dtype == nw.Enum:
        return pd.Categorical(found.to_numpy(), found.cat.get_categories().to_list())
    if found.dtype == nw.Categorical and found.implementation.is_pyarrow():
        return value.to_pandas().array
    return found.to_numpy()


class ForeignTable(Mapping[str, Any]):
    """Only the columns that are asked for are converted."""

    def __init__(self, frame: Any) -> None:
        self._frame, self._names = frame, frame.columns

    def __getitem__(self, name: str) -> Any:
        return familiar(self._frame.get_column(name).to_native())

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def is_polars_groupby(value: Any) -> bool:
    return is_foreign(value) and hasattr(value, "named_by")


def polars_groups(grouped: Any) -> list[tuple[Any, Any]]:
    """Sorted by key, with nulls last, unless the order was asked for: Polars' own changes from run to run."""
    groups = list(grouped)
    return groups if grouped.maintain_order else sorted(groups, key=lambda g: [(k is None, k) for k in g[0]])


def polars_keys(grouped: Any) -> list[str]:
    """The columns that are grouped on as they stand."""
    keys = [key for own in grouped.by for key in (own if isinstance(own, list | tuple) else [own])]
    keys += grouped.named_by.values()
    columns = [key.meta.output_name() for key in keys if hasattr(key, "meta") and key.meta.is_column()]
    return columns + [key for key in keys if isinstance(key, str)]
