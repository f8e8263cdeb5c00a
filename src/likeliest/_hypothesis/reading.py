"""A user's laws and samples, read against each other."""

import dataclasses
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpyro.distributions as dist
import pandas as pd

from likeliest._data.foreign import familiar
from likeliest._data.rows import Columns, Rows, Shape, length
from likeliest._data.samples import fit_shape, grouping_columns, is_table, labelled, names_of, read_arrays
from likeliest._data.weights import as_weights, read_weights
from likeliest._hypothesis.belief import Belief
from likeliest._laws.binding import Binding, bind, probe_rows, refuse_codes_as_numbers
from likeliest._laws.distribution import VALUE, read_distribution
from likeliest._laws.evaluate import row_width
from likeliest._laws.frequencies import scale_column, without_scale
from likeliest._laws.law import Law
from likeliest._laws.model import read_model
from likeliest._laws.placeholder import read_without_data
from likeliest._laws.protocol import CannotSimulate


class Comparison(NamedTuple):
    """A hypothesis and at least two candidates, as laws of the same columns."""

    hypothesis: Law
    labels: Sequence[Hashable]
    candidates: list[Law]

    @property
    def names(self) -> list[str]:
        return names_of("Candidate", self.labels)

    def require_draws(self) -> None:
        for candidate, name in zip(self.candidates, self.names):
            if why := candidate.why_no_draws:
                raise CannotSimulate(f"{name} cannot be simulated. {why}")


def check_is_law(law: Any, name: str) -> None:
    """Refuse what is neither a distribution nor a model."""
    if isinstance(law, type) and issubclass(law, dist.Distribution):
        raise TypeError(f"{name} is the class {law.__name__}. Give it parameters, as in Normal(0, 1).")
    if not (callable(law) or isinstance(law, Belief)) or type(law).__module__.startswith("scipy."):
        raise TypeError(f"{name} must be a NumPyro distribution or model, not {type(law).__name__}.")


def as_belief(law: Any) -> Belief:
    return law if isinstance(law, Belief) else Belief(law)


def shape_hint(laws: Sequence[Any]) -> Shape | None:
    """The shape of an observation under the first of these that states one."""
    stated = (law for law in laws if isinstance(law, dist.Distribution) and not hasattr(law, "for_observations"))
    return next((law.shape() for law in stated), None)


def _read_distribution(distribution: Any, shape: Shape) -> Law:
    """A density that states no shape of its own takes that of the observations."""
    is_shapeless = hasattr(distribution, "for_observations")
    return read_distribution(distribution.for_observations(shape) if is_shapeless else distribution)


def read_law(law: Any, hint: Shape | None = None) -> Law:
    """A law without data. ``hint`` is the shape of an observation under the other laws."""
    belief = as_belief(law)
    if isinstance(belief.model, dist.Distribution):
        return _read_distribution(belief.model, hint or ())
    if belief.example is not None:
        return belief.applied_to(belief.read([belief.example], ["Example"], belief.binding))
    probe, distribution = read_without_data(belief.model, hint)
    found = belief.applied_to(read_model(belief.model, probe))
    is_whole_row = distribution is not None and math.prod(distribution.shape()) == row_width(found.columns)
    return dataclasses.replace(found, distribution=distribution) if is_whole_row else found


def read_samples(
    samples: Sequence[Any],
    names: Sequence[str],
    law: Any,
    ignored: Sequence[Hashable] = (),
    omit: bool | None = None,
    weights: Hashable = False,
) -> tuple[list[Rows], Law]:
    """Samples without their ``ignored`` columns, and the law of such rows. ``omit`` allows for missing values.

    ``weights`` is the user's: a column of frequencies, or None. It is False where users are not offered that.
    Otherwise a column that is the model's scale gives weights too, and the law is that of a row that counts once.
    """
    return read_and_bind(samples, names, as_belief(law), ignored, omit, weights, keeps_scale=False)[:2]


def read_and_bind(
    samples: Sequence[Any],
    names: Sequence[str],
    belief: Belief,
    ignored: Sequence[Hashable],
    omit: bool | None,
    weights: Hashable,
    keeps_scale: bool,
) -> tuple[list[Rows], Law, Binding]:
    """With the samples' settings and levels. If the law ``keeps_scale``, the scale gives no weights."""
    if not isinstance(weights, Hashable):
        raise TypeError(f"weights must be the name of a column of the samples, not {type(weights).__name__}.")
    has_weights, binding = weights is not None and weights is not False, belief.binding
    ignored = [*ignored, weights] if has_weights else ignored
    is_distribution = isinstance(belief.model, dist.Distribution)
    if is_distribution:
        tables = [{VALUE: array} for array in read_arrays(samples, names, ignored)]
    else:
        known = binding if belief.example else None
        tables, binding = bind(belief.model, samples, names, ignored, belief.column_order, known)
    sizes = [length(table) for table in tables]
    if 0 in sizes:
        raise ValueError(f"{names[sizes.index(0)]} is empty. Leave it out, or give it at least one observation.")
    for name, column in (belief.example or {}).items():
        if name not in tables[0]:
            raise ValueError(f"{names[0]} has no column {name!r}, which the hypothesis's reference data have. Add it.")
        fit_shape(tables[0][name], column.shape[1:], names[0])
    counts: list[Any] = [None] * len(tables)
    if has_weights:
        counts = [read_weights(own, weights, size, name, omit) for own, size, name in zip(samples, sizes, names)]
    if is_distribution:
        law = _read_distribution(belief.model, tuple(tables[0][VALUE].shape[1:]))
    else:
        law = belief.read(tables, names, binding)
        refuse_codes_as_numbers(law, binding.levels)
        belief.refuse_new_levels(law, tables, names)
        scale = None if weights is False else scale_column(law)
        if scale and scale == weights:  # it must not count twice
            counts = [None] * len(tables)
        if scale and not keeps_scale:
            for index, (table, size, name) in enumerate(zip(tables, sizes, names)):
                own = as_weights(table.pop(scale), scale, size, name, omit)
                counts[index] = own if counts[index] is None else own * counts[index]
            law, belief = read_model(without_scale(law, scale), probe_rows(tables, names)), belief.counting(scale)
        law = belief.applied_to(law)
    for column, shape in law.columns.items():
        for table, name in zip(tables, names):
            if table[column].shape[1:] != shape:
                table[column] = fit_shape(table[column], shape, name)
    rows = [Rows(table, size, name, omit, weights=own) for table, size, name, own in zip(tables, sizes, names, counts)]
    return rows, law, binding


def coordinate_names(sample: Any, ignored: Sequence[Hashable], hypothesis: Any, law: Law) -> list[str]:
    """What to call each number in a row: by the user's own columns, if a table was read as one vector."""
    table = familiar(sample)
    own = [name for name in table if name not in ignored] if is_table(table) else [getattr(sample, "name", None)]
    if len(law.columns) == 1 and len(own) == row_width(law.columns) and None not in own:
        return list(map(str, as_belief(hypothesis).column_order or own))
    return [f"{name}[{i}]" if shape else name for name, shape in law.columns.items() for i in range(math.prod(shape))]


def require_same_levels(laws: Sequence[Any], names: Sequence[str]) -> None:
    """Laws exchange codes, so these must stand for the same things."""
    first: dict[str, list[Any]] = {}
    for law, name in zip(laws, names):
        for column, levels in law.binding.levels.items() if isinstance(law, Belief) else ():
            if first.setdefault(column, levels.tolist()) != levels.tolist():
                raise ValueError(
                    f"{name} has the levels {levels.tolist()!r:.80} of {column!r}, but another law has "
                    f"{first[column]!r:.80}. Make the column a pandas Categorical with the same categories for all."
                )


def read_candidates(hypothesis: Any, candidates: Any) -> Comparison:
    """A candidate may be a pilot sample, which stands for its empirical law."""
    check_is_law(hypothesis, "hypothesis")
    labels, members = labelled(candidates, "candidates")
    if len(members) < 2:
        raise ValueError(f"At least two candidates are needed to choose between, but {len(members)} were given.")
    require_same_levels([hypothesis, *members], ["The hypothesis", *names_of("Candidate", labels)])
    named = dict(enumerate(zip(members, names_of("Candidate", labels))))
    pilots = {index: own for index, own in named.items() if not callable(own[0]) and hasattr(own[0], "__len__")}
    if pilots:
        given, names = zip(*pilots.values())
        samples, law = read_samples(given, names, hypothesis, grouping_columns(candidates))
        found = {index: Law.of_pilot(rows.checked()) for index, rows in zip(pilots, samples)}
    else:
        law, found = read_law(hypothesis, shape_hint([hypothesis, *members])), {}
    for index, (member, name) in named.items():
        if index not in pilots:
            check_is_law(member, name)
            found[index] = read_law(member, next(iter(law.columns.values()))).renamed(law.columns, name)
    return Comparison(law, labels, [found[index] for index in named])


def as_sample(columns: Columns) -> Any:
    """Rows as users hold them: an array if there is one column, and otherwise a table."""
    if len(columns) == 1:
        return next(iter(columns.values()))
    return columns if any(column.ndim > 1 for column in columns.values()) else pd.DataFrame(columns)
