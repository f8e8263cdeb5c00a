"""Each criterion's choice in every replicate of a batch, and how it fared."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from likeliest._closeness.closest import CRITERIA, measure_simulated
from likeliest._closeness.distances import Distances
from likeliest._hypothesis.simulate import as_sample
from likeliest._hypothesis.weighted import log_density_sums, log_predictive, weighted_log_density
from likeliest._laws.evaluate import as_points, score_rows
from likeliest._laws.protocol import Law, Rows
from likeliest._numerics.ties import first_highest
from likeliest._selection.moments import Moments, moments_of_runs
from likeliest._selection.priors import contests_won, subsampled_evidence
from likeliest._selection.result import Assignment
from likeliest._selection.uncertainty import Uncertainty, estimate_errors
from likeliest._simulation.batch import Batch
from likeliest._simulation.sources import flatten, take

NAMES = ("predictive", "posterior", "evidence", *CRITERIA)


class Rule(NamedTuple):
    """A built-in criterion, or a user's function together with the criterion whose best candidates it aims at."""

    target: str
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


class _Choices(NamedTuple):
    """For the wanted replicates."""

    picked: np.ndarray
    in_set: np.ndarray
    scores: np.ndarray
    converged: np.ndarray | bool = True


def judge(batch: Batch, rule: Rule, level: float) -> Outcomes:
    """Run the rule on the batch's wanted replicates."""
    has_priors = not isinstance(batch.cell.hypothesis, Law)
    if rule.function:
        choices = _by_function(batch, rule.function, level)
    elif rule.target in CRITERIA:
        choices = _by_distance(batch, rule.target, level)
    elif rule.target == "predictive" or not has_priors:
        choices = _predictive(batch, rule.target, level)
    else:
        choices = (_posterior if rule.target == "posterior" else _evidence)(batch, level)
    is_best, is_assumed = (part[batch.wanted] for part in batch.best(rule.target))
    wrong = (choices.picked < 0) | ~is_best[np.arange(len(is_best)), choices.picked]
    best = is_best @ np.random.default_rng(0).integers(2**31, size=is_best.shape[1]) % 2**31
    if rule.target == "posterior":  # its set is for the expected score averaged over the parameters
        is_best = batch.best("average").members[batch.wanted]
    in_set = np.where(choices.picked[:, None] == np.arange(is_best.shape[1]), 1 + 0 * choices.in_set, choices.in_set)
    converged = batch.beliefs.converged[batch.wanted] if batch.cell.reference_size else np.ones(len(wrong), bool)
    covered = (in_set * is_best).sum(1) / is_best.sum(1)
    digest = _digest(batch, choices.scores)
    return Outcomes(choices.picked, wrong, covered, converged & choices.converged, is_assumed, best, digest)


def _digest(batch: Batch, scores: np.ndarray) -> np.ndarray:
    first_rows = [column[batch.wanted, 0].reshape(len(scores), -1) for own in batch.samples for column in own.values()]
    parts = (np.arcsinh(np.nan_to_num(part, posinf=7, neginf=-7)) for part in (scores, np.hstack(first_rows)))
    return np.sum([np.mean(part * (2 + np.sin(np.arange(part.shape[1]))), 1) for part in parts], 0)


def _choose(ranked: np.ndarray, errors: Uncertainty, level: float, wanted: slice) -> _Choices:
    picked = np.where(np.isfinite(errors.central.score).any(1), first_highest(ranked.clip(-1e300)), -1)
    return _Choices(picked[wanted], (errors.p_values > 1 - level)[wanted], errors.central.score[wanted])


def _errors_of_means(scores: list[np.ndarray]) -> Uncertainty:
    """From each candidate's scores as (replicates, rows)."""
    if any(np.isnan(own).any() for own in scores):
        raise ValueError("The hypothesis's density is undefined (NaN) at a simulated value. Check its parameters.")
    each = [moments_of_runs(own.clip(-1e90, 1e90).ravel(), np.full(len(own), own.shape[1])) for own in scores]
    moments = Moments(*(np.column_stack(field) for field in zip(*each)))
    is_impossible = np.column_stack([np.isneginf(own).any(1) for own in scores])
    return estimate_errors(np.where(is_impossible, -np.inf, moments.mean), moments)


def _predictive(batch: Batch, name: str, level: float) -> _Choices:
    if batch.cell.reference_size:
        scores = [log_predictive(batch.beliefs.family, batch.beliefs.draws, own) for own in batch.samples]
    else:
        log_density = batch.cell.problem.hypothesis.log_density
        scores = [score_rows(log_density, flatten(own)).reshape(batch.count, -1) for own in batch.samples]
    errors = _errors_of_means(scores)
    ranked = errors.central.score.copy()
    if name == "posterior":
        for index in np.flatnonzero(np.isfinite(ranked[batch.wanted]).any(1)) + batch.wanted.start:
            ranked[index] = errors.replicate(index).probabilities
    return _choose(ranked, errors, level, batch.wanted)


def _posterior(batch: Batch, level: float) -> _Choices:
    family, draws, rng = batch.beliefs.family, batch.beliefs.draws, np.random.default_rng(batch.seed("posterior"))
    first, second = np.stack([log_density_sums(family, draws, own, 2) for own in batch.samples], axis=-1)
    is_excluded = ~np.isfinite(second)
    wins = contests_won(first, second, is_excluded, batch.cell.sizes, 2, rng)
    chances = np.einsum("rk,rkm->rm", np.exp(draws.log_weights), wins)
    means = [weighted_log_density(family, draws, own) for own in batch.samples]
    errors = _errors_of_means([np.where(none[:, None], -np.inf, own) for own, none in zip(means, is_excluded.all(1).T)])
    return _choose(chances, errors, level, batch.wanted)


def _evidence(batch: Batch, level: float) -> _Choices:
    rng, each = np.random.default_rng(batch.seed("evidence")), len(batch.samples)
    failures = np.zeros(batch.count)

    def evaluate(units: Rows, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, influence, is_trusted = batch.cell.evidences(batch.beliefs, units, owners // each, rng)
        np.add.at(failures, owners // each, ~is_trusted)
        return np.tile(values[:, None], 2), influence

    samples = [take(own, index) for index in range(batch.count) for own in batch.samples]
    scores, moments, errors = subsampled_evidence(evaluate, samples, rng)
    scores, errors, *fields = (values.reshape(batch.count, each) for values in (scores, errors, *moments))
    choices = _choose(scores, estimate_errors(scores, Moments(*fields), errors), level, batch.wanted)
    return choices._replace(converged=failures[batch.wanted] == 0)


def _by_distance(batch: Batch, name: str, level: float) -> _Choices:
    cell, entropy = batch.cell, tuple(batch.seed(name))
    points = [as_points(own, dict(cell.hypothesis.columns)) for own in batch.samples]
    replicates = range(batch.count)[batch.wanted]
    if cell.reference_size:  # each replicate has a hypothesis of its own
        parts = []
        for index in replicates:
            samples = [own[index] for own in points]
            space = batch.beliefs.space(index, samples)
            parts.append(measure_simulated(space, CRITERIA[name](space), samples, (index, *entropy)))
        fields = np.array(parts).swapaxes(0, 1)
    else:
        samples = [own[index] for index in replicates for own in points]
        fields = np.reshape(
            measure_simulated(cell.space, cell.criterion(name), samples, entropy), (-1, len(replicates), len(points))
        )
    found = Distances(*fields)
    return _choose(-found.value, found.errors(), level, slice(None))


def _by_function(batch: Batch, function: Callable[[Any, Any], Any], level: float) -> _Choices:
    cell, labels = batch.cell, list(batch.cell.labels)
    picked, in_set, scores = [], [], []
    for index in range(batch.count)[batch.wanted]:
        # Copies, so that a function that sorts in place cannot change what the next criterion sees.
        samples = {label: as_sample(take(take(own, [index]), 0)) for label, own in zip(labels, batch.samples)}
        answer = function(samples, batch.beliefs.for_user(index) if cell.reference_size else cell.scenario.hypothesis)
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
    return _Choices(np.array(picked), np.array(in_set, float), np.array(scores, float))
