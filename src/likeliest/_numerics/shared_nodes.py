"""Moments of the score under many scalar laws at once, from nodes that they all share."""

from typing import NamedTuple

import numpy as np

from likeliest._numerics.atoms import LEAST_LOG_WEIGHT
from likeliest._numerics.discreteness import are_whole
from likeliest._numerics.quadrature import NODES, RULES, Function, last_inside

_MOST_INTEGERS = 4096
_OUTWARD = np.concatenate([0.1 * 1.5 ** np.arange(12), 4.0 ** np.arange(2, 20)])
_FAR = np.array([-1e90, 1e90, -1e98, 1e98])  # two points in each tail, which give its power law


class Integrals(NamedTuple):
    """The moments of one observation's score, under each law."""

    mean: np.ndarray
    variance: np.ndarray
    jump: np.ndarray
    """The size of the deviations that make up the variance, which is far above its root if they are rare."""
    error: np.ndarray
    """A bound on the error of the mean; infinite where the nodes do not resolve the law."""


class SharedNodes:
    """Nodes that cover ``draws``, which come from all the laws together."""

    def __init__(self, score: Function, draws: np.ndarray) -> None:
        draws = np.sort(draws[np.isfinite(draws)])
        centre, spread = draws[len(draws) // 2], np.ptp(draws[len(draws) // 16 : -len(draws) // 16]) or 1.0
        self._has_tails = not are_whole(draws)
        if self._has_tails:
            edges = _edges(score, draws, spread)
            nodes = edges[:-1, None] + np.diff(edges)[:, None] * NODES.clip(1e-6, 1 - 1e-6)
            self.nodes = np.append(nodes, centre + spread * _FAR)
            weights = np.pad((np.diff(edges)[:, None] * RULES[:, None]).reshape(2, -1), ((0, 0), (0, len(_FAR))))
        else:
            count = min(2 ** np.ceil(np.log2(2 * np.ptp(draws) + 64)), _MOST_INTEGERS)
            self.nodes = max(draws[0] - count // 4, centre - 3 * count // 4) + np.arange(count)
            weights = np.ones((2, len(self.nodes)))
        self._scores = score(self.nodes)
        # Measuring from a typical score keeps the digits of the variance.
        self._origin = np.nan_to_num(score(np.array([centre]))[0], posinf=0, neginf=0)
        offsets = np.nan_to_num(self._scores - self._origin, posinf=0, neginf=0).clip(-1e60, 1e60)
        self._powers = np.vstack([weights[0] * offsets ** np.arange(5)[:, None], weights[1], weights[1] * offsets]).T

    def integrate(self, log_density: np.ndarray) -> Integrals:
        """From the log density of each law (the first axis) at the nodes."""
        with np.errstate(all="ignore"):
            log_density = np.where(log_density < np.inf, log_density, -np.inf)
            mass, *raw, crude_mass, crude = (np.exp(log_density) @ self._powers).T
            mean, second, third, fourth = raw / mass
            variance = np.maximum(second - mean**2, 0)
            fourth += mean * (mean * (6 * second - 3 * mean**2) - 4 * third)
            jump = np.sqrt(np.where(variance > 0, np.maximum(fourth, 0) / variance, 0))
            error = np.abs(crude / crude_mass - mean) + np.abs(mass - 1) * jump
            # A score that is constant over a continuous law needs no accurate weights.
            error[~(np.abs(mass - 1) < np.where((second == 0) & self._has_tails, 0.2, 1e-6))] = np.inf
            is_infinite = (log_density[:, self._scores == -np.inf] > LEAST_LOG_WEIGHT).any(1)
            if self._has_tails:
                terms = log_density[:, -4:] + np.log(np.abs(_FAR)) + np.log(np.abs(self._scores[-4:]))
                slopes = np.where(np.isfinite(terms[:, 2:]), terms[:, 2:] - terms[:, :2], np.nan) / np.log(1e8)
                error[(slopes > -0.5).any(1)] = np.inf  # the nodes end too soon for such a tail
                is_infinite |= ((slopes > -1e-6) & (log_density[:, -2:] > -1e4)).any(1)
        found = np.array([mean + self._origin, variance, jump, error])
        found[:, is_infinite] = [[-np.inf], [np.inf], [np.inf], [0]]
        return Integrals(*found)


def _edges(score: Function, draws: np.ndarray, spread: float) -> np.ndarray:
    edges = [draws[:: len(draws) // 48], np.linspace(draws[0], draws[-1], 33), np.zeros(1)]
    edges += [draws[0] - spread * _OUTWARD, draws[-1] + spread * _OUTWARD]
    if draws[0] >= 0 or draws[-1] <= 0:  # the mass may pile up at 0
        edges.append(draws[len(draws) // 2] * 0.4 ** np.arange(32))
    found = np.unique(np.concatenate(edges))
    # A sliver beyond each edge of the hypothesis's support catches a law that only just leaves it.
    inside = score(found) > -np.inf
    for index in np.flatnonzero(np.diff(inside))[:8]:
        inner, outer = found[[index, index + 1] if inside[index] else [index + 1, index]]
        edge = last_inside(score, inner, outer)
        found = np.append(found, [edge, edge + np.sign(outer - inner) * 1e-8 * max(spread, abs(edge))])
    found = np.unique(found)
    return found[np.diff(found, prepend=-np.inf) > 1e-9 * np.abs(found) + 1e-290]
