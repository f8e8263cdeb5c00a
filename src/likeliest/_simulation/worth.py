"""What each criterion aims at: a candidate's expected score, or its true distance with the sign changed."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from likeliest._closeness.closest import CRITERIA, measure_simulated
from likeliest._closeness.distances import Distances
from likeliest._closeness.space import Space
from likeliest._hypothesis.candidates import Pilot, WithPrior
from likeliest._hypothesis.simulate import draw_many_parameters
from likeliest._hypothesis.weighted import Draws, log_predictive, weighted_log_density
from likeliest._laws.evaluate import as_points, row_width, score_rows
from likeliest._laws.family import Family
from likeliest._laws.integration import integrated_laws, scalar_nodes
from likeliest._laws.protocol import Law, Parameters, Rows
from likeliest._simulation.cell import Cell
from likeliest._simulation.hypotheses import Beliefs
from likeliest._simulation.sources import flatten, take, unflatten

Estimate = tuple[Any, Any]
"""Values and their standard errors."""

_BY_QUADRATURE = 1e-9
_MOST_DRAWS = {"stein": 2**16, "kl": 2**18}


def _count(samples: Rows) -> int:
    return len(next(iter(samples.values())))


def _mean_and_error(scores: np.ndarray) -> Estimate:
    """Of each row, which is certain if it is -inf."""
    with np.errstate(invalid="ignore", over="ignore"):
        return scores.mean(1).clip(max=1e300), np.nan_to_num(scores.std(1) / np.sqrt(scores.shape[1]))


def _log_density_at(family: Family, parameters: Parameters, samples: Rows) -> np.ndarray:
    """Each sample's at its own value of the parameters."""
    return log_predictive(family, Draws(take(parameters, np.s_[:, None]), np.zeros((_count(samples), 1))), samples)


class Worth:
    """``name`` is a criterion, or ``"average"`` for the log density averaged over the hypothesis's parameters.

    In the methods, ``own`` holds the parameters of the law that candidates are judged under, if it has them drawn.
    """

    def __init__(self, cell: Cell, name: str) -> None:
        self.cell, self.name, self.law = cell, name, cell.problem.hypothesis
        self._nodes = cache(lambda index: scalar_nodes(cell.problem.candidates[index]))  # type: ignore[arg-type]
        self.family: Any = getattr(cell.problem.as_read, "family", None)
        most = max(2**10 * int(cell.sizes.min()), 2**12) if name == "evidence" else _MOST_DRAWS.get(name, 2**20)
        self.most_draws = max(most >> max(row_width(cell.columns).bit_length() - 3, 0), 2**14)

    def exact(self, own: Parameters, index: int) -> Estimate | None:
        """Without simulation, if that can be done."""
        candidate = self.cell.problem.candidates[index]
        if isinstance(candidate, WithPrior):
            return None
        if own:
            return self._by_nodes(own, index, candidate) if self.name == "predictive" else None
        if self.name in CRITERIA and any(self._is_the_law) and not self.cell.problem.indifference:
            return -float(not self._is_the_law[index]), 0.0  # any other law is further, by however much
        score = self.cell.problem.integrated.get(index) if self.name in ("predictive", "kl") else None
        if score is None:
            return None
        means = score.means[:2]
        if self.name == "kl":
            (own_score,) = integrated_laws(candidate, [candidate]) if isinstance(candidate, Law) else [None]
            if own_score is None:
                return None
            means = means - own_score.means[:2]
        return means[0], _BY_QUADRATURE + (abs(means[0] - means[1]) if np.isfinite(means).all() else 0)

    @cached_property
    def _is_the_law(self) -> Sequence[bool]:
        """For each candidate, whether it has the very density that it is judged under."""
        found = []
        for source in self.cell.sources:
            rows = flatten(self.cell.some(source, 1, 512)) if isinstance(source.law, Law) else None
            pair = [score_rows(law.log_density, rows) for law in (source.law, self.law)] if rows else [0, 1]  # type: ignore[union-attr]
            found.append(bool(np.allclose(pair[0], pair[1], rtol=1e-12, atol=1e-12)))
        return found

    def _by_nodes(self, own: Parameters, index: int, candidate: Law | Pilot) -> Estimate | None:
        if isinstance(candidate, Pilot):
            rows, weights = candidate.rows, np.full((2, len(candidate.scores)), 1 / len(candidate.scores))
        elif row_width(candidate.columns) == 1 and (nodes := self._nodes(index)):
            rows, weights = {name: nodes[0].reshape(-1, *shape) for name, shape in candidate.columns.items()}, nodes[1]
        else:
            return None
        samples = {name: np.broadcast_to(column, (_count(own), *column.shape)) for name, column in rows.items()}
        scores = _log_density_at(self.family, own, samples)
        fine, crude = weights @ scores.clip(-1e200).T
        return np.where(np.isneginf(scores).any(1), -np.inf, fine), _BY_QUADRATURE + np.abs(fine - crude) * (
            fine > -1e50
        )

    def simulated(self, own: Parameters, index: int, theirs: Parameters, samples: Rows) -> Estimate:
        """From a long sample for each value of the parameters."""
        if self.name == "average":
            draws = Draws.shared(draw_many_parameters(self.family, 1024, np.random.default_rng(0)), _count(samples))
            return _mean_and_error(weighted_log_density(self.family, draws, samples))
        if self.name == "evidence":
            return self._evidence(samples)
        if self.name == "predictive":
            return _mean_and_error(self._log_density(own, samples))
        entropies = self._own_log_density(index, theirs, samples) if self.name == "kl" else None
        values, errors = (
            self._distance(own, samples)
            if entropies is None
            else _mean_and_error(self._log_density(own, samples) - entropies)
        )
        return np.minimum(values, -1e-9) if not own and any(self._is_the_law) else values, errors

    def _log_density(self, own: Parameters, samples: Rows) -> np.ndarray:
        if own:
            return _log_density_at(self.family, own, samples)
        return score_rows(self.law.log_density, flatten(samples)).reshape(_count(samples), -1)

    def _own_log_density(self, index: int, theirs: Parameters, samples: Rows) -> np.ndarray | None:
        candidate = self.cell.problem.candidates[index]
        if isinstance(candidate, Law):
            found = score_rows(candidate.log_density, flatten(samples)).reshape(_count(samples), -1)
        elif isinstance(candidate, WithPrior) and not isinstance(candidate.family.density, str):
            renamed = unflatten(candidate.renaming.to_candidate(flatten(samples)), _count(samples))
            found = _log_density_at(candidate.family, theirs, renamed)
        else:
            return None
        return found if np.isfinite(found).all() else None

    def _evidence(self, samples: Rows) -> Estimate:
        (count, length), size = next(iter(samples.values())).shape[:2], self.cell.sizes.min()
        units = unflatten(flatten(take(samples, np.s_[:, : length // size * size])), count * (length // size))
        rng = np.random.default_rng(0)
        beliefs = Beliefs.as_given(self.cell.uncertain, 1, rng)
        values = self.cell.evidences(beliefs, units, np.zeros(_count(units), int), rng)[0]
        return _mean_and_error(values.reshape(count, -1) / size)

    def _distance(self, own: Parameters, samples: Rows) -> Estimate:
        cell, name, points = self.cell, self.name, list(as_points(samples, self.cell.columns))
        if own:
            spaces = (Space(self.family.given(take(own, i)), [cell.space.seen]) for i in range(len(points)))
            each = [measure_simulated(space, CRITERIA[name](space), [x], (0,)) for space, x in zip(spaces, points)]
            found = Distances(*map(np.concatenate, zip(*each)))
        else:
            found = measure_simulated(cell.space, cell.criterion(name), points, (len(points[0]),))
        return -found.value, np.sqrt(found.variance + found.monte_carlo_variance)
