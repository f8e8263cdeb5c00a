"""A scenario once it has been read."""

import functools
from functools import cached_property
from typing import Any

import numpy as np

from likeliest._closeness.closest import CRITERIA
from likeliest._closeness.space import Space
from likeliest._data.samples import Names
from likeliest._hypothesis.belief import Uncertain
from likeliest._hypothesis.candidates import match_columns
from likeliest._hypothesis.read import read_labelled
from likeliest._hypothesis.refits import Refitter
from likeliest._hypothesis.simulate import as_sample
from likeliest._laws.evaluate import as_points, row_width
from likeliest._laws.protocol import Law, Rows
from likeliest._risk.problem import Problem
from likeliest._simulation.hypotheses import Evidences, joined, known_rows
from likeliest._simulation.scenario import Scenario
from likeliest._simulation.sources import Source, flatten, take, unchanged, unflatten

_MOST_REPLICATES, _NUMBERS_IN_A_BATCH, _MOST_NUMBERS = 256, 2**21, 2**27
_PILOTS = 12


class Cell:
    """Nothing that it keeps depends on which batches it has run, so any process gives the same numbers."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        law, size = scenario.reference or (scenario.hypothesis, 0)
        self.problem, self.reference_size = Problem(law, scenario.candidates, scenario.indifference, 0), int(size)
        self.labels, self.sizes = self.problem.labels, self.problem.read_sizes(scenario.n)
        self.sources = [Source(*pair) for pair in zip(self.problem.names, self.problem.candidates)]
        self.truth = Source.of("The reference" if size else "The hypothesis", self.problem.as_read)
        self.columns = dict(self.problem.hypothesis.columns)
        numbers = (int(self.sizes.sum()) + self.reference_size) * row_width(self.columns)
        if numbers > _MOST_NUMBERS:
            raise ValueError(
                f"One replicate would hold {numbers:,} numbers, and the limit is {_MOST_NUMBERS:,}. Use risk."
            )
        self.batch_size = min(
            _MOST_REPLICATES, 2 ** max((_NUMBERS_IN_A_BATCH // max(numbers, 128 * len(self.sizes))).bit_length() - 1, 0)
        )
        self.hypothesis, self._renaming = self.problem.as_read, unchanged(self.columns)
        if size:
            self._read_for_fitting()
        self.criterion = functools.cache(lambda name: CRITERIA[name](self.space))
        self.truths: dict[str, Any] = {}
        """What batches have found out about the best candidates, by criterion."""

    def _read_for_fitting(self) -> None:
        sample = as_sample(take(self.some(self.truth, 1, 9), 0))
        self.hypothesis = read_labelled(Names("The reference", [None]), [sample], self.scenario.hypothesis, ())[1]
        if isinstance(self.hypothesis, Law):
            raise ValueError("The hypothesis has no parameters to fit to the reference. Give a model with priors.")
        if self.hypothesis.draws is not None and not self.hypothesis.belief.is_fitted:
            raise ValueError("A hypothesis made from your own draws cannot be fitted further. Pass the bare model.")
        self._renaming = match_columns(self.columns, self.hypothesis.columns, "The reference")

    @property
    def uncertain(self) -> Uncertain:
        """The hypothesis, where it is known to have parameters."""
        assert isinstance(self.hypothesis, Uncertain)
        return self.hypothesis

    def some(self, source: Source, count: int, size: int) -> Rows:
        """Samples that no seed affects."""
        rng = np.random.default_rng(1)
        return source.draw(source.parameters(count, rng), count, size, rng)

    def for_hypothesis(self, samples: Rows) -> Rows:
        """Samples under the names of the hypothesis's own columns."""
        return unflatten(self._renaming.to_hypothesis(flatten(samples)), len(next(iter(samples.values()))))

    def with_known(self, reference: Rows) -> Rows:
        return joined(known_rows(self.uncertain, len(next(iter(reference.values())))), reference)

    @cached_property
    def refitter(self) -> Refitter:
        pilots = self.for_hypothesis(self.some(self.truth, _PILOTS, self.reference_size))
        return Refitter(self.uncertain.family, self.with_known(pilots))

    @cached_property
    def evidences(self) -> Evidences:
        each = [self.some(source, 3, self.sizes.min()) for source in self.sources[:: -(-len(self.sources) // 4)]]
        units = {name: np.concatenate([own[name] for own in each]) for name in each[0]}
        reference = self.some(self.truth, 3 * len(each), self.reference_size) if self.reference_size else None
        return Evidences(self.uncertain, self.with_known(self.for_hypothesis(joined(reference, units))))

    @cached_property
    def space(self) -> Space:
        """That of the law which the candidates are judged under."""
        return Space(
            self.problem.as_read, [as_points(self.some(source, 1, 64), self.columns)[0] for source in self.sources]
        )
