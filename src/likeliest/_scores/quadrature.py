"""The law of the score under a scalar candidate, by adaptive quadrature or by summing over its values.

Nothing is assumed about either law beyond its log density and a few draws, which show where to look.
Edges, kinks and spikes are found by refinement. A candidate whose mass does not come to 1 is handed
back, to be simulated instead.
"""

from collections.abc import Callable

import numpy as np

from likeliest._scores.atoms import LEAST_LOG_WEIGHT, Atoms, collect

Function = Callable[[np.ndarray], np.ndarray]

# Lobatto's five-point rule holds Simpson's, which serves as the cruder version.
_NODES = (1 + np.array([-1, -((3 / 7) ** 0.5), 0, (3 / 7) ** 0.5, 1])) / 2
_RULES = np.array([[9, 49, 64, 49, 9], [30, 0, 120, 0, 30]]) / 180
_OUTWARD = np.concatenate([np.linspace(0, 2, 33)[1:], 2 * 1.25 ** np.arange(1, 32), 2.0 ** np.arange(12, 330, 2)])
_TOWARD_ZERO = 2.0 ** -np.arange(0, 1000, 2)
_FAR = 1e50
_TOLERANCE = 1e-11
_RESOLVED_TO = -60.0  # the log probability down to which the density's shape is followed closely
_MOST_ROUNDS, _MOST_CELLS = 24, 2**16
_MOST_INTEGERS = 2**21


def scalar_atoms(
    score: Function, log_density: Function, draws: np.ndarray, landmarks: np.ndarray, fineness: int
) -> Atoms | None:
    """The law of ``score(X)``. ``landmarks`` are further places where it may matter, such as other laws' draws."""
    draws = np.sort(draws[np.isfinite(draws)])
    if not len(draws):
        return None
    centre, spread = draws[len(draws) // 2], draws[-len(draws) // 16] - draws[len(draws) // 16]
    spread = spread or np.ptp(draws) or 1.0
    repeated = np.unique(draws[1:][np.diff(draws) == 0])
    with np.errstate(all="ignore"):
        if (draws == np.round(draws)).all() and abs(centre) < 2**50:
            x, weights = _whole_numbers(log_density, draws, spread)
            scores, is_discrete = score(x), True
        else:
            # A value that is drawn twice has mass of its own, unless it is an edge that draws are rounded onto.
            masses = np.exp(log_density(repeated))
            repeated, masses = repeated[masses <= 1], masses[masses <= 1]
            x, weights, scores = repeated, np.tile(masses, (2, 1)), score(repeated)
            is_discrete = masses.sum() > 1 - 1e-9
            if not is_discrete:
                edges = _first_edges(draws, landmarks, spread, fineness)
                smooth = _integrate(
                    score, lambda x: np.where(np.isin(x, repeated), -np.inf, log_density(x)), edges, fineness
                )
                x, weights, scores = (np.concatenate(pair, axis=-1) for pair in zip((x, weights, scores), smooth))
        if not abs(weights[0].sum() - 1) < 1e-5:
            return None
        return collect(scores, weights, is_discrete, far=np.abs(x - centre) > _FAR * spread)


def _whole_numbers(log_density: Function, draws: np.ndarray, spread: float) -> tuple[np.ndarray, np.ndarray]:
    """Every integer near the draws, and beyond them a quadrature for tails that fall off slowly."""
    middle, half = draws[len(draws) // 2], min(np.ceil(np.ptp(draws) + 12 * spread) + 128, _MOST_INTEGERS // 2)
    x = middle + np.arange(-half, half + 1)
    log_mass = log_density(x)
    weights = np.tile(np.exp(log_mass), (2, 1))
    for side in (-1, 1):
        if log_mass[0 if side < 0 else -1] > LEAST_LOG_WEIGHT:
            edges = (half + 0.5) * np.append(1.02 ** np.arange(350), 2.0 ** np.arange(10, 320, 0.5))
            nodes = middle + side * np.round(edges[:-1, None] + np.diff(edges)[:, None] * _NODES).ravel()
            tail = (np.diff(edges)[:, None] * _RULES[:, None]).reshape(2, -1) * np.exp(log_density(nodes))
            # Differences of log-gamma functions are noise beyond the integers that a float can count.
            tail[:, ~(np.abs(nodes) < 1e13) | np.isnan(tail[0])] = 0
            x, weights = np.append(x, nodes), np.hstack([weights, tail])
    return x, weights


def _first_edges(draws: np.ndarray, landmarks: np.ndarray, spread: float, fineness: int) -> np.ndarray:
    edges = [draws[:: max(len(draws) // (128 * fineness), 1)], draws[-1:], landmarks[np.isfinite(landmarks)]]
    edges += [draws[0] - spread * _OUTWARD, draws[-1] + spread * _OUTWARD, np.zeros(1)]
    if draws[0] >= 0 or draws[-1] <= 0:  # the mass may pile up at 0, over hundreds of decades
        edges.append(draws[len(draws) // 2] * _TOWARD_ZERO)
    return np.unique(np.concatenate(edges))


def _integrate(score: Function, log_density: Function, edges: np.ndarray, fineness: int) -> tuple[np.ndarray, ...]:
    """Nodes, weights and scores, splitting cells until the mass and the mean score are accurate."""
    low, high = edges[:-1], edges[1:]
    found, size = [], 0.0
    for round_number in range(_MOST_ROUNDS):
        width = high - low
        x = low[:, None] + width[:, None] * _NODES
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
        differ = _RULES[0] - _RULES[1]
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
        found.append((x[:, done].ravel(), (_RULES[:, :, None] * mass[:, done]).reshape(2, -1), scores[:, done].ravel()))
        if done.all():
            break
        low, width, pieces = low[~done], width[~done], pieces[~done]
        index = np.arange(pieces.sum()) - (pieces.cumsum() - pieces).repeat(pieces)
        start, step = low.repeat(pieces), (width / pieces).repeat(pieces)
        low, high = start + index * step, start + (index + 1) * step
    return tuple(np.concatenate(arrays, axis=-1) for arrays in zip(*found))
