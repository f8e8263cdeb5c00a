"""A scenario once it has been read, and the batches of replicates that it gives."""

import functools
import zlib
from collections.abc import Callable
from functools import cached_property

import numpy as np

from likeliest._closeness.closest import CRITERIA, NEED_THE_SUPPORT, measure_possible
from likeliest._closeness.distances import Criterion, Distances
from likeliest._closeness.space import Space, as_points
from likeliest._hypothesis.belief import Uncertain
from likeliest._hypothesis.candidates import match_columns
from likeliest._hypothesis.read import read_labelled
from likeliest._hypothesis.refits import Draws, Refitter, log_predictive
from likeliest._hypothesis.simulate import as_sample, draw_many_parameters
from likeliest._laws.evaluate import row_width, score_rows
from likeliest._laws.protocol import Law, Parameters, Rows
from likeliest._laws.samples import Names
from likeliest._risk.problem import Problem
from likeliest._simulation.hypotheses import Beliefs, Evidences, joined, known_rows
from likeliest._simulation.scenario import Scenario
from likeliest._simulation.sources import Source, flatten, take, unchanged, unflatten
from likeliest._simulation.truth import Truth, mean_and_error

_MOST_REPLICATES, _NUMBERS_IN_A_BATCH, _MOST_NUMBERS = 256, 2**21, 2**27
_PILOTS = 4


def measure(
    space: Space, criterion: Criterion, name: str, samples: list[np.ndarray], entropy: tuple[int, ...]
) -> Distances:
    """The distances of simulated samples."""
    is_possible = np.ones(len(samples), bool)
    if name in NEED_THE_SUPPORT:
        starts = np.cumsum([0, *map(len, samples[:-1])])
        is_possible = np.logical_and.reduceat(space.log_density(np.vstack(samples)) > -np.inf, starts)
    return measure_possible(criterion, samples, is_possible, entropy)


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
        self.truth_for = functools.cache(self._truth_for)

    def _read_for_fitting(self) -> None:
        sample = as_sample(take(self._from(self.truth, 1, 9, np.random.default_rng(0)), 0))
        self.hypothesis = read_labelled(Names("The reference", [None]), [sample], self.scenario.hypothesis, ())[1]
        if isinstance(self.hypothesis, Law):
            raise ValueError("The hypothesis has no parameters to fit to the reference. Give a model with priors.")
        if self.hypothesis.draws is not None and not self.hypothesis.belief.is_fitted:
            raise ValueError("A hypothesis made from your own draws cannot be fitted further. Pass the bare model.")
        self._renaming = match_columns(self.columns, self.hypothesis.columns, "The reference")

    def _from(self, source: Source, count: int, size: int, rng: np.random.Generator) -> Rows:
        return source.draw(source.parameters(count, rng), count, size, rng)

    def for_hypothesis(self, samples: Rows) -> Rows:
        """Samples under the names of the hypothesis's own columns."""
        return unflatten(self._renaming.to_hypothesis(flatten(samples)), len(next(iter(samples.values()))))

    def pilots(self, source: Source, count: int, size: int) -> Rows:
        """Samples that no seed affects."""
        return self.for_hypothesis(self._from(source, count, size, np.random.default_rng(1)))

    def with_known(self, reference: Rows) -> Rows:
        assert isinstance(self.hypothesis, Uncertain)
        return joined(known_rows(self.hypothesis, len(next(iter(reference.values())))), reference)

    @cached_property
    def refitter(self) -> Refitter:
        assert isinstance(self.hypothesis, Uncertain)
        return Refitter(self.hypothesis.family, self.with_known(self.pilots(self.truth, _PILOTS, self.reference_size)))

    @cached_property
    def evidences(self) -> Evidences:
        assert isinstance(self.hypothesis, Uncertain)
        each = [
            self.pilots(source, 2, self.sizes.min()) for source in self.sources[:: -(-len(self.sources) // _PILOTS)]
        ]
        units = {name: np.concatenate([own[name] for own in each]) for name in each[0]}
        reference = self.pilots(self.truth, 2 * len(each), self.reference_size) if self.reference_size else None
        return Evidences(self.hypothesis, self.with_known(joined(reference, units)))

    @cached_property
    def _seen(self) -> list[np.ndarray]:
        return [
            as_points(self._from(source, 1, 64, np.random.default_rng(1)), self.columns)[0] for source in self.sources
        ]

    @cached_property
    def space(self) -> Space:
        """That of the law which the candidates are judged under."""
        return Space(self.problem.as_read, self._seen)

    def _truth_for(self, name: str) -> Truth:
        worth = getattr(self, f"_expected_{name}", None) or functools.partial(self._distance, name)
        longest = {"stein": 2**16, "kl": 2**18, "evidence": max(2**10 * int(self.sizes.min()), 2**12)}.get(name, 2**20)
        longest = max(longest // 2 ** max(row_width(self.columns).bit_length() - 3, 0), 2**14)
        return Truth(worth, self.sources, self.problem.indifference, int(self.sizes.max()), longest)

    def _at(self, parameters: Parameters, samples: Rows, of_logs: bool) -> tuple[np.ndarray, np.ndarray]:
        """The mean log density over the draws on the second axis of ``parameters``."""
        assert isinstance(self.problem.as_read, Uncertain)
        shape = next(iter(parameters.values())).shape[:2]
        draws = Draws(parameters, np.full(shape, -np.log(shape[1])))
        return mean_and_error(log_predictive(self.problem.as_read.family, draws, samples, of_logs))

    def _expected_predictive(self, own: Parameters, samples: Rows) -> tuple[np.ndarray, np.ndarray]:
        if own:
            return self._at({name: values[:, None] for name, values in own.items()}, samples, False)
        scores = score_rows(self.problem.hypothesis.log_density, flatten(samples))
        return mean_and_error(scores.reshape(len(next(iter(samples.values()))), -1))

    def _expected_average(self, own: Parameters, samples: Rows) -> tuple[np.ndarray, np.ndarray]:
        assert isinstance(self.hypothesis, Uncertain)
        count, drawn = (
            len(next(iter(samples.values()))),
            draw_many_parameters(self.hypothesis.family, 1024, np.random.default_rng(0)),
        )
        return self._at({name: np.broadcast_to(v, (count, *v.shape)) for name, v in drawn.items()}, samples, True)

    def _expected_evidence(self, own: Parameters, samples: Rows) -> tuple[np.ndarray, np.ndarray]:
        assert isinstance(self.hypothesis, Uncertain)
        (count, length), size, rng = next(iter(samples.values())).shape[:2], self.sizes.min(), np.random.default_rng(0)
        units = unflatten(flatten(take(samples, np.s_[:, : length // size * size])), count * (length // size))
        beliefs = Beliefs.as_given(self.hypothesis, 1, rng)
        values = self.evidences(beliefs, units, np.zeros(count * (length // size), int), rng)[0]
        return mean_and_error(values.reshape(count, -1) / size)

    def _distance(self, name: str, own: Parameters, samples: Rows) -> tuple[np.ndarray, np.ndarray]:
        points = list(as_points(samples, self.columns))
        if own:
            assert isinstance(self.problem.as_read, Uncertain)
            spaces = (Space(self.problem.as_read.family.given(take(own, i)), self._seen) for i in range(len(points)))
            each = [measure(space, CRITERIA[name](space), name, [x], (0,)) for space, x in zip(spaces, points)]
            found = Distances(*map(np.concatenate, zip(*each)))
        else:
            found = measure(self.space, self.criterion(name), name, points, (len(points[0]),))
        return -found.value, np.sqrt(found.variance + found.monte_carlo_variance)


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
        self.is_best: Callable[[str], np.ndarray] = functools.cache(self._is_best)

    def seed(self, purpose: str) -> list[int]:
        return [zlib.crc32(purpose.encode()), *self.entropy]

    @cached_property
    def _true_parameters(self) -> Parameters:
        return self.cell.truth.parameters(self.count, np.random.default_rng(self.seed("truth")))

    @cached_property
    def beliefs(self) -> Beliefs:
        cell, rng = self.cell, np.random.default_rng(self.seed("reference"))
        assert isinstance(cell.hypothesis, Uncertain)
        if not cell.reference_size:
            return Beliefs.as_given(cell.hypothesis, self.count, rng)
        rows = cell.for_hypothesis(cell.truth.draw(self._true_parameters, self.count, cell.reference_size, rng))
        return Beliefs.fitted(cell.hypothesis, cell.refitter, cell.with_known(rows), self.wanted, self.seed("fit"))

    def _is_best(self, name: str) -> np.ndarray:
        """As (replicates, candidates), for the criterion of that name."""
        cell = self.cell
        if name not in CRITERIA and (cell.reference_size or isinstance(cell.hypothesis, Law)):
            name = "predictive"
        own = self._true_parameters if cell.reference_size or name == "posterior" else {}
        if name == "predictive" and not own and not cell.problem.has_priors:
            return np.tile(cell.problem.is_best, (self.count, 1))
        truth = cell.truth_for("predictive" if name == "posterior" else name)
        return truth.is_best(own, self.parameters, self.count, np.random.default_rng(self.seed("best")))
