"""A user's populations, read as laws of one and the same observation."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from likeliest._data.rows import Columns, Shape
from likeliest._data.samples import labelled, names_of
from likeliest._hypothesis.belief import Belief
from likeliest._hypothesis.pool import predictive_law
from likeliest._hypothesis.reading import as_belief, check_is_law, read_law, shape_hint
from likeliest._jax.precision import require_float64
from likeliest._laws.coordinates import as_gaussian
from likeliest._laws.evaluate import row_width, score_rows
from likeliest._laws.law import Law
from likeliest._laws.renaming import Renaming, match_columns
from likeliest._matching.gaussian import Linear, as_linear, check_covariance

_MOST_POPULATIONS = 2000
_FIRST = "the first population"
POLE = 1e300
"""What stands for an infinite log density."""


@dataclass(frozen=True, eq=False)
class Populations:
    """Labelled laws as the user gave them. They are read afresh for each use, so they pickle and never go stale."""

    labels: Sequence[Hashable]
    members: list[Any]

    @property
    def names(self) -> list[str]:
        return names_of("Population", self.labels)

    @cached_property
    def index(self) -> pd.Index:
        return pd.Index(self.label_array, tupleize_cols=False)

    @cached_property
    def label_array(self) -> np.ndarray:
        """The labels in a NumPy type of their own, where that changes none of them."""
        if len(set(map(type, self.labels))) == 1 and np.isscalar(self.labels[0]):
            array = np.array(self.labels)
            if array.tolist() == list(self.labels):
                return array
        return np.fromiter(self.labels, object)

    def read(self, example: Sequence[Columns] | None = None) -> "Laws":
        """The laws. ``example`` has some rows for each, which stand in where a model has none of its own."""
        require_float64()
        hint, laws = shape_hint([getattr(member, "model", member) for member in self.members]), []
        for index, member in enumerate(self.members):
            belief = as_belief(member)
            if example and belief.example is None:
                belief = Belief(belief.model, belief.draws, example[index])
            laws.append(read_law(belief, hint).require_density())
        return Laws(self, laws)


def read_populations(populations: Any) -> Populations:
    """At least two laws, with their labels."""
    if isinstance(populations, dist.Distribution):
        raise TypeError("populations is one distribution. Pass a list or a mapping with a law for each population.")
    labels, members = labelled(populations, "populations")
    if not 2 <= len(members) <= _MOST_POPULATIONS:
        raise ValueError(f"At least two populations are needed, and at most {_MOST_POPULATIONS:,}, not {len(members)}.")
    if len(set(labels)) < len(labels):
        raise ValueError(f"The populations have the labels {list(labels)}. Give each its own.")
    found = Populations(labels, members)
    for member, name in zip(members, found.names):
        check_is_law(member, name)
    return found


class Laws:
    """The populations as they stand now. Each has a proper density, and all describe the same columns."""

    def __init__(self, populations: Populations, laws: list[Law]) -> None:
        self.populations, self.names, self.as_read = populations, populations.names, laws
        self.is_pooled = any(law.parameters for law in laws)
        self.distributions = [law.distribution for law in laws]
        self.gaussians = [as_gaussian(distribution) for distribution in self.distributions]
        for law, gaussian, name in zip(laws, self.gaussians, self.names):
            law.require_constant(
                name, "Its density cannot be compared with another's until it is normalised, as by AcceptReject."
            )
            if gaussian:
                check_covariance(gaussian, name)
        self.observed = [
            match_columns(_observed(law), _observed(laws[0]), name, _FIRST) for law, name in zip(laws, self.names)
        ]
        self.columns, self.width = laws[0].columns, row_width(laws[0].columns)

    @cached_property
    def linear(self) -> Linear | None:
        return as_linear(self.gaussians)

    @cached_property
    def draws(self) -> list[Columns]:
        """Some rows from each law that can be drawn from, in its own columns."""
        return [law.some_rows(1) for law in self.as_read]

    @cached_property
    def _renamings(self) -> list[Renaming]:
        orders = {tuple(getattr(member, "column_order", ())) for member in self.populations.members} - {()}
        if len(orders) > 1:
            raise ValueError(f"The populations were fitted to tables with the columns {orders}. Use one order for all.")
        return [match_columns(law.columns, self.columns, name, _FIRST) for law, name in zip(self.as_read, self.names)]

    @cached_property
    def predictive(self) -> list[Law]:
        """Each law with any parameters integrated out, accurately wherever one of the populations falls."""
        seen = [renaming.to_wanted(rows) for renaming, rows in zip(self._renamings, self.draws) if rows]
        rng = np.random.default_rng(0)
        return [
            predictive_law(law, list(map(own.to_own, seen)), rng) for law, own in zip(self.as_read, self._renamings)
        ]

    @cached_property
    def laws(self) -> list[Law]:
        """The same, as laws of the first one's columns."""
        return [law.renamed(self.columns, name, _FIRST) for law, name in zip(self.predictive, self.names)]

    def log_densities(self, rows: Columns) -> np.ndarray:
        """Of rows that came from a sampler or a quadrature, either of which may be rounded onto a pole."""
        return np.minimum([score_rows(law.log_density, rows) for law in self.laws], POLE)

    def numbers(self, index: int) -> np.ndarray:
        """The observed part of a law's draws as a matrix, which is empty if it has no sampler."""
        rows = self.draws[index]
        if not rows:
            return np.empty((0, row_width(_observed(self.as_read[0]))))
        columns = sorted(self.observed[index].to_wanted(rows).items())
        return np.hstack([column.reshape(len(column), -1) for _, column in columns])


def _observed(law: Law) -> dict[str, Shape]:
    return {name: shape for name, shape in law.columns.items() if name not in law.covariates}
