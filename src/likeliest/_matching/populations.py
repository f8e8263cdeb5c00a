"""A user's populations, read as laws of one and the same observation."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from likeliest._data.rows import Columns, Shape
from likeliest._data.samples import labelled, names_of
from likeliest._hypothesis.belief import Belief
from likeliest._hypothesis.pool import predictive_law
from likeliest._hypothesis.reading import as_belief, check_is_law, read_law, require_same_levels, shape_hint
from likeliest._jax.precision import require_float64
from likeliest._laws.coordinates import as_gaussian
from likeliest._laws.evaluate import as_points, row_width, score_rows
from likeliest._laws.law import Law
from likeliest._laws.renaming import match_columns
from likeliest._matching.gaussian import as_linear, check_covariance

_MOST_POPULATIONS = 2000
_FIRST = "the first population"
POLE = 1e300
"""What stands for an infinite log density."""


class GivenPopulations:
    """Labelled laws as the user gave them. They are read afresh for each use, so they pickle and never go stale."""

    def __init__(self, populations: Any) -> None:
        if isinstance(populations, dist.Distribution):
            raise TypeError("populations is one distribution. Pass a list or a mapping with a law for each population.")
        self.labels, self.members = labelled(populations, "populations")
        self.names, count = names_of("Population", self.labels), len(self.labels)
        if not 2 <= count <= _MOST_POPULATIONS:
            raise ValueError(f"At least two populations are needed, and at most {_MOST_POPULATIONS:,}, not {count}.")
        if len(set(self.labels)) < count:
            raise ValueError(f"The populations have the labels {list(self.labels)}. Give each its own.")
        for member, name in zip(self.members, self.names):
            check_is_law(member, name)
        self.label_array = np.fromiter(self.labels, object)
        is_one_type = len(set(map(type, self.labels))) == 1 and np.isscalar(self.labels[0])
        if is_one_type and np.array(self.labels).tolist() == list(self.labels):
            self.label_array = np.array(self.labels)
        self.index = pd.Index(self.label_array, tupleize_cols=False)

    def in_order(self, values: Any, name: str) -> Any:
        """One value for each population, which may have come by label."""
        if not isinstance(values, Mapping | pd.Series):
            return values
        by_label = dict(values.items())
        if by_label.keys() != set(self.labels) or len(values) != len(self.labels):
            raise ValueError(
                f"{name} has the labels {list(values.keys())}, but the populations are {list(self.labels)}. "
                "Use their labels, or pass a list in their order."
            )
        return [by_label[label] for label in self.labels]


class PopulationLaws:
    """The populations as they stand now. Each has a proper density, and all observe the same columns.

    ``examples`` has some rows for each, which stand in where a model has none of its own.
    """

    def __init__(self, given: GivenPopulations, examples: Sequence[Columns] = ()) -> None:
        require_float64()
        require_same_levels(given.members, given.names)
        beliefs = list(map(as_belief, given.members))
        for index, example in enumerate(examples):
            if beliefs[index].example is None:
                beliefs[index] = Belief(beliefs[index].model, beliefs[index].draws, example)
        hint = shape_hint([belief.model for belief in beliefs])
        self.as_read = laws = [read_law(belief, hint).require_density() for belief in beliefs]
        self.given, self.names, self.is_pooled = given, given.names, any(law.parameters for law in laws)
        self.columns, self.width = laws[0].columns, row_width(laws[0].columns)
        self.gaussians = [as_gaussian(law.distribution) for law in laws]
        for law, gaussian, name in zip(laws, self.gaussians, self.names):
            law.require_constant(
                name, "Its density cannot be compared with another's until it is normalised, as by AcceptReject."
            )
            match_columns(_observed(law), _observed(laws[0]), name, _FIRST)
            if gaussian:
                check_covariance(gaussian, name)
        self.linear = as_linear(self.gaussians)

    @cached_property
    def draws(self) -> list[Columns]:
        """Some rows from each law that can be drawn from, in its own columns."""
        return [law.some_rows(1) for law in self.as_read]

    @cached_property
    def observed_draws(self) -> list[np.ndarray]:
        """The same as matrices without the covariates, which are empty where there is no sampler."""
        empty = np.empty((0, row_width(_observed(self.as_read[0]))))
        return [as_points(rows, _observed(law)) if rows else empty for law, rows in zip(self.as_read, self.draws)]

    @cached_property
    def predictive(self) -> list[Law]:
        """Each law with any parameters integrated out, accurately wherever one of the populations falls."""
        orders = {tuple(as_belief(member).column_order) for member in self.given.members} - {()}
        if len(orders) > 1:
            raise ValueError(f"The populations were fitted to tables with the columns {orders}. Use one order for all.")
        renamings = [match_columns(law.columns, self.columns, n, _FIRST) for law, n in zip(self.as_read, self.names)]
        seen = [renaming.to_wanted(rows) for renaming, rows in zip(renamings, self.draws) if rows]
        rng = np.random.default_rng(0)
        return [predictive_law(law, list(map(own.to_own, seen)), rng) for law, own in zip(self.as_read, renamings)]

    @cached_property
    def aligned(self) -> list[Law]:
        """The same, as laws of the first one's columns."""
        return [law.renamed(self.columns, name, _FIRST) for law, name in zip(self.predictive, self.names)]

    def log_densities(self, rows: Columns) -> np.ndarray:
        """Of rows that came from a sampler or a quadrature, either of which may be rounded onto a pole."""
        return np.minimum([score_rows(law.log_density, rows) for law in self.aligned], POLE)


def _observed(law: Law) -> dict[str, Shape]:
    return {name: law.columns[name] for name in sorted(law.columns) if name not in law.covariates}
