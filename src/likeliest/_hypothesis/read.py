"""A user's hypothesis and samples, read against each other."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpyro.distributions as dist

from likeliest._data.samples import (
    Column,
    Names,
    fit_shape,
    grouping_columns,
    is_table,
    labelled,
    read_arrays,
    read_table,
)
from likeliest._hypothesis.belief import Belief, Uncertain, scorable
from likeliest._laws.distribution import VALUE, read_distribution
from likeliest._laws.evaluate import row_width
from likeliest._laws.model import read_model
from likeliest._laws.protocol import Law, Rows
from likeliest._laws.running import Model, arguments, model_name
from likeliest.distributions._unnormalized import Unnormalized

_PROBE_ROWS, _PROBED_WITHIN = 9, 2**18


@dataclass(frozen=True)
class Samples:
    """Labelled samples in the shape that a law expects: for each column, one array a sample."""

    names: Names
    columns: dict[str, list[Column]]
    sizes: list[int]
    coordinates: Sequence[Hashable] = ()
    """The names of the columns of a table that was read as one vector."""

    def rows(self, index: int) -> Rows:
        """One sample, whole and in float64."""
        return {name: np.asarray(column[index][:], float) for name, column in self.columns.items()}

    def complete_rows(self, index: int) -> Rows:
        """One sample without its rows that have a missing value."""
        rows = self.rows(index)
        is_missing = np.logical_or.reduce([np.isnan(c).reshape(len(c), -1).any(1) for c in rows.values()])
        return {name: column[~is_missing] for name, column in rows.items()} if is_missing.any() else rows


def check_is_law(law: Any, name: str) -> None:
    """Refuse what is neither a distribution nor a model."""
    if isinstance(law, type) and issubclass(law, dist.Distribution):
        raise TypeError(f"{name} is the class {law.__name__}. Give it parameters, as in Normal(0, 1).")
    if not (callable(law) or isinstance(law, Belief)) or type(law).__module__.startswith("scipy."):
        raise TypeError(f"{name} must be a NumPyro distribution or model, not {type(law).__name__}.")


def read_samples(samples: Any, hypothesis: Any, needs_density: bool = True) -> tuple[Samples, Law | Uncertain]:
    """At least two samples, none empty, and the law that scores them."""
    check_is_law(hypothesis, "hypothesis")
    labels, members = labelled(samples, "samples")
    if len(members) < 2:
        found = f"only sample {labels[0]!r} was given" if members else "none was given"
        raise ValueError(f"At least two samples are needed to choose between, but {found}.")
    return read_labelled(Names("Sample", labels), members, hypothesis, grouping_columns(samples), needs_density)


def read_labelled(
    names: Names, members: list[Any], hypothesis: Any, ignored: Sequence[Hashable], needs_density: bool = True
) -> tuple[Samples, Law | Uncertain]:
    """Any number of samples, without their ``ignored`` columns, and the law that scores them."""
    belief = hypothesis if isinstance(hypothesis, Belief) else Belief(hypothesis)
    hypothesis = belief.model
    is_distribution = isinstance(hypothesis, dist.Distribution)
    if is_distribution:
        columns = {VALUE: read_arrays(members, names, ignored)}
    else:
        columns = _read_arguments(hypothesis, members, names, ignored, belief.column_order)
    sizes = [column.shape[0] for column in next(iter(columns.values()))]
    if 0 in sizes:
        raise ValueError(f"{names[sizes.index(0)]} is empty. Leave it out, or give it at least one observation.")
    if isinstance(hypothesis, Unnormalized):
        hypothesis = hypothesis.for_observations(tuple(columns[VALUE][0].shape[1:]))
    law = (
        read_distribution(hypothesis)
        if is_distribution
        else belief.law(read_model(hypothesis, probe_rows(columns, names)))
    )
    if needs_density:
        scorable(law)
    if belief.example is not None and {n: c.shape[1:] for n, c in belief.example.items()} != dict(law.columns):
        for name in belief.example.keys() - columns.keys():
            raise ValueError(f"{names[0]} has no column {name!r}, which the hypothesis's reference data have. Add it.")
        for name, column in belief.example.items():
            fit_shape(columns[name][0], column.shape[1:], names[0])
    for name, shape in law.columns.items():
        for index, column in enumerate(columns[name]):
            if column.shape[1:] != shape:
                columns[name][index] = fit_shape(column, shape, names[index])
    return Samples(names, columns, sizes, _coordinates(members[0], ignored, belief, law)), law


def _coordinates(first: Any, ignored: Sequence[Hashable], belief: Belief, law: Law | Uncertain) -> Sequence[Hashable]:
    if type(first) is np.ndarray or len(law.columns) > 1:
        return ()
    own = [name for name in first if name not in ignored] if is_table(first) else [getattr(first, "name", None)]
    return (belief.column_order or own) if len(own) == row_width(law.columns) and None not in own else ()


def _read_arguments(
    model: Model, members: list[Any], names: Names, ignored: Sequence[Hashable], order: Sequence[Hashable]
) -> dict[str, list[Column]]:
    """A table goes to a model by column name, and an array to its first argument."""
    parameters = arguments(model)
    if not parameters:
        raise ValueError(f"The model {model_name(model)} has no named arguments. Make the data its arguments.")
    required = [name for name, parameter in parameters.items() if parameter.default is parameter.empty]
    unset = [name for name, parameter in parameters.items() if parameter.default is None]
    tables = [member for member in members if is_table(member)]
    found = [name for name in parameters if any(name in table for table in tables)]
    first = next(iter(parameters))
    if not tables or (set(found) <= {first} and {*required, *unset} <= {first} and not all(first in t for t in tables)):
        if set(required) - {first}:
            raise ValueError(
                f"The model {model_name(model)} needs the columns {required}, but the samples are bare arrays. "
                "Pass each as a DataFrame or a mapping of columns."
            )
        return {first: read_arrays(members, names, ignored, order)}
    wanted = [name for name in parameters if name in found or name in required] or unset
    rows = [read_table(m if is_table(m) else {first: m}, wanted, names[i]) for i, m in enumerate(members)]
    return {name: [row[name] for row in rows] for name in wanted}


def probe_rows(columns: dict[str, list[Column]], names: Names) -> Rows:
    """A few whole rows from across the samples, to try a model on."""
    picks = np.unique(np.linspace(0, len(names) - 1, _PROBE_ROWS).astype(int))
    probe = {}
    for name, samples in columns.items():
        ends = [min(samples[i].shape[0], _PROBED_WITHIN) for i in picks]  # the rest may be on disk
        pieces = [np.asarray(samples[i][: end : -(-end // 64)]) for i, end in zip(picks, ends)]
        shape = pieces[0].shape[1:]
        probe[name] = np.concatenate([fit_shape(piece, shape, names[i]) for i, piece in zip(picks, pieces)])
    whole = np.logical_and.reduce([np.isfinite(c).reshape(len(c), -1).all(1) for c in probe.values()])
    usable = np.flatnonzero(whole) if whole.any() else np.zeros(1, int)
    chosen = usable[np.linspace(0, len(usable) - 1, _PROBE_ROWS).astype(int)]
    return {name: np.nan_to_num(column[chosen], posinf=0, neginf=0) for name, column in probe.items()}
