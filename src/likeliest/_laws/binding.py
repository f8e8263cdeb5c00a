"""Which of a user's columns go to which of a model's arguments."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from likeliest._data.rows import Columns
from likeliest._data.samples import Column, fit_shape, is_table, read_arrays, read_table
from likeliest._laws.running import Model, arguments, model_name

_PROBE_ROWS, _PROBED_WITHIN = 9, 2**18


def bind_columns(
    model: Model, samples: Sequence[Any], names: Sequence[str], ignored: Sequence[Hashable], order: Sequence[Hashable]
) -> list[dict[str, Column]]:
    """A table goes to a model by column name, and an array to its first argument."""
    parameters = arguments(model)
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
        return [{first: array} for array in read_arrays(samples, names, ignored, order)]
    wanted = [name for name in parameters if name in found or name in required] or unset
    return [read_table(own if is_table(own) else {first: own}, wanted, name) for own, name in zip(samples, names)]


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
