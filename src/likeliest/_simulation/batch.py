"""The random samples of some replicates, with what is true of them."""

import zlib
from functools import cached_property

import numpy as np

from likeliest._closeness.closest import CRITERIA
from likeliest._laws.protocol import Law, Parameters
from likeliest._simulation.cell import Cell
from likeliest._simulation.hypotheses import Beliefs
from likeliest._simulation.truth import Best, Truth
from likeliest._simulation.worth import Worth


class Batch:
    """The samples of ``cell.batch_size`` replicates, of which those in ``wanted`` are to be judged.

    All are drawn, so that a replicate is the same however many are asked for.
    """

    def __init__(self, cell: Cell, entropy: tuple[int, ...], wanted: slice) -> None:
        self.cell, self.entropy, self.wanted, self.count = cell, entropy, wanted, cell.batch_size
        rng = np.random.default_rng(self.seed("samples"))
        self.parameters = [source.parameters(self.count, rng) for source in cell.sources]
        self.samples = [
            cell.for_hypothesis(source.draw(own, self.count, int(size), rng))
            for source, own, size in zip(cell.sources, self.parameters, cell.sizes)
        ]
        self._best: dict[str, Best] = {}

    def seed(self, purpose: str) -> list[int]:
        return [zlib.crc32(purpose.encode()), *self.entropy]

    @cached_property
    def _true_parameters(self) -> Parameters:
        return self.cell.truth.parameters(self.count, np.random.default_rng(self.seed("truth")))

    @cached_property
    def beliefs(self) -> Beliefs:
        cell, rng = self.cell, np.random.default_rng(self.seed("reference"))
        if not cell.reference_size:
            return Beliefs.as_given(cell.uncertain, self.count, rng)
        rows = cell.for_hypothesis(cell.truth.draw(self._true_parameters, self.count, cell.reference_size, rng))
        return Beliefs.fitted(cell.uncertain, cell.refitter, cell.with_known(rows), self.wanted, self.seed("fit"))

    def best(self, name: str) -> Best:
        """For the criterion of that name."""
        if name not in self._best:
            self._best[name] = self._find_best(name)
        return self._best[name]

    def _find_best(self, name: str) -> Best:
        cell = self.cell
        if name not in CRITERIA and (cell.reference_size or isinstance(cell.hypothesis, Law)):
            name = "predictive"
        own = self._true_parameters if cell.reference_size or name == "posterior" else {}
        name = "predictive" if name == "posterior" else name
        if name == "predictive" and not own and not cell.problem.has_priors:
            return Best(np.tile(cell.problem.is_best, (self.count, 1)), np.full(self.count, cell.problem.doubt > 0))
        if name not in cell.truths:
            cell.truths[name] = Truth(Worth(cell, name))
        return cell.truths[name].best(own, self.parameters, self.count, np.random.default_rng(self.seed("best")))
