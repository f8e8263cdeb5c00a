"""Reading the forms in which users hold their samples, without copying large arrays."""

from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy, Resampler, SeriesGroupBy

from likeliest._data.chunked import Chunked
from likeliest._data.foreign import familiar, is_foreign, is_polars_groupby, polars_groups, polars_keys
from likeliest._data.rows import Shape

Column = Any
"""An array of numbers, or anything with a ``shape`` that gives one when it is sliced by rows."""


def labelled(collection: Any, name: str) -> tuple[Sequence[Hashable], list[Any]]:
    """The labels and members of a sequence, a mapping, or a group-by of pandas or Polars."""
    if isinstance(collection, Mapping):
        return list(collection), list(collection.values())
    if isinstance(collection, SeriesGroupBy | DataFrameGroupBy | Resampler) or is_polars_groupby(collection):
        groups = polars_groups(collection) if is_foreign(collection) else collection
        groups = [(key[0] if isinstance(key, tuple) and len(key) == 1 else key, rows) for key, rows in groups]
        groups = [
            (key.item() if isinstance(key, np.number | np.bool_) else key, rows) for key, rows in groups if len(rows)
        ]
        return [key for key, _ in groups], [rows for _, rows in groups]
    if isinstance(collection, pd.Series) and collection.dtype == object:
        return collection.index.tolist(), collection.tolist()
    if isinstance(collection, pd.DataFrame | pd.Series):
        raise TypeError(
            f"{name} cannot be a bare {type(collection).__name__}, which does not say where each one ends. Pass "
            "table.groupby('group')['value'] if it is in long form, or dict(table.items()) if each column is one."
        )
    if is_foreign(collection) and is_table(familiar(collection)):
        raise TypeError(
            f"{name} cannot be a bare table, which does not say where each one ends. Pass a mapping of tables or "
            "columns, or in Polars table.select('group', 'value').group_by('group')."
        )
    if isinstance(collection, str | bytes | Set) or not isinstance(collection, Iterable):
        raise TypeError(f"{name} must be a sequence, a mapping or a group-by, not {type(collection).__name__}.")
    members = list(collection)
    return range(len(members)), members


def grouping_columns(collection: Any) -> list[Hashable]:
    """The columns of a grouped table that only say which group a row is in."""
    if not isinstance(collection, DataFrameGroupBy):
        return [*polars_keys(collection)] if is_polars_groupby(collection) else []
    keys = collection.keys if isinstance(collection.keys, list) else [collection.keys]
    named = (key.key if isinstance(key, pd.Grouper) else key for key in keys)
    names = (key.name if isinstance(key, pd.Series) and _is_own_column(key, collection) else key for key in named)
    return [name for name in names if isinstance(name, Hashable)]


def _is_own_column(key: pd.Series, grouped: DataFrameGroupBy) -> bool:
    return key.name in grouped.obj and key.equals(grouped.obj[key.name])


def is_table(sample: Any) -> bool:
    """Whether a sample, once :func:`familiar`, has named columns."""
    return isinstance(sample, pd.DataFrame | Mapping)


def read_column(values: Any, where: str) -> Column:
    """One column as numbers, with NaN for whatever is missing. ``where`` names it in errors."""
    if is_foreign(values) and is_table(values := familiar(values)):
        return read_arrays([values], [where])[0][:]
    if isinstance(values, pd.Series | pd.Index | pd.DataFrame | pd.api.extensions.ExtensionArray):
        values = values.to_numpy()
    elif getattr(values, "chunks", None) and getattr(values, "dtype", np.dtype(object)).kind in "biuf":
        return Chunked.of(values)
    elif isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, read_column(values.data, where))
    elif isinstance(values, list | tuple) and any(isinstance(row, np.ma.MaskedArray) for row in values):
        return np.array([np.ma.filled(np.ma.asarray(row, dtype=float), np.nan) for row in values])
    elif isinstance(values, Set):
        raise TypeError(f"{where} is a set, which drops repeated values. Pass a list or an array.")
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{where} has observations of different shapes. Give each the same length.") from None
    if array.ndim == 0:
        raise TypeError(
            f"{where} is {values!r}, not a collection of observations. "
            "Each sample must be an array, a list, a Series or a table; write [x] for a single observation."
        )
    if array.dtype.kind in "biuf":
        return array
    return _read_objects(np.asarray(values, dtype=object) if isinstance(values, list | tuple) else array, where)


def _read_objects(array: np.ndarray, where: str) -> np.ndarray:
    if array.dtype == object and array.ndim == 1 and len(array) and np.ndim(array[0]):
        return read_column(array.tolist(), where)  # a Series of vectors
    missing = pd.isna(array)
    for index in zip(*np.nonzero(~missing)):
        value = array[index]
        is_number = isinstance(value, Real | np.bool_) or (array.dtype == object and hasattr(value, "as_integer_ratio"))
        if not is_number or isinstance(value, np.timedelta64):
            shown = value.item() if isinstance(value, np.str_) else value
            raise TypeError(
                f"{where} holds {shown!r} in row {index[0]}, which is not a real number. "
                "Convert it first, for example with pandas.to_numeric, or give classes the codes 0, 1, ..."
            )
    return np.where(missing, np.nan, array.astype(object)).astype(float)


def select(table: Any, names: Sequence[Hashable], where: str) -> dict[Any, Any]:
    """The named columns of a table, as the user holds them."""
    for name in names:
        if name not in table:
            raise ValueError(
                f"{where} has no column {name!r}; it has {', '.join(map(repr, table))}. Add or rename one."
            )
    return {name: familiar(table[name]) for name in names}


def column_name(name: Hashable, where: str) -> str:
    """What errors call a column of a sample."""
    return f"Column {name!r} of {where[0].lower()}{where[1:]}"


def read_table(table: Any, names: Sequence[Hashable], where: str) -> dict[Any, Column]:
    """The named columns of a table, which must have one length."""
    columns = {name: read_column(own, column_name(name, where)) for name, own in select(table, names, where).items()}
    lengths = {name: column.shape[0] for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"{where} has columns of different lengths, {lengths}. Give each one value for each row.")
    return columns


class SideBySide:
    """A table's columns as one array of vectors, put together a slice at a time."""

    dtype = np.dtype(float)

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = [column.reshape(column.shape[0], -1) for column in columns]
        self.shape = (columns[0].shape[0], sum(column.shape[1] for column in self._columns))

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.concatenate([column[rows] for column in self._columns], axis=1, dtype=float)


def read_arrays(
    samples: Sequence[Any], names: Sequence[str], ignored: Sequence[Hashable] = (), order: Sequence[Hashable] = ()
) -> list[Column]:
    """Each sample as one array. The columns of tables are matched by name to ``order``, or to the first table's."""
    arrays: list[Column] = []
    for index, sample in enumerate(samples):
        if type(sample) is np.ndarray and sample.ndim and sample.dtype.kind in "biuf":
            arrays.append(sample)
        elif not is_table(sample := familiar(sample)):
            arrays.append(read_column(sample, names[index]))
        else:
            own = [name for name in sample if name not in ignored]
            if not own or len(set(own)) < len(own):
                raise ValueError(f"{names[index]} has the columns {own}. Give it at least one, each with its own name.")
            if len(own) > 1:
                order = order or own
                if set(own) != set(order):
                    raise ValueError(
                        f"{names[index]} has the columns {own}, but an earlier table has {order}. "
                        "Give all the same names, or pass arrays."
                    )
                own = list(order)
            columns = list(read_table(sample, own, names[index]).values())
            arrays.append(columns[0] if len(columns) == 1 else SideBySide(columns))
    return arrays


def fit_shape(column: Column, shape: Shape, where: str) -> Column:
    """A column whose observations have ``shape``; only axes of length 1 may be added or dropped."""
    found = column.shape[1:]
    if [size for size in found if size != 1] != [size for size in shape if size != 1]:
        expected = ", ".join(["n", *map(str, shape)]) + ("" if shape else ",")
        raise ValueError(
            f"{where} has shape {tuple(column.shape)}, but one observation has shape {shape}. "
            f"Pass an array of shape ({expected}), or select the columns that the law describes."
        )
    return (column[:] if isinstance(column, SideBySide) else column).reshape(column.shape[0], *shape)


def names_of(kind: str, labels: Iterable[Hashable]) -> list[str]:
    """What errors call each member of a collection."""
    return [f"{kind} {label!r}" for label in labels]
