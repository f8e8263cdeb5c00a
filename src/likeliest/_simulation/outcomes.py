"""Each criterion's pick in the replicates of a study, and how it fared."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from likeliest._data.rows import take
from likeliest._hypothesis.hypothesis import Hypothesis
from likeliest._hypothesis.reading import as_sample
from likeliest._hypothesis.refits import Fits
from likeliest._selection.estimate import Estimate
from likeliest._selection.result import Assignment
from likeliest._simulation.batch import DEFAULT_ENTROPY, Batch
from likeliest._simulation.cell import Cell
from likeliest.criteria._criterion import Criterion


class Rule(NamedTuple):
    """A criterion; or a user's function that picks a sample, and the criterion whose best set it aims at."""

    criterion: Criterion
    function: Callable[[Any, Any], Any] | None = None


class Outcomes(NamedTuple):
    """One entry for each replicate."""

    picked: np.ndarray
    """The position of the chosen candidate, or -1 if every sample was impossible."""
    wrong: np.ndarray
    covered: np.ndarray
    """The share of the best candidates that the confidence set held."""
    converged: np.ndarray
    assumed: np.ndarray
    """Whether the best candidates include some that are only too close to be told apart."""
    best: np.ndarray
    """A number below 2**31 that stands for the set of best candidates."""
    digest: np.ndarray
    """A number that moves with the samples and their scores, so that a replay sees more than the pick."""


class _Picks(NamedTuple):
    picked: np.ndarray
    in_set: np.ndarray
    """NaN where a function gave no set."""
    scores: np.ndarray
    is_sound: np.ndarray | bool = True


class StudyBatch(Batch):
    """One of a cell's batches, of whose replicates those in ``wanted`` are to be judged.

    All are drawn, so that a replicate is the same however many are asked for.
    """

    def __init__(self, cell: Cell, entropy: tuple[int, ...], wanted: slice) -> None:
        super().__init__(cell.comparison, cell.sizes, cell.batch_size, entropy)
        self.cell, self.wanted = cell, wanted

    @cached_property
    def fits(self) -> Fits | None:
        """The hypothesis's parameters given each replicate's reference, if there is one."""
        if not self.cell.reference_size:
            return None
        references = self.cell.references(self.true_parameters, self.count, self.rng("reference"))
        return self.cell.refitter.fit(references, self.wanted, self.seed("fit"))

    def judge(self, rule: Rule, level: float) -> Outcomes:
        criterion, is_refitted = rule.criterion, bool(self.cell.reference_size)
        picks = self._by_function(rule.function, level) if rule.function else self._by_criterion(criterion, level)
        best = self.standing(self.cell.problem(criterion, is_refitted or criterion.ranks_by_chance)).best
        members = covering = best.members[self.wanted]
        if criterion.ranks_by_chance and not is_refitted:  # its set is for the average over the parameters
            covering = self.standing(self.cell.problem(criterion, False)).best.members[self.wanted]
        converged = self.fits.converged[self.wanted] if self.fits else np.ones(len(members), bool)
        return Outcomes(
            picks.picked,
            (picks.picked < 0) | ~members[np.arange(len(members)), picks.picked],
            (picks.in_set * covering).sum(1) / covering.sum(1),
            converged & picks.is_sound,
            (best.members * best.doubt)[self.wanted].any(1),
            members @ np.random.default_rng(0).integers(2**31, size=members.shape[1]) % 2**31,
            self._digest(picks.scores),
        )

    def _digest(self, scores: np.ndarray) -> np.ndarray:
        first_rows = [c[self.wanted, 0].reshape(len(scores), -1) for own in self.samples for c in own.stacked.values()]
        parts = (np.arcsinh(np.nan_to_num(part, posinf=7, neginf=-7)) for part in (scores, np.hstack(first_rows)))
        return np.sum([np.mean(part * (2 + np.sin(np.arange(part.shape[1]))), 1) for part in parts], 0)

    def _by_criterion(self, criterion: Criterion, level: float) -> _Picks:
        bound = self.cell.problem(criterion, bool(self.fits) or criterion.ranks_by_chance).criterion
        is_together = bound.scores_together and bool(self.cell.hypothesis.parameters)
        scored, kept = (slice(None), self.wanted) if is_together else (self.wanted, slice(None))
        if self.fits:
            bound = criterion.under(self.cell.hypothesis, list, self.fits.only(scored))
        scores = bound.score([rows.only(scored) for rows in self.samples], DEFAULT_ENTROPY).indexed(kept)
        estimate, is_sound = (
            Estimate(scores, criterion.ranks_by_chance),
            scores.is_sound is None or scores.is_sound.all(1),
        )
        return _Picks(estimate.pick, estimate.in_set(level), scores.value, is_sound)

    def _hypothesis(self, index: int) -> Any:
        if not (self.fits and self.fits.references):
            return self.cell.scenario.hypothesis
        law = self.fits.law(self.cell.hypothesis, index)
        return Hypothesis.of_fit(law.model.reading.model, law.model.draws, take(self.fits.references, index))

    def _by_function(self, function: Callable[[Any, Any], Any], level: float) -> _Picks:
        labels, picked, in_set, scores = list(self.cell.labels), [], [], []
        for index in range(self.count)[self.wanted]:
            # Copies, so that a function that sorts in place cannot change what the next criterion sees.
            samples = {label: as_sample(rows.only([index]).columns) for label, rows in zip(labels, self.samples)}
            answer = function(samples, self._hypothesis(index))
            kept = answer.confidence_set(level) if isinstance(answer, Assignment) else None
            label = answer.best if isinstance(answer, Assignment) else answer
            label = label.item() if getattr(label, "shape", None) == () else label
            if not isinstance(label, Hashable) or isinstance(label, jax.Array) or label not in labels:
                raise ValueError(
                    f"The function returned {answer!r:.60}. It must return an Assignment or one of {labels[:20]}."
                )
            picked.append(labels.index(label))
            in_set.append([np.nan if kept is None else label in kept for label in labels])
            scores.append([0 if kept is None else answer.scores.get(label, 0) for label in labels])
        return _Picks(np.array(picked), np.array(in_set, float), np.array(scores, float))
