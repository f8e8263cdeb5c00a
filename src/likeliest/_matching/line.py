"""Error rates of laws of one number, by summation or by quadrature between the rule's boundaries."""

import functools
from collections.abc import Sequence

import numpy as np

from likeliest._laws.integration import component_draws, scalar_log_density
from likeliest._matching.points import Block, Points
from likeliest._matching.populations import POLE, Laws
from likeliest._matching.rule import Rule
from likeliest._numerics.atoms import LEAST_LOG_WEIGHT
from likeliest._numerics.quadrature import scalar_points

# Gauss's rules of four and three points, interleaved. Neither touches a cell's ends, where a density may jump.
_NODES, _RULES = np.zeros(7), np.zeros((2, 7))
for _version in range(2):
    _NODES[_version::2], _RULES[_version, _version::2] = np.polynomial.legendre.leggauss(4 - _version)
_NODES, _RULES, _MIDDLE = (1 + _NODES) / 2, _RULES / 2, 3
_MOST_PIECES, _MOST_ROUNDS, _MOST_CELLS = 32, 12, 2**17
_MOST_UNRESOLVED = 0.02
_PARTS, _MOST_FOLLOWED, _LEAST_DIP = np.linspace(0, 1, 128), 256, 1e-10


def on_the_line(laws: Laws, is_discrete: bool) -> "Points | Line | None":
    """The means to find error rates without simulation, unless the mass of some law cannot be found."""
    draws = [np.sort(laws.numbers(index).ravel()) for index in range(len(laws.names))]
    landmarks = np.concatenate([x[:: 64 * len(draws)] for x in draws])
    if not len(landmarks):
        landmarks = np.arange(-64.0, 65) / (1 if is_discrete else 7)
    nodes = []
    for law, own in zip(laws.laws, draws):
        modes = np.append(component_draws(law.distribution), landmarks if is_discrete else [])
        density = functools.partial(scalar_log_density, law)
        found = scalar_points(np.zeros_like, density, own if len(own) else np.unique(landmarks), landmarks, modes, 1)
        if found is None or found[1] != is_discrete:
            return None
        nodes.append(found[0])
    if is_discrete:
        kept = [(points.x[points.weights[0] > 0], points.weights[:, points.weights[0] > 0]) for points in nodes]
        return Points([Block(i, _log_densities(laws, x), weights) for i, (x, weights) in enumerate(kept)], "summation")
    line = Line(laws, [np.unique(points.x) for points in nodes])
    return line if line.unresolved < _MOST_UNRESOLVED else None


def _log_densities(laws: Laws, x: np.ndarray) -> np.ndarray:
    """With the populations on a new first axis. Formulas may fail far beyond where their law has any mass."""
    ((name, shape),) = laws.columns.items()

    def at(points: np.ndarray) -> np.ndarray:
        found = laws.log_densities({name: points.reshape(points.size, *shape)})
        return np.where(np.isnan(found), -np.inf, found)

    found = at(x)
    is_pole = (found == POLE).any(0)
    if is_pole.any():  # two infinite densities are ranked by those beside them
        poles = x.ravel()[is_pole]
        step = np.maximum(np.spacing(np.abs(poles)), 1e-300)
        found[:, is_pole] = np.maximum(at(poles - step), at(poles + step))
    return found.reshape(-1, *x.shape)


def _subdivide(low: np.ndarray, high: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    return low[:, None] + (high - low)[:, None] * fractions


class Line:
    """Cells in each of which every log density is nearly straight, so that far tails keep their relative accuracy."""

    method, num_draws = "quadrature", 0

    def __init__(self, laws: Laws, nodes: Sequence[np.ndarray]) -> None:
        self._laws = laws
        # A predictive density is costly, and has a Monte Carlo error that makes fine work pointless.
        self.tolerance, self._rounds = (1e-5, 1) if laws.is_pooled else (1e-10, 6)
        edges = [np.append(x[:: 16 if laws.is_pooled else 3], x[-1]) for x in nodes]
        self._edges = self._refined(np.unique(np.concatenate(edges)))
        self._probes, self._at_probes, self._masses = self._integrate(self._edges[:-1], self._edges[1:])
        # Floats cannot resolve the mass next to a pole. It belongs in the cells on which the two rules disagree.
        best = self._masses[0]
        doubt, missing = np.abs(best - self._masses[1]) + 1e-16 * best, 1 - best.sum(1, keepdims=True)
        best += missing * doubt / doubt.sum(1, keepdims=True)
        self.unresolved, self._has_mass = np.abs(missing).max(), best.any(0).repeat(len(_NODES))

    def _refined(self, edges: np.ndarray) -> np.ndarray:
        least = -30 if self._laws.is_pooled else LEAST_LOG_WEIGHT
        low, high, found = edges[:-1], edges[1:], [edges]
        for _ in range(_MOST_ROUNDS):
            ends = _log_densities(self._laws, np.array([low, high]))
            with np.errstate(invalid="ignore"):
                drops = np.where(ends.max(1) + np.log(high - low) > least, np.ptp(ends, axis=1), 0).max(0)
            pieces = np.ceil(drops.clip(1, _MOST_PIECES)).astype(int)
            split = (pieces > 1) & (high - low > 2 * np.spacing(np.abs(low))) & (high - low > 1e-290)
            if not split.any() or sum(map(len, found)) + pieces[split].sum() > _MOST_CELLS:
                break
            cuts = _subdivide(low[split], high[split], (np.arange(_MOST_PIECES + 1) / pieces[split, None]).clip(0, 1))
            is_cell = np.diff(cuts) > 0
            low, high = cuts[:, :-1][is_cell], cuts[:, 1:][is_cell]
            found.append(low)
        return np.unique(np.concatenate(found))

    def _integrate(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes, the log densities there, and the masses as (versions, populations, cells)."""
        x = _subdivide(low, high, _NODES)
        log_densities = _log_densities(self._laws, x)
        # A cell's middle decides its choice, so it also decides whether a sliver at an edge is in the support.
        is_inside = (log_densities < POLE) & (log_densities[..., _MIDDLE, None] > -np.inf)
        heights = np.exp(np.where(is_inside, log_densities, -np.inf) + np.log(high - low)[:, None])
        return x.ravel(), log_densities.reshape(len(heights), -1), np.einsum("vn,pcn->vpc", _RULES, heights)

    def confusions(self, rules: Sequence[Rule]) -> np.ndarray:
        return np.array([self._confusion(rule) for rule in rules])

    def _confusion(self, rule: Rule) -> np.ndarray:
        choices, masses = rule.choose(self._at_probes), self._masses.copy()
        cuts = np.setdiff1d(self._boundaries(rule, choices), self._edges)
        choices = choices[_MIDDLE :: len(_NODES)]
        if len(cuts):
            cells = np.unique(self._edges.searchsorted(cuts) - 1)
            low, high = (np.sort(np.append(cuts, self._edges[cells + side])) for side in (0, 1))
            _, at_nodes, pieces = self._integrate(low, high)
            # The pieces share out their cell's mass, which may include a pole's.
            owner = cells.searchsorted(self._edges.searchsorted(low, "right") - 1)
            totals = np.add.reduceat(pieces, owner.searchsorted(np.arange(len(cells))), axis=-1)
            pieces *= (masses[..., cells] / np.maximum(totals, 1e-305))[..., owner]
            masses[..., cells] = 0
            masses = np.concatenate([masses, pieces], axis=-1)
            choices = np.append(choices, rule.choose(at_nodes[:, _MIDDLE :: len(_NODES)]))
        return masses @ np.eye(len(rule.prior))[choices]

    def _boundaries(self, rule: Rule, choices: np.ndarray) -> np.ndarray:
        """Where the choice changes, found by cutting the gap between two nodes into many parts at a time."""
        is_open = (choices[1:] != choices[:-1]) & (self._has_mass[1:] | self._has_mass[:-1])
        gaps = np.flatnonzero(is_open)[:, None] + np.arange(2)
        before, inside, after, own, other = self._islands(rule, choices)
        ends = np.vstack([self._probes[gaps], np.c_[before, inside], np.c_[inside, after]])
        at_ends = np.vstack([choices[gaps], np.c_[own, other], np.c_[other, own]])
        for _ in range(self._rounds if len(ends) else 0):
            x = _subdivide(ends[:, 0], ends[:, 1], _PARTS)
            found = rule.choose(_log_densities(self._laws, x.ravel())).reshape(x.shape)
            found[:, [0, -1]] = at_ends
            # Other choices may lie between the two. Where very many do, it is rounding that is breaking a tie.
            is_change = found[:, 1:] != found[:, :-1]
            rows, places = np.nonzero(is_change & (is_change.cumsum(1) <= max(_MOST_FOLLOWED // len(ends), 1)))
            pairs = rows[:, None], places[:, None] + np.arange(2)
            ends, at_ends = x[pairs], found[pairs]
        return ends.mean(1)

    def _islands(self, rule: Rule, choices: np.ndarray) -> tuple[np.ndarray, ...]:
        """Stretches of another choice that hide between nodes, where the lead of the usual one dips.

        For each: a node before it, a point inside it, a node after it, the usual choice and the other.
        """
        x, lead = self._probes, rule.lead(self._at_probes, choices)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            slopes = np.diff(lead) / np.diff(x)
            depth = np.maximum(-slopes[:-1], slopes[1:]) * (x[2:] - x[:-2])
            is_dip = (slopes[:-1] <= 0) & (slopes[1:] > 0) & (depth > lead[1:-1].clip(_LEAST_DIP)) & (depth < np.inf)
        is_dip &= (choices[:-2] == choices[1:-1]) & (choices[2:] == choices[1:-1]) & self._has_mass[1:-1]
        dips = np.flatnonzero(is_dip) + 1
        before, inside, after, own = x[dips - 1], x[dips], x[dips + 1], choices[dips]
        low, high, other, each = before, after, own, np.arange(len(dips))
        for _ in range(-(-self._rounds // 2) if len(dips) else 0):
            points = _subdivide(low, high, _PARTS)
            at_points = _log_densities(self._laws, points)
            leads = rule.lead(at_points.reshape(len(at_points), -1), own.repeat(len(_PARTS))).reshape(points.shape)
            least = np.nan_to_num(leads[:, 1:-1], nan=np.inf).argmin(1) + 1
            low, inside, high = (points[each, least + side] for side in (-1, 0, 1))
            other = rule.choose(at_points[:, each, least])
        return tuple(values[other != own] for values in (before, inside, after, own, other))
