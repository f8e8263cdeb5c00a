"""The probability that the highest mean score belongs to a sample outside a given group."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from likeliest._numerics.atoms import ScoreLaw, collision_chance, jackknife_error
from likeliest._numerics.listing import TooManyValues
from likeliest._numerics.tails import NEVER, Tail
from likeliest._numerics.ties import rounding

_MOST_ROUNDS = 64
_MOST_SMOOTH_POINTS = 6000
_GAP_TOLERANCE = 1e-4
_SMOOTHING_ERROR = 3e-3  # of reading a smooth tail off a grid, which the cruder version shares and so cannot show


class Chance(NamedTuple):
    """A log probability and a 95% interval for it."""

    log_value: float
    log_low: float
    log_high: float

    def is_within(self, rtol: float) -> bool:
        """Whether the whole interval is within ``rtol`` of the value."""
        if self.log_high == -np.inf:
            return True
        return self.log_high <= self.log_value + np.log1p(rtol) and self.log_low >= self.log_value + np.log1p(-rtol)


IMPOSSIBLE = Chance(-np.inf, -np.inf, -np.inf)


def log_sum(terms: np.ndarray, axis: int = -1) -> np.ndarray:
    """``logsumexp`` for finite terms, without SciPy's overhead."""
    top = terms.max(axis, keepdims=True)
    return np.squeeze(top, axis) + np.log(np.exp(terms - top).sum(axis))


def _log_difference(larger: np.ndarray, smaller: np.ndarray) -> np.ndarray:
    return np.maximum(larger + np.log(-np.expm1(np.minimum(smaller - larger, 0))), NEVER)


def _log_any(log_chances: np.ndarray) -> np.ndarray:
    """That at least one of some independent events (the first axis) happens."""
    if len(log_chances) == 1:
        return log_chances[0]
    total = log_sum(log_chances, 0)
    return np.where(total < -25, total, _log_difference(np.zeros(1), _log_difference(np.zeros(1), log_chances).sum(0)))


def chance_of_upset(
    laws: Sequence[ScoreLaw], sizes: np.ndarray, is_best: np.ndarray, rtol: float, fineness: int = 1
) -> Chance:
    """That the rule picks a sample which is not among ``is_best``; those must have a finite mean."""
    # Discrete scores off any lattice tie often in small samples, and then their sums must be listed one by one.
    lumpy = [law.is_discrete and not law.spacing for law in laws]
    ties = [
        np.prod([collision_chance(a.weights[0], n * k) for a, k in law.parts]) if odd else 0
        for law, n, odd in zip(laws, sizes, lumpy)
    ]
    attempts: list[Chance] = []
    for listing in [False] if not any(lumpy) else [True, False] if max(ties) > 0.05 else [False, True]:
        depth, listed = 24.0, {index for index, odd in enumerate(lumpy) if odd and listing}
        while True:
            tails = [Tail(law, int(n), -1 if best else 1, fineness) for law, n, best in zip(laws, sizes, is_best)]
            for index in sorted(listed):
                try:
                    tails[index].list_values(depth)
                except TooManyValues:  # a sum with that many values is nearly smooth
                    listed.remove(index)
            with np.errstate(divide="ignore"):
                attempts.append(_settle(tails))
            if sum(tail.lost for tail in tails) <= 1e-3 * np.exp(attempts[-1].log_value) or depth > 600:
                break
            depth = min(max(16 - attempts[-1].log_value, 1.2 * depth), 2 * depth)
        if attempts[-1].is_within(rtol):
            break
    return min(
        attempts, key=lambda chance: (chance.log_high - max(chance.log_low, -1e4)) if chance != IMPOSSIBLE else -1
    )


def _first_guess(tails: Sequence[Tail]) -> tuple[float, float]:
    """Where the best and its closest rival would meet if their means were normal, and the scale of their gap."""
    centres, spreads = np.zeros((2, len(tails)))
    for index, tail in enumerate(tails):
        for atoms, copies in tail.law.parts:
            if len(atoms.values):
                chances = atoms.weights[0] / atoms.weights[0].sum()
                values = (
                    atoms.values
                    if atoms.finite_moments
                    else atoms.values.clip(atoms.values[np.searchsorted(chances.cumsum(), 0.1)])
                )
                values = values.clip(-1e100, 1e100)
                centres[index] += copies * (chances @ values)
                spreads[index] += copies * (chances @ np.abs(values - chances @ values)) ** 2 / tail.size
    spreads += 1e-30
    is_best = np.array([tail.side < 0 for tail in tails])
    best = np.where(is_best, centres, -np.inf).argmax()
    rival = np.where(is_best, np.inf, (centres[best] - centres) / np.sqrt(spreads + spreads[best])).argmin()
    return np.average(centres[[best, rival]], weights=spreads[[rival, best]]), np.sqrt(spreads[[best, rival]].sum())


def _grid(tails: Sequence[Tail]) -> np.ndarray:
    """Every step and gap of every table, and enough of their smooth entries."""
    stride = max(sum((~tail.is_flat).sum() for tail in tails) // _MOST_SMOOTH_POINTS, 1)
    knots = (tail.knots() for tail in tails)
    grid = np.sort(np.concatenate([at[needed | (np.arange(len(at)) % stride == 0)] for at, needed in knots]))
    is_kept = np.diff(grid, prepend=-np.inf) > rounding(grid)
    # A long run of points, each within rounding of the last, is thinned but not dropped.
    along = (grid - grid[is_kept][is_kept.cumsum() - 1]) // (3 * rounding(grid))
    kept = grid[is_kept | (np.diff(along, prepend=0) > 0)]
    kept = kept[np.diff(kept, prepend=-np.inf) > rounding(kept)]
    # Much of the mass may lie within rounding of the highest score, so the grid ends exactly there.
    return np.append(kept[kept < grid[-1] - 2 * rounding(grid[-1])], grid[-1])


def _settle(tails: Sequence[Tail]) -> Chance:
    """Fill the tables in wherever their gaps could change the answer most, until they cannot."""
    is_best = np.array([tail.side < 0 for tail in tails])
    guess, scale = _first_guess(tails)
    for tail in tails:
        tail.fill(guess)
    for _ in range(_MOST_ROUNDS):
        grid = _grid(tails)
        lookups = [tail.look_up(grid) for tail in tails]
        inclusive, exclusive, least, most = (np.array(np.broadcast_arrays(*_align(field))) for field in zip(*lookups))
        log_values = _log_upset(inclusive, exclusive, is_best)
        if len(grid) == 1:
            log_slack = NEVER
            break
        # In each cell: how far the gaps leave each side's tail open, times how much of the other side lies there.
        ceiling = np.maximum(most, np.where(is_best[:, None], inclusive[:, 0, 1:], inclusive[:, 0, :-1]))
        floor = np.minimum(least, np.where(is_best[:, None], exclusive[:, 0, :-1], exclusive[:, 0, 1:]))
        below = [bound[is_best].sum(0) for bound in (most, least, ceiling, floor)]
        above = [_log_any(bound[~is_best]) for bound in (most, least, ceiling, floor)]
        slack = np.logaddexp(
            _log_difference(*below[:2]) + _log_difference(*above[2:]),
            _log_difference(*above[:2]) + _log_difference(*below[2:]),
        )
        log_slack = float(log_sum(slack))
        if log_slack < max(log_values[0] + np.log(_GAP_TOLERANCE), NEVER / 2):
            break
        cell = slack.argmax()
        known = np.concatenate([[guess], *(tail.side * tail.points[1:-1] for tail in tails)])
        span = np.ptp(known) or max(abs(guess), 1.0)
        target = np.clip(grid[cell : cell + 2].mean(), known.min() - span, known.max() + span)
        matters = (most[:, cell] > least[:, cell]) & (is_best | (most[:, cell] > above[0][cell] - 12))
        if not any([tail.fill(target) for tail, chosen in zip(tails, matters) if chosen]):  # noqa: C419 (fill them all)
            break
    # Smooth means count as tied when within rounding of each other, which the grid follows only roughly.
    is_smooth = not all(tail.law.is_discrete for tail in tails) and scale > 2e-15
    return _with_interval(log_values, log_slack, tails, blur=rounding(guess) / scale * is_smooth)


def _align(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A law that was not simulated is the same in every version that leaves out a batch."""
    if arrays[0].ndim == 1:
        return list(arrays)
    versions = max(map(len, arrays))
    return [np.vstack([array, *[array[:1]] * (versions - len(array))]) for array in arrays]


def _log_upset(inclusive: np.ndarray, exclusive: np.ndarray, is_best: np.ndarray) -> np.ndarray:
    """From tails of shape (samples, versions, grid): lower ones for the best samples, upper ones for the rest."""
    # A rival's win at a value between two points of the grid ...
    rival_from, rival_to = _log_any(exclusive[~is_best])[:, :-1], _log_any(inclusive[~is_best])[:, 1:]
    best_from, best_to = inclusive[is_best].sum(0)[:, :-1], exclusive[is_best].sum(0)[:, 1:]
    most = np.where(np.minimum(best_from, rival_to) > NEVER / 2, np.inf, 30)
    rise, fall = np.clip(best_to - best_from, -most, most), np.clip(rival_from - rival_to, 0, most)
    # ... with both logs linear in between; the average is exact for that.
    average = _log_mean_growth(rise - fall) - _log_mean_growth(-fall)
    terms = [_log_difference(rival_from, rival_to) + best_to - rise + average]
    # ... or on a point, where it must beat those listed before it and only match those listed after.
    mass = _log_difference(inclusive[~is_best], exclusive[~is_best])
    on = (mass[:, 0] > np.maximum(inclusive[~is_best, 0] - 16, NEVER / 2)).any(0)
    if on.any():
        inclusive, exclusive, chosen = inclusive[..., on], exclusive[..., on], is_best[:, None, None]
        beaten = np.where(chosen, exclusive, _log_difference(np.zeros(1), inclusive))
        matched = np.where(chosen, inclusive, _log_difference(np.zeros(1), exclusive))
        nobody = np.zeros_like(beaten[:1])
        earlier = np.vstack([nobody, beaten[:-1].cumsum(0)])
        later = np.vstack([matched[:0:-1].cumsum(0)[::-1], nobody])
        terms.append(log_sum(mass[..., on] + (earlier + later)[~is_best], 0))
    return log_sum(np.hstack([*terms, np.full((inclusive.shape[1], 1), NEVER)]))


def _log_mean_growth(x: np.ndarray) -> np.ndarray:
    """log((exp(x) - 1) / x)."""
    size = np.maximum(np.abs(x), 1e-9)
    return np.maximum(x, 0) + np.log(-np.expm1(-size) / size)


def _with_interval(log_values: np.ndarray, log_slack: float, tails: Sequence[Tail], blur: float) -> Chance:
    log_values = np.where(log_values < NEVER / 2, -np.inf, np.minimum(log_values, 0))
    log_slack = -np.inf if log_slack < NEVER / 2 else log_slack
    value, error = log_values[0], 0.0
    if value > -np.inf:
        versions = np.maximum(log_values, value - 50)
        error = _GAP_TOLERANCE + 2 * abs(versions[min(1, len(versions) - 1)] - value) + max(t.lumpiness for t in tails)
        error += _SMOOTHING_ERROR * any(not tail.is_flat.all() for tail in tails)
        error += 2 * blur * np.sqrt(1 - 2 * value)
        if len(versions) > 2:
            error += 1.1 * stdtrit(len(versions) - 3, 0.975) * jackknife_error(versions)
    unseen = sum(tail.lost + tail.size * tail.law.missing for tail in tails)
    for tail in tails:
        if tail.law.draws and (value == -np.inf or error > 3):  # the answer hangs on draws that the pool lacks
            unseen += 3 * tail.size / tail.law.draws
    low = _log_difference(np.array(value - error), np.array(log_slack)) if value - error > log_slack else -np.inf
    high = np.logaddexp.reduce([value + error, log_slack, np.log(unseen)])
    return Chance(float(value), float(low), float(min(high, 0)))
