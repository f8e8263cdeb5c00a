"""The one simulator: some replicates, with their parameters and samples drawn when first needed."""

import zlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from likeliest._data.rows import Rows, take
from likeliest._hypothesis.reading import Comparison
from likeliest._jax.seeds import read_seed
from likeliest._laws.protocol import Parameters
from likeliest._laws.streams import score_sums
from likeliest._selection.estimate import Estimate
from likeliest._simulation.population import Standing
from likeliest._simulation.problem import Problem
from likeliest.criteria._scores import Scores

DEFAULT_ENTROPY = read_seed(0)
"""Criteria draw their own random numbers as they do for a user who passes no seed."""


class Batch:
    def __init__(self, comparison: Comparison, sizes: np.ndarray, count: int, entropy: Sequence[int]) -> None:
        self.comparison, self.sizes, self.count, self.entropy = comparison, sizes, count, entropy

    def seed(self, purpose: str) -> list[int]:
        return [zlib.crc32(purpose.encode()), *self.entropy]

    def rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(self.seed(purpose))

    @cached_property
    def parameters(self) -> list[Parameters]:
        """Each candidate's, drawn once for each sample."""
        rng = self.rng("parameters")
        return [candidate.draw_parameters(self.count, rng) for candidate in self.comparison.candidates]

    @cached_property
    def true_parameters(self) -> Parameters:
        """Those of the law that the candidates are judged under."""
        return self.comparison.hypothesis.draw_parameters(self.count, self.rng("truth"))

    @cached_property
    def samples(self) -> list[Rows]:
        rng, samples = self.rng("samples"), []
        for law, name, own, size in zip(self.comparison.candidates, self.comparison.names, self.parameters, self.sizes):
            samples.append(law.draw(self.count, int(size), rng, own))
            if not all(np.isfinite(column).all() for column in samples[-1].columns.values()):
                raise ValueError(f"{name} gave a draw that is NaN or infinite. Check its parameters and priors.")
        return samples

    def standing(self, problem: Problem) -> Standing:
        own = self.true_parameters if problem.draws_truth else {}
        return problem.standing(own, self.parameters, self.count, self.sizes, int(self.rng("best").integers(2**63)))

    def estimate(self, problem: Problem, chosen: np.ndarray) -> Estimate:
        """Enough for the picks in the ``chosen`` replicates. A mean over rows needs no sample to be held."""
        criterion = problem.criterion
        if criterion.ranks_by_chance or not criterion.row_law:
            samples = [rows.only(chosen) for rows in self.samples]
            return Estimate(criterion.score(samples, DEFAULT_ENTROPY, only_values=True), criterion.ranks_by_chance)
        laws, rng, means = problem.score_laws, self.rng("samples"), []
        for index, (candidate, size) in enumerate(zip(problem.candidates, self.sizes.tolist())):
            law = laws.integrated[index] if laws and not laws.fisher else None
            listed = law.parts[0][0] if law and law.is_discrete and [k for _, k in law.parts] == [1] else None
            own = take(self.parameters[index], chosen)
            means.append(score_sums(criterion.row_law, candidate, own, len(chosen), size, rng, listed=listed)[0] / size)
        return Estimate(Scores(np.column_stack(means)))
