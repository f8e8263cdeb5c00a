"""Which of a user's columns go to which of a model's arguments."""

import functools
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from likeliest._data.foreign import ForeignTable, familiar
from likeliest._data.levels import as_categories, as_codes, common_levels
from likeliest._data.rows import Columns
from likeliest._data.samples import (
    Column,
    column_name,
    fit_shape,
    is_table,
    read_arrays,
    read_column,
    read_table,
    select,
)
from likeliest._laws import safe
from likeliest._laws.law import Law
from likeliest._laws.running import Model, arguments, model_name, moderate_value

_PROBE_ROWS, _PROBED_WITHIN = 9, 2**18


class Binding(NamedTuple):
    """What the columns of numbers do not say of the data that a model was given."""

    settings: Mapping[str, Any] = {}
    """The single values, which go to the model as they are."""
    levels: Mapping[str, pd.Index] = {}
    """For each column of text or categories, what its codes stand for."""

    def of(self, model: Model) -> Model:
        """The model as a function of its columns alone."""
        return functools.partial(model, **self.settings) if self.settings else model

    def values_in(self, tables: Sequence[Columns], name: str) -> np.ndarray:
        """The sorted values that a column of whole numbers takes; for categories, all their codes."""
        if name in self.levels:
            return np.arange(len(self.levels[name]))
        values = np.unique(np.concatenate([np.unique(table[name][:]) for table in tables]))
        return values[np.isfinite(values)].astype(int)


UNBOUND = Binding()


def bind(
    model: Model,
    samples: Sequence[Any],
    names: Sequence[str],
    ignored: Sequence[Hashable] = (),
    order: Sequence[Hashable] = (),
    known: Binding | None = None,
) -> tuple[list[dict[str, Column]], Binding]:
    """A table goes to a model by column name, and an array to its first argument. ``known`` is the reference's."""
    samples = list(map(familiar, samples))
    settings = _read_settings(model, samples, names, known)
    parameters = arguments(Binding(settings).of(model))
    if settings and not parameters:
        raise TypeError(f"{names[0]} has only single values. Write [x] for a column with one observation.")
    if not parameters:
        raise ValueError(f"The model {model_name(model)} has no named arguments. Make the data its arguments.")
    required = [name for name, parameter in parameters.items() if parameter.default is parameter.empty]
    unset = [name for name, parameter in parameters.items() if parameter.default is None]
    tables = [sample for sample in samples if is_table(sample)]
    found = [name for name in parameters if any(name in table for table in tables)]
    first = next(iter(parameters))
    if not tables or (set(found) <= {first} and {*required, *unset} <= {first} and not all(first in t for t in tables)):
        if set(required) - {first}:
            raise ValueError(
                f"The model {model_name(model)} needs the columns {required}, but the samples are bare arrays. "
                "Pass each as a DataFrame or a mapping of columns."
            )
        ignored = [*ignored, *settings]
        raw = [{first: _lone_column(sample, ignored)} for sample in samples]
        levels = _encode(raw, names, known)
        arrays = read_arrays([own[first] for own in raw] if levels else samples, names, ignored, order)
        return [{first: array} for array in arrays], Binding(settings, levels)
    wanted = [name for name in parameters if name in found or name in required] or unset
    raw = [select(own if is_table(own) else {first: own}, wanted, name) for own, name in zip(samples, names)]
    levels = _encode(raw, names, known)
    return [read_table(own, wanted, name) for own, name in zip(raw, names)], Binding(settings, levels)


def _lone_column(sample: Any, ignored: Sequence[Hashable]) -> Any:
    own = [name for name in sample if name not in ignored] if is_table(sample) else []
    return familiar(sample[own[0]]) if len(own) == 1 else sample


def _is_setting(value: Any) -> bool:
    return isinstance(value, str | Mapping) or getattr(value, "shape", None) == () or not hasattr(value, "__len__")


def _read_settings(model: Model, samples: Sequence[Any], names: Sequence[str], known: Binding | None) -> dict[str, Any]:
    """The arguments for which a mapping has a single value. The reference's need not be given again."""
    remembered = known.settings if known else {}
    settings, keys = dict(remembered), arguments(model) if any(map(is_table, samples)) else {}
    for sample in samples:
        if isinstance(sample, Mapping) and not isinstance(sample, ForeignTable):
            settings = {key: sample[key] for key in keys if key in sample and _is_setting(sample[key])} | settings
    for key, value in settings.items():
        for sample, name in zip(samples, names):
            is_given = is_table(sample) and key in sample
            if not (_is_same(sample[key], value) if is_given else key in remembered):
                raise ValueError(
                    f"{name} does not have the setting {key}={value!r:.40}, which "
                    f"{'the reference' if key in remembered else 'another sample'} has. Give them all the same "
                    "single value, or make it a column with a value for each row."
                )
        if known and key not in remembered and not _is_same(value, keys[key].default):
            raise ValueError(
                f"{names[0]} has the setting {key}={value!r:.40}, but the reference has not. Give both the same."
            )
    return settings


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (_is_setting(first) and bool(np.all(first == second)))


def _encode(tables: list[dict[str, Any]], names: Sequence[str], known: Binding | None) -> dict[str, pd.Index]:
    """Put codes in the place of text and categories, and return their levels, which a reference may have settled."""
    found = {}
    for column in tables[0]:
        levels = known.levels.get(column) if known else common_levels([table[column] for table in tables])
        if levels is None:
            continue
        found[column], other = levels, "the reference" if known else "the same column of another sample"
        for table, name in zip(tables, names):
            is_coded = known and levels.inferred_type == "string" and as_categories(table[column]) is None
            if not is_coded:
                table[column] = as_codes(table[column], levels, column_name(column, name), other)
    return found


def refuse_codes_as_numbers(law: Law, levels: Mapping[str, pd.Index]) -> None:
    """Codes must not stand in for measurements, as they would if one mistyped number had turned a column to text."""
    reading = law.model.reading

    def check(row: Columns) -> None:
        sites = reading.sites(row, moderate_value)
        measured = [column for site, column in law.model.density.observed if not safe.is_discrete(sites[site]["fn"])]
        for column in sorted(levels.keys() & law.columns.keys()):
            own = levels[column]
            has_numerals = own.inferred_type == "string" and pd.to_numeric(own, errors="coerce").notna().mean() > 0.5
            if column in measured or (has_numerals and reading.types[column] is float):
                raise TypeError(
                    f"Column {column!r} holds text or categories, such as {own.tolist()[-1]!r}, but {reading.name} "
                    "takes it as numbers. Convert it first, for example with pandas.to_numeric."
                )

    if levels and not law.why_no_density:
        jax.eval_shape(check, reading.example(1))


def by_name(model: Model, table: Any, given: Collection[str]) -> dict[str, Any] | None:
    """A table's columns as further arguments of a model; None if the model seems to take the table whole."""
    table, parameters = familiar(table), {name: p for name, p in arguments(model).items() if name not in given}
    if not is_table(table):
        return None
    of_data = [name for name, p in parameters.items() if p.default is None or p.default is p.empty]
    if not any(name in table for name in [*list(parameters)[:1], *of_data]):
        return None
    wanted = [name for name, p in parameters.items() if name in table or p.default is p.empty]
    columns = select(table, wanted, "The table")
    return {name: _as_argument(column, column_name(name, "The table")) for name, column in columns.items()}


def _as_argument(column: Any, where: str) -> Any:
    categories = as_categories(column)
    if categories is None:
        is_plain = not isinstance(column, list | pd.Series) and getattr(column, "dtype", None) != np.dtype(object)
        return column if is_plain else read_column(column, where)
    for row in np.flatnonzero(categories.isna()):
        raise ValueError(f"{where} has a missing value in row {row}. Remove it.")
    return categories.codes.astype(int)


def probe_rows(samples: Sequence[dict[str, Column]], names: Sequence[str]) -> Columns:
    """A few whole rows from across the samples, to try a model on."""
    picks = np.unique(np.linspace(0, len(samples) - 1, _PROBE_ROWS).astype(int))
    probe = {}
    for name in samples[0]:
        ends = [min(samples[i][name].shape[0], _PROBED_WITHIN) for i in picks]  # the rest may be on disk
        pieces = [np.asarray(samples[i][name][: end : -(-end // 64)]) for i, end in zip(picks, ends)]
        shape = pieces[0].shape[1:]
        probe[name] = np.concatenate([fit_shape(piece, shape, names[i]) for i, piece in zip(picks, pieces)])
    whole = np.logical_and.reduce([np.isfinite(c).reshape(len(c), -1).all(1) for c in probe.values()])
    usable = np.flatnonzero(whole) if whole.any() else np.zeros(1, int)
    chosen = usable[np.linspace(0, len(usable) - 1, _PROBE_ROWS).astype(int)]
    return {name: np.nan_to_num(column[chosen], posinf=0, neginf=0) for name, column in probe.items()}
