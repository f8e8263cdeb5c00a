"""A scenario once it has been read."""

from functools import cached_property

import numpy as np

from likeliest._data.rows import Columns, take
from likeliest._hypothesis.hypothesis import require_fittable
from likeliest._hypothesis.reading import Comparison, as_sample, read_candidates, read_samples
from likeliest._hypothesis.refits import Refitter, after_reference
from likeliest._laws.evaluate import row_width
from likeliest._laws.protocol import CannotSimulate, Parameters
from likeliest._simulation.problem import Problem, check_indifference, read_sizes
from likeliest._simulation.scenario import Scenario
from likeliest.criteria._criterion import Criterion

_MOST_REPLICATES, _NUMBERS_IN_A_BATCH, _MOST_NUMBERS = 256, 2**21, 2**27
_PILOTS = 12


class Cell:
    """Nothing that it keeps depends on which batches it has run, so any process gives the same numbers."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.indifference = scenario, check_indifference(scenario.indifference)
        truth, size = scenario.reference or (scenario.hypothesis, 0)
        self.comparison, self.reference_size = read_candidates(truth, scenario.candidates), int(size)
        """Its hypothesis is the law that the candidates are judged under."""
        self.labels, self.hypothesis = self.comparison.labels, self.comparison.hypothesis
        self.sizes = read_sizes(scenario.n, self.labels)
        self.comparison.require_draws()
        numbers = (int(self.sizes.sum()) + self.reference_size) * row_width(self.hypothesis.columns)
        if numbers > _MOST_NUMBERS:
            raise ValueError(
                f"One replicate would hold {numbers:,} numbers, and the limit is {_MOST_NUMBERS:,}. Use risk."
            )
        affordable = _NUMBERS_IN_A_BATCH // max(numbers, 128 * len(self.sizes))
        self.batch_size = min(_MOST_REPLICATES, 2 ** max(affordable.bit_length() - 1, 0))
        self._problems: dict[tuple[object, ...], Problem] = {}
        if size:
            self._read_for_fitting()

    def _read_for_fitting(self) -> None:
        """The hypothesis is read on rows from the reference's law, and lends its columns to all the laws."""
        truth, labels, candidates = self.comparison
        if why := truth.why_no_draws:
            raise CannotSimulate(f"The reference cannot be simulated. {why}")
        sample = as_sample(take(truth.some_rows(), slice(9)))
        self.hypothesis = read_samples([sample], ["The reference"], self.scenario.hypothesis)[1]
        require_fittable(self.hypothesis)
        truth, *candidates = (law.renamed(self.hypothesis.columns, "The reference") for law in [truth, *candidates])
        self.comparison = Comparison(truth, labels, candidates)

    def problem(self, criterion: Criterion, draws_truth: bool) -> Problem:
        key = id(getattr(criterion, "function", None)), type(criterion), draws_truth
        if key not in self._problems:
            self._problems[key] = Problem(self.comparison, criterion, self.indifference, draws_truth=draws_truth)
        return self._problems[key]

    def references(self, parameters: Parameters, count: int, rng: np.random.Generator) -> Columns:
        """All the rows that the hypothesis is fitted to in each of some replicates."""
        drawn = self.comparison.hypothesis.draw(count, self.reference_size, rng, parameters)
        return after_reference(self.hypothesis.model, drawn.stacked)

    @cached_property
    def refitter(self) -> Refitter:
        rng = np.random.default_rng(1)
        parameters = self.comparison.hypothesis.draw_parameters(_PILOTS, rng)
        return Refitter(self.hypothesis.model, self.references(parameters, _PILOTS, rng))
