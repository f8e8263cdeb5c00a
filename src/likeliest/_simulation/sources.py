"""Any law, or a pilot sample, as a source of simulated samples."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from likeliest._hypothesis.belief import Uncertain
from likeliest._hypothesis.candidates import Candidate, Pilot, Renaming, WithPrior
from likeliest._hypothesis.simulate import draw_given, draw_independent, draw_many_parameters
from likeliest._laws.protocol import CannotSimulate, Law, Parameters, Rows, Shape


def flatten(samples: Rows) -> Rows:
    """The rows of samples of shape (samples, size, ...), one sample after another."""
    return {name: column.reshape(-1, *column.shape[2:]) for name, column in samples.items()}


def unflatten(rows: Rows, count: int) -> Rows:
    return {name: column.reshape(count, -1, *column.shape[1:]) for name, column in rows.items()}


def take(arrays: Mapping[str, np.ndarray], chosen: Any) -> Rows:
    """The same entries of each array."""
    return {name: values[chosen] for name, values in arrays.items()}


def unchanged(columns: Mapping[str, Shape]) -> Renaming:
    return Renaming(tuple((name, shape, name, shape) for name, shape in columns.items()))


class Source(NamedTuple):
    name: str
    law: Candidate

    @classmethod
    def of(cls, name: str, law: Law | Uncertain) -> "Source":
        return cls(name, law if isinstance(law, Law) else WithPrior(law.family, unchanged(law.columns)))

    def parameters(self, count: int, rng: np.random.Generator) -> Parameters:
        """One draw for each of ``count`` samples, or nothing if the law is fixed."""
        try:
            return draw_many_parameters(self.law.family, count, rng) if isinstance(self.law, WithPrior) else {}
        except CannotSimulate as error:
            raise ValueError(f"{self.name} cannot be simulated. {error}") from None

    def draw(self, parameters: Parameters, count: int, size: int, rng: np.random.Generator) -> Rows:
        """Samples of shape (count, size, ...)."""
        law = self.law
        if isinstance(law, Pilot):
            return take(law.rows, rng.integers(len(law.scores), size=(count, size)))
        try:
            if isinstance(law, WithPrior):
                rows = law.renaming.to_hypothesis(flatten(draw_given(law.family, parameters, size, rng)))
            else:
                rows = draw_independent(law.sampler(), dict(law.columns), count * size, rng)
        except CannotSimulate as error:
            raise ValueError(f"{self.name} cannot be simulated. {error}") from None
        if not all(np.isfinite(column).all() for column in rows.values()):
            raise ValueError(f"{self.name} gave a draw that is NaN or infinite. Check its parameters and priors.")
        return unflatten(rows, count)
