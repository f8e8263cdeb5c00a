"""The law of the score under a scalar candidate, by adaptive quadrature or by summing over its values.

Nothing is assumed about either law beyond its log density and a few draws, which show where to look.
Edges, kinks and spikes are found by refinement, and what floats cannot resolve is extrapolated. A
candidate whose mass does not come to 1 is handed back, to be simulated instead.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import erfcx, exprel

from likeliest._numerics.atoms import LEAST_LOG_WEIGHT, Atoms, collect
from likeliest._numerics.discreteness import are_whole

Function = Callable[[np.ndarray], np.ndarray]

# Lobatto's five-point rule holds Simpson's, which serves as the cruder version.
NODES = (1 + np.array([-1, -((3 / 7) ** 0.5), 0, (3 / 7) ** 0.5, 1])) / 2
RULES = np.array([[9, 49, 64, 49, 9], [30, 0, 120, 0, 30]]) / 180
_OUTWARD = np.concatenate([np.linspace(0, 2, 33)[1:], 2 * 1.25 ** np.arange(1, 32), 2.0 ** np.arange(12, 330, 2)])
_FURTHEST = 1e140  # beyond this, the square of a value may overflow
_TOWARD_ZERO = 2.0 ** -np.arange(0, 1000, 2)
_FAR, _FAR_STEP, _LOG_LARGEST = 1e50, 4.0, 700.0
_TOLERANCE = 1e-11
_RESOLVED_TO = -60.0  # the log probability down to which the density's shape is followed closely
_MOST_ROUNDS, _MOST_CELLS = 24, 2**16
_MOST_INTEGERS = 2**21
_LOST_IN_ROUNDING = 1e-9  # missing mass below this is the quadrature's own error
_POLE_DEPTHS = np.concatenate([np.arange(0, 1, 0.02), np.arange(1, 60, 0.1), np.arange(60, 680, 2)])


class _Points(NamedTuple):
    """Nodes, their weights in each version, and their scores."""

    x: np.ndarray
    weights: np.ndarray
    scores: np.ndarray
    finite_moments: int = 2


def _join(*parts: _Points) -> _Points:
    x, weights, scores, moments = zip(*parts)
    return _Points(np.hstack(x), np.hstack(weights), np.hstack(scores), min(moments))


def scalar_atoms(
    score: Function, log_density: Function, draws: np.ndarray, landmarks: np.ndarray, modes: np.ndarray, fineness: int
) -> Atoms | None:
    """The law of ``score(X)``, from :func:`scalar_points`."""
    found = scalar_points(score, log_density, draws, landmarks, modes, fineness)
    if found is None:
        return None
    points, is_discrete, missing = found
    with np.errstate(all="ignore"):
        atoms = collect(points.scores, points.weights, is_discrete)
    return dataclasses.replace(atoms, finite_moments=points.finite_moments, missing=missing)


def scalar_points(
    score: Function, log_density: Function, draws: np.ndarray, landmarks: np.ndarray, modes: np.ndarray, fineness: int
) -> tuple[_Points, bool, float] | None:
    """Nodes that stand for X, whether it is discrete, and the mass that was not found. No cell straddles a landmark.

    ``landmarks`` are further places where it may matter, such as other laws' draws, and ``modes`` are
    places where X has mass that its draws may miss.
    """
    draws = np.sort(draws[np.isfinite(draws)])
    if not len(draws):
        return None
    limit = max(_FURTHEST, 1e6 * float(np.quantile(np.abs(draws), 0.05)))
    draws = draws[np.abs(draws) <= limit / 1e3]
    centre, spread = draws[len(draws) // 2], draws[-len(draws) // 16] - draws[len(draws) // 16]
    spread = spread or np.ptp(draws) or 1.0
    repeated = np.unique(draws[1:][np.diff(draws) == 0])
    noise = _LOST_IN_ROUNDING + 1e-13 * abs(centre) / min(spread, 1)
    with np.errstate(all="ignore"):
        if are_whole(draws):
            x, weights = _whole_numbers(log_density, centre, np.ptp(np.append(draws, modes)) + 12 * spread)
            points, is_discrete = _Points(x, weights, score(x)), True
        else:
            # A value that is drawn twice has mass of its own, unless it is an edge that draws are rounded onto.
            masses = np.exp(log_density(repeated))
            repeated, masses = repeated[masses <= 1], masses[masses <= 1]
            points, is_discrete = _Points(repeated, np.tile(masses, (2, 1)), score(repeated)), masses.sum() > 1 - 1e-9
            if not is_discrete:

                def smooth(x: np.ndarray) -> np.ndarray:
                    return np.where(np.isin(x, repeated), -np.inf, log_density(x))

                edges = _first_edges(draws, np.append(landmarks, modes), spread, fineness, limit)
                found = _integrate(score, smooth, edges, fineness)
                points = _join(points, *_far_tails(score, log_density, found, centre, spread))
                if not abs(found.weights[0].sum() + points.weights[0].sum() - 1) < noise:
                    found = _search_further(score, smooth, edges, draws, spread, fineness)
                points = _join(points, found)
        mass, crude_mass = points.weights.sum(1)
        if not abs(mass - 1) < 1e-5:
            return None
    return points, is_discrete, 1 - mass if 1 - mass > noise + abs(mass - crude_mass) else 0.0


def last_inside(function: Function, inner: float, outer: float) -> float:
    """The edge, between two points, of where a function is above -inf."""
    if np.sign(inner) * np.sign(outer) <= 0:  # floats are too dense about 0 to close in on it
        before, after = function(np.sign(outer - inner) * np.array([-1e-300, 1e-300])) > -np.inf
        if before and not after:
            return 0.0
    for _ in range(12):
        x = np.linspace(inner, outer, 257)
        first = max(int(np.append(function(x[:-1]) > -np.inf, False).argmin()), 1)
        inner, outer = x[first - 1], x[first]
    return inner


def _search_further(
    score: Function, log_density: Function, edges: np.ndarray, draws: np.ndarray, spread: float, fineness: int
) -> _Points:
    """Look for missing mass in distant modes, and within rounding of a pole at an end of the support."""
    distances = spread * 1.005 ** np.arange(2800)
    edges = np.unique(np.concatenate([edges, draws[0] - distances, draws[-1] + distances]).clip(edges[0], edges[-1]))
    inside = np.flatnonzero(log_density(edges) > -np.inf)
    poles, limits = [], [-np.inf, np.inf]
    for end, (index, side) in enumerate(zip(inside[[0, -1]] if len(inside) else [], (-1, 1))):
        if 0 <= index + side < len(edges):
            edge = last_inside(log_density, edges[index], edges[index + side])
            gap = max(2**26 * np.spacing(abs(edge)), 1e-280)
            if pole := _pole(score, log_density, edge, -side * gap):
                poles.append(pole)
                limits[end] = edge - side * gap
                steps = np.exp(np.arange(np.log(gap), np.log(max(np.ptp(draws), gap)), 1.0))[1:]
                edges = np.concatenate([edges, edge - side * steps])
    return _join(_integrate(score, log_density, np.unique(edges.clip(limits[0], limits[1])), fineness), *poles)


def _pole(score: Function, log_density: Function, edge: float, gap: float) -> _Points | None:
    """The last ``gap`` before an edge, where the density is taken to be a power of the distance."""
    x, step = edge + gap * np.array([1.0, 4, 16]), np.log(4)
    log_densities, scores = log_density(x), score(x)
    power = 1 + (log_densities[1] - log_densities[0]) / step
    if not 0 < power < 0.99:
        return None
    # The log of the distance is then exponential, and these are its depths in units of the mean.
    depths = (_POLE_DEPTHS[:-1, None] + np.diff(_POLE_DEPTHS)[:, None] * NODES).ravel()
    weights = (np.diff(_POLE_DEPTHS)[:, None] * RULES[:, None]).reshape(2, -1) * np.exp(-depths)
    weights *= np.exp(log_densities[0] + np.log(abs(gap))) / power
    near, further = -np.diff(scores)
    if not (abs(near) > 1e-13 * max(abs(scores[0]), 1) and near / further > 0):
        return _Points(np.full(len(depths), edge), weights, np.full(len(depths), scores[0]))
    # The score follows a power of the distance too, or its logarithm.
    growth, logs = np.log(near / further) / step, depths / power
    change = logs / step if abs(growth) < 1e-3 else np.expm1(growth * logs) / -np.expm1(-growth * step)
    moments = 2 if growth < 1e-3 else int(growth < 0.9999 * power) + int(2 * growth < 0.9999 * power)
    return _Points(np.full(len(depths), edge), weights, (scores[0] + near * change).clip(-1e300, 1e300), moments)


def _far_tails(score: Function, log_density: Function, found: _Points, centre: float, spread: float) -> list[_Points]:
    """What lies beyond the outermost nodes, as one point on each side, from how mass and score fall off there."""
    tails = []
    for reach in (found.x.min(initial=centre) - centre, found.x.max(initial=centre) - centre):
        if abs(reach) < _FAR * min(spread, 1):
            continue
        distances = reach * np.exp(_FAR_STEP * np.arange(-1, 2))
        log_masses, scores = log_density(centre + distances) + np.log(np.abs(distances)), score(centre + distances)
        if not (np.isfinite(log_masses).all() and np.isfinite(scores).all() and log_masses[2] < log_masses[1]):
            continue
        is_power_law = abs(np.diff(log_masses, 2)[0]) < 1e-8
        log_mass, mean, moments = (_power_tail if is_power_law else _bent_tail)(log_masses, scores)
        tails.append(_Points(np.array([centre + reach]), np.full((2, 1), np.exp(log_mass)), np.array([mean]), moments))
    return tails


def _power_tail(log_masses: np.ndarray, scores: np.ndarray) -> tuple[float, float, int]:
    """The log mass beyond the second of three points, its mean score, and how many moments that score has.

    The score is taken to follow a power of the distance too, or its logarithm.
    """
    decay, (inner, outer) = (log_masses[1] - log_masses[2]) / _FAR_STEP, np.diff(scores)
    growth = np.log(outer / inner) / _FAR_STEP if inner and outer / inner > 0 else 0.0
    moments = int(growth < decay - 1e-6) + int(2 * growth < decay - 1e-6)
    slope = outer / (_FAR_STEP * exprel(growth * _FAR_STEP))
    return log_masses[1] - np.log(decay), scores[1] + (slope / (decay - growth) if moments else 0), moments


def _bent_tail(log_masses: np.ndarray, scores: np.ndarray) -> tuple[float, float, int]:
    """The same where the log mass is a parabola in the log of the distance, as it is for a log-normal law."""

    def log_integral(logs: np.ndarray) -> float:
        slope, bend = (logs[2] - logs[0]) / (2 * _FAR_STEP), max(-np.diff(logs, 2)[0] / _FAR_STEP**2, 1e-14)
        return logs[1] + np.log(np.pi / 2 / bend) / 2 + np.log(erfcx(-slope / np.sqrt(2 * bend)))

    log_mass, log_mean, log_square = (log_integral(log_masses + k * np.log(np.abs(scores) + 1e-300)) for k in range(3))
    if not log_mean < _LOG_LARGEST:
        return max(log_mass, LEAST_LOG_WEIGHT + 1), scores[1], 0
    if log_mean > -30:  # a mean that rests on too little mass for a float is carried by more
        log_mass = max(log_mass, LEAST_LOG_WEIGHT + 1, log_mean - _LOG_LARGEST)
    return log_mass, np.sign(scores[1]) * np.exp(log_mean - log_mass), 1 + int(log_square < _LOG_LARGEST)


def _whole_numbers(log_density: Function, middle: float, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Every integer within reach of the middle, and beyond them a quadrature for tails that fall off slowly."""
    half = min(np.ceil(reach) + 128, _MOST_INTEGERS // 2)
    x = middle + np.arange(-half, half + 1)
    log_mass = log_density(x)
    weights = np.tile(np.exp(log_mass), (2, 1))
    for side in (-1, 1):
        if log_mass[0 if side < 0 else -1] > LEAST_LOG_WEIGHT:
            edges = (half + 0.5) * np.append(1.02 ** np.arange(350), 2.0 ** np.arange(10, 320, 0.5))
            nodes = middle + side * np.round(edges[:-1, None] + np.diff(edges)[:, None] * NODES).ravel()
            tail = (np.diff(edges)[:, None] * RULES[:, None]).reshape(2, -1) * np.exp(log_density(nodes))
            # A probability means nothing beyond the integers that a float can count.
            tail[:, ~(np.abs(nodes) < 2**53) | np.isnan(tail[0])] = 0
            x, weights = np.append(x, nodes), np.hstack([weights, tail])
    return x, weights


def _first_edges(draws: np.ndarray, landmarks: np.ndarray, spread: float, fineness: int, limit: float) -> np.ndarray:
    edges = [draws[:: max(len(draws) // (128 * fineness), 1)], draws[-1:], landmarks[np.isfinite(landmarks)]]
    edges += [draws[0] - spread * _OUTWARD, draws[-1] + spread * _OUTWARD, np.zeros(1)]
    if draws[0] >= 0 or draws[-1] <= 0:  # the mass may pile up at 0, over hundreds of decades
        edges.append(draws[len(draws) // 2] * _TOWARD_ZERO)
    if 0 < draws[0] < 1e-9 * draws[-1]:  # or be spread over as many
        edges.append(np.geomspace(draws[0], draws[-1], 512))
    return np.unique(np.concatenate(edges).clip(-limit, limit))


def _integrate(score: Function, log_density: Function, edges: np.ndarray, fineness: int) -> _Points:
    """Nodes, weights and scores, splitting cells until the mass and the mean score are accurate."""
    low, high = edges[:-1], edges[1:]
    found, size = [], 0.0
    for round_number in range(_MOST_ROUNDS):
        width = high - low
        x = low[:, None] + width[:, None] * NODES
        # The ends are moved just inside, so that what happens at a single point has no weight.
        x[:, 0], x[:, -1] = (
            np.maximum(low + 1e-15 * width, np.nextafter(low, high)),
            np.minimum(high - 1e-15 * width, np.nextafter(high, low)),
        )
        log_mass = log_density(x.ravel()).reshape(x.shape).T + np.log(width)
        log_mass[~(log_mass < np.inf)] = -np.inf
        peak = log_mass.max(0)
        alive = peak > LEAST_LOG_WEIGHT
        low, width, peak, x, log_mass = low[alive], width[alive], peak[alive], x[alive].T, log_mass[:, alive]
        mass, scores = np.exp(log_mass), score(x.ravel()).reshape(x.shape)
        # An impossible point at the very edge of a cell is only that edge, seen through rounding.
        mass[(scores == -np.inf) & (width < 4 * np.spacing(np.abs(low)))] = 0
        moment = mass * np.where(np.isfinite(scores), scores, 0)
        size = size or 1 + np.abs(moment).sum() / 5
        differ = RULES[0] - RULES[1]
        error = np.abs(differ @ mass) + np.abs(differ @ (mass * np.isinf(scores)))
        error += np.abs(differ @ moment) / size * np.where(peak > -30, 1, 1e-4)  # a far tail is smooth, and long
        drop = (peak - log_mass.min(0)) * fineness
        pieces = np.maximum(
            1.3 * (error / _TOLERANCE) ** 0.2 * (error > _TOLERANCE), np.where(peak > _RESOLVED_TO, drop / 0.6, 0)
        )
        # Follow an edge of the hypothesis's support closely, however little mass lies beyond it.
        straddles = np.isinf(scores).any(0) & np.isfinite(scores).any(0) & (peak > _RESOLVED_TO) & (round_number < 3)
        pieces = np.ceil(
            np.minimum(np.where(straddles | (error > _TOLERANCE) & (round_number > 1), 32, pieces), 32)
        ).astype(int)
        pieces[
            (width < 64 * np.spacing(np.abs(low))) | (np.isinf(drop) & (error < _TOLERANCE) & (round_number > 2))
        ] = 1
        if round_number == _MOST_ROUNDS - 1 or pieces.sum() > _MOST_CELLS * fineness:
            pieces[:] = 1
        done = pieces <= 1
        found.append((x[:, done].ravel(), (RULES[:, :, None] * mass[:, done]).reshape(2, -1), scores[:, done].ravel()))
        if done.all():
            break
        low, width, pieces = low[~done], width[~done], pieces[~done]
        index = np.arange(pieces.sum()) - (pieces.cumsum() - pieces).repeat(pieces)
        start, step = low.repeat(pieces), (width / pieces).repeat(pieces)
        low, high = start + index * step, start + (index + 1) * step
    return _join(*(_Points(*arrays) for arrays in found))
