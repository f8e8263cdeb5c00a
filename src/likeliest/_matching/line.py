"""Error rates of continuous laws of one number, by quadrature between the rule's boundaries."""

from collections.abc import Sequence

import numpy as np
from scipy.special import roots_sh_legendre

from likeliest._laws.evaluate import as_rows
from likeliest._matching.populations import POLE, PopulationLaws
from likeliest._matching.rule import BayesRule
from likeliest._numerics.atoms import LEAST_LOG_WEIGHT

# Gauss's rules of four and three points. Neither touches a cell's ends, where a density may jump.
(_FINE, _FINE_WEIGHTS), (_CRUDE, _CRUDE_WEIGHTS) = roots_sh_legendre(4), roots_sh_legendre(3)
_MOST_PIECES, _MOST_CELLS = 32, 2**17
_PARTS, _MOST_FOLLOWED, _LEAST_DIP = 128, 256, 1e-10


def log_densities_at(laws: PopulationLaws, x: np.ndarray) -> np.ndarray:
    """With the populations on a new first axis. Formulas may fail far beyond where their law has any mass."""

    def at(points: np.ndarray) -> np.ndarray:
        return np.fmax(laws.log_densities(as_rows(points.reshape(-1, 1), laws.columns.items())), -np.inf)

    found = at(x)
    is_pole = (found == POLE).any(0)
    poles = x.ravel()[is_pole]  # two infinite densities are ranked by those beside them
    step = np.maximum(np.spacing(np.abs(poles)), 1e-300)
    found[:, is_pole] = np.maximum(at(poles - step), at(poles + step))
    return found.reshape(len(found), *x.shape)


class LineCells:
    """Cells in each of which every log density is nearly straight, so that far tails keep their relative accuracy.

    They start from the ``nodes`` of each law's own quadrature.
    """

    method, num_draws = "quadrature", 0

    def __init__(self, laws: PopulationLaws, nodes: Sequence[np.ndarray]) -> None:
        self._laws = laws
        # A predictive density is costly, and has a Monte Carlo error that makes fine work pointless.
        self.tolerance, self._rounds, stride = (1e-5, 2, 16) if laws.is_pooled else (1e-10, 6, 3)
        edges = np.unique(np.concatenate([np.append(x[::stride], x[-1]) for x in map(np.unique, nodes)]))
        self._edges = edges = self._refined(edges, -30 if laws.is_pooled else LEAST_LOG_WEIGHT)
        self._at_middles, self._masses = self._integrate(edges[:-1], edges[1:])
        # Floats cannot resolve the mass next to a pole. It belongs in the cells on which the two rules disagree.
        best = self._masses[0]
        doubt, missing = np.abs(best - self._masses[1]) + 1e-16 * best, 1 - best.sum(1, keepdims=True)
        best += missing * doubt / doubt.sum(1, keepdims=True)
        self.unresolved = np.abs(missing).max()

    def _refined(self, edges: np.ndarray, least_log_mass: float) -> np.ndarray:
        for _ in range(2 * self._rounds):
            at_edges, widths = log_densities_at(self._laws, edges), np.diff(edges)
            has_mass = np.maximum(at_edges[:, 1:], at_edges[:, :-1]) + np.log(widths) > least_log_mass
            with np.errstate(invalid="ignore"):
                drops = np.where(has_mass & (widths > 1e-290), np.abs(np.diff(at_edges)), 0).max(0)
            places = np.append(0, np.ceil(drops.clip(1, _MOST_PIECES)).cumsum())
            if not len(widths) < places[-1] < _MOST_CELLS:
                break
            edges = np.unique(np.interp(np.arange(places[-1] + 1), places, edges))
        return edges

    def _integrate(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log densities in the middles of cells, and the masses as (versions, populations, cells)."""
        widths = (high - low)[:, None]
        found = log_densities_at(self._laws, low[:, None] + widths * np.append(_FINE, _CRUDE))
        at_middles = found[..., -2].copy()
        # A cell's middle decides its choice, so it also decides whether a sliver at an edge is in the support.
        heights = np.exp(np.where((found < POLE) & (at_middles[..., None] > -np.inf), found, -np.inf) + np.log(widths))
        return at_middles, np.array([heights[..., :4] @ _FINE_WEIGHTS, heights[..., 4:] @ _CRUDE_WEIGHTS])

    def confusions(self, rules: Sequence[BayesRule]) -> np.ndarray:
        return np.array([self._confusion(rule) for rule in rules])

    def _confusion(self, rule: BayesRule) -> np.ndarray:
        cuts, one_hot = np.setdiff1d(self._cuts(rule), self._edges), np.eye(len(rule.prior))
        cells = np.unique(self._edges.searchsorted(cuts) - 1)
        low, high = (np.sort(np.append(cuts, self._edges[cells + side])) for side in (0, 1))
        at_middles, pieces = self._integrate(low, high)
        # The pieces share out their cell's mass, which may include a pole's.
        starts = low.searchsorted(self._edges[cells])
        factors = self._masses[..., cells] / np.maximum(np.add.reduceat(pieces, starts, axis=-1), 1e-305)
        pieces *= factors.repeat(np.diff(starts, append=len(low)), axis=-1)
        whole = one_hot[rule.choose(self._at_middles)]
        whole[cells] = 0
        return self._masses @ whole + pieces @ one_hot[rule.choose(at_middles)]

    def _cuts(self, rule: BayesRule) -> np.ndarray:
        """Points that close in on every boundary, by magnifying each stretch that could hold one."""
        has_mass = self._masses[0].any(0)
        x, at_x = (self._edges[:-1] + self._edges[1:])[None, has_mass] / 2, self._at_middles.compress(has_mass, 1)
        found = [_stretches_in_doubt(rule, x, at_x, x.size)]
        while len(found) <= self._rounds and len(found[-1]):
            x = np.linspace(found[-1][:, 0], found[-1][:, 1], _PARTS, axis=1)
            # Where very many choices alternate within one stretch, it is rounding that is breaking a tie.
            most = max(_MOST_FOLLOWED // len(x), 1)
            found.append(_stretches_in_doubt(rule, x, log_densities_at(self._laws, x.ravel()), most))
        return np.concatenate(found)


def _stretches_in_doubt(rule: BayesRule, x: np.ndarray, log_densities: np.ndarray, most: int) -> np.ndarray:
    """The ends of up to ``most`` stretches in each row of points, where the choice changes or its lead dips to 0."""
    changes = np.diff(rule.choose(log_densities).reshape(x.shape)) != 0
    with np.errstate(all="ignore"):
        lead = rule.lead(log_densities).reshape(x.shape)
        slopes = np.diff(lead) / np.diff(x)
        falls, rises = -slopes[:, :-1], slopes[:, 1:]
        depth = np.maximum(falls, rises) * (x[:, 2:] - x[:, :-2])
    dips = (falls >= 0) & (rises > 0) & (depth > lead[:, 1:-1].clip(_LEAST_DIP)) & (depth < np.inf)
    dips &= ~changes[:, :-1] & ~changes[:, 1:]
    changes, dips = (flags & (flags.cumsum(1) <= most) for flags in (changes, dips))
    return np.vstack([np.c_[x[:, :-1][changes], x[:, 1:][changes]], np.c_[x[:, :-2][dips], x[:, 2:][dips]]])
