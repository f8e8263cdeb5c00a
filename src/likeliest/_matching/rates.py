"""How often a rule makes each choice in each population, by the most exact means that applies."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from likeliest._data.checks import check_choice, check_count
from likeliest._laws import safe
from likeliest._laws.evaluate import as_rows, block_sizes
from likeliest._laws.integration import component_draws, scalar_log_density
from likeliest._matching.line import LineCells, log_densities_at
from likeliest._matching.measure import common_kind
from likeliest._matching.populations import PopulationLaws
from likeliest._matching.rule import BayesRule
from likeliest._numerics.quadrature import scalar_points

_MOST_ON_A_LINE, _MOST_IN_A_SEARCH, _MOST_UNRESOLVED = 32, 12, 0.02
_USUAL_DRAWS, _USUAL_POOLED_DRAWS, _LEAST_USUAL_DRAWS = 2**19, 2**15, 2**12
_USUAL_NUMBERS, _MOST_KEPT = 2**24, 2**27
_LARGEST_BOX, _MOST_BOX_NUMBERS = 2**20, 2**25

Points = tuple[int, np.ndarray, np.ndarray]
"""A population's index, the log densities at points that stand for it, and their weights in each version."""


@dataclass(frozen=True)
class WeightedPoints:
    """Every value of discrete laws, or draws from any. The parts may be an iterator if they are needed only once."""

    parts: Iterable[Points]
    method: str = "summation"
    num_draws: int = 0
    tolerance = 1e-11

    def confusions(self, rules: Sequence[BayesRule]) -> np.ndarray:
        size = len(rules[0].prior)
        found = np.zeros((len(rules), 2, size, size))
        for population, log_densities, weights in self.parts:
            for rule, versions in zip(rules, found):
                choices = rule.choose(log_densities)
                versions[:, population] += [np.bincount(choices, row, size) for row in weights]
        return found / (self.num_draws or 1)


@dataclass(frozen=True)
class GaussianPair:
    """Exact error rates: U is N(distance^2 / 2, distance^2) in the first population, and -U is in the second."""

    distance: float
    method, num_draws, tolerance = "exact", 0, 1e-11

    def confusions(self, rules: Sequence[BayesRule]) -> np.ndarray:
        found = np.zeros((len(rules), 2, 2, 2))
        for rule, versions in zip(rules, found):
            above, below, at_zero = rule.choose(np.array([[rule.threshold + 1, rule.threshold - 1, 0], [0, 0, 0]]))
            if above == below or not self.distance:
                versions[..., at_zero] = 1
            else:
                margins = np.array([0.5, -0.5]) * self.distance - rule.threshold / self.distance
                versions[..., above], versions[..., below] = ndtr(margins), ndtr(-margins)
        return found


RateCalculator = GaussianPair | LineCells | WeightedPoints
"""Its ``confusions`` have shape (rules, versions, true, chosen), and the second version is cruder.

``tolerance`` is the relative change in an error rate that is worth resolving, apart from any Monte Carlo error.
"""


def rate_calculator(
    laws: PopulationLaws, method: str, num_draws: Any, rng: np.random.Generator, reused: bool = True
) -> RateCalculator:
    """If it is not ``reused``, simulated draws are not kept."""
    check_choice("method", method, ("auto", "simulate"))
    count, kind = len(laws.names), common_kind(laws)
    num_draws = usual_draws(laws) if num_draws is None else check_count("num_draws", num_draws)
    if method == "auto":
        if laws.linear and count == 2:
            return GaussianPair(float(laws.linear.distances[0]))
        most = _MOST_IN_A_SEARCH if reused and kind == "continuous" else _MOST_ON_A_LINE
        if laws.width == 1 and kind != "mixed" and count <= most:
            if found := _on_the_line(laws, kind == "discrete"):
                return found
        elif kind == "discrete" and not laws.is_pooled and (found := _in_a_box(laws)):
            return found
    if reused and num_draws * count**2 > _MOST_KEPT:
        raise ValueError(
            f"{num_draws:,} draws from each of {count} populations are too many to keep. "
            f"num_draws times the square of their number must be at most {_MOST_KEPT:,}."
        )
    parts = _simulated(laws, num_draws, rng)
    return WeightedPoints(list(parts) if reused else parts, "simulate", num_draws)


def usual_draws(laws: PopulationLaws) -> int:
    """As many as take a second or so."""
    affordable = _USUAL_NUMBERS // (len(laws.names) ** 2 * max(laws.width // 16, 1))
    return int(np.clip(affordable, _LEAST_USUAL_DRAWS, _USUAL_POOLED_DRAWS if laws.is_pooled else _USUAL_DRAWS))


def _on_the_line(laws: PopulationLaws, is_discrete: bool) -> RateCalculator | None:
    """Summation or quadrature for laws of one number, unless the mass of one of them cannot be found."""
    draws = [np.sort(own.ravel()) for own in laws.observed_draws]
    landmarks = np.concatenate([x[:: 64 * len(draws)] for x in draws])
    if not len(landmarks):
        landmarks = np.arange(-64.0, 65) / (1 if is_discrete else 7)
    nodes = []
    for law, own in zip(laws.aligned, draws):
        modes = np.append(component_draws(law.distribution), landmarks if is_discrete else [])
        density = functools.partial(scalar_log_density, law)
        found = scalar_points(np.zeros_like, density, own if len(own) else np.unique(landmarks), landmarks, modes, 1)
        if found is None or found[1] != is_discrete:
            return None
        nodes.append(found[0])
    if is_discrete:
        return _summed((log_densities_at(laws, points.x), points.weights) for points in nodes)
    cells = LineCells(laws, [points.x for points in nodes])
    return cells if cells.unresolved < _MOST_UNRESOLVED else None


def _in_a_box(laws: PopulationLaws) -> RateCalculator | None:
    """Summation over the largest box of whole numbers that is affordable, if it holds all the mass."""
    draws = np.vstack(laws.observed_draws)
    if not len(draws) or draws.shape[1] < laws.width or (draws != np.round(draws)).any():
        return None
    bounds = np.array([_declared_bounds(law.distribution, laws.width) for law in laws.as_read])
    for margin in (256, 64, 16, 4, 2, 1, 0):
        low = np.maximum(draws.min(0) - margin, bounds.min(0)[0])
        sides = list(map(int, np.minimum(draws.max(0) + margin, bounds.max(0)[1]) - low + 1))
        if math.prod(sides) <= min(_LARGEST_BOX, _MOST_BOX_NUMBERS // max(laws.width, len(laws.names))):
            box = np.indices(sides).reshape(laws.width, -1).T + low
            log_densities = laws.log_densities(as_rows(box, sorted(laws.columns.items())))
            masses = np.exp(log_densities)
            is_whole = np.abs(masses.sum(1) - 1).max() < 1e-9
            return _summed((log_densities, own[None]) for own in masses) if is_whole else None
    return None


def _declared_bounds(distribution: Any, width: int) -> np.ndarray:
    if distribution is None or not (safe.is_discrete(distribution) and distribution.support.is_discrete):
        return np.outer([-np.inf, np.inf], np.ones(width))
    return np.array([np.broadcast_to(end, distribution.shape()).ravel() for end in safe.bounds(distribution.support)])


def _summed(values: Iterable[tuple[np.ndarray, np.ndarray]]) -> WeightedPoints:
    """From the log densities and weights of each population's values, less those that it never takes."""
    return WeightedPoints([(i, logs[:, own[0] > 0], own[:, own[0] > 0]) for i, (logs, own) in enumerate(values)])


def _simulated(laws: PopulationLaws, num_draws: int, rng: np.random.Generator) -> Iterator[Points]:
    for index, (law, name) in enumerate(zip(laws.aligned, laws.names)):
        if why := law.why_no_draws:
            raise ValueError(f"{name} can be neither integrated nor simulated. {why}")
        size = block_sizes(max(laws.width, len(laws.names)))[-1]
        for start in range(0, num_draws, size):
            found = laws.log_densities(law.draw(1, min(size, num_draws - start), rng).columns)
            for other in np.flatnonzero(np.isnan(found).any(1)):
                raise ValueError(
                    f"{laws.names[other]} has an undefined (NaN) density at a value drawn "
                    f"from population {laws.given.labels[index]!r}. Check the parameters of both."
                )
            yield index, found, np.broadcast_to(1.0, (1, found.shape[1]))
