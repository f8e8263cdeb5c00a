"""The law of the score under any candidate that can be simulated.

A pool of draws cannot show what is rarer than one in its size. So each draw in either tail is replaced
by its whole orbit under stretching about a centre, weighted by the candidate's density. That is
conditional Monte Carlo: it leaves the expectation alone and reaches far into the tails.
"""

import numpy as np

from likeliest._laws.evaluate import block_sizes, draw_rows, row_width, score_rows
from likeliest._laws.protocol import Law, Rows
from likeliest._runtime.seeds import key_bits
from likeliest._scores.atoms import Atoms, collect

BATCHES = 16
_TAIL_DRAWS = 512
_ORBIT_STEPS = 96
_KNOTS = 2048


def pooled_atoms(hypothesis: Law, candidate: Law, draws: int, entropy: tuple[int, ...]) -> Atoms:
    """All candidates use the same random numbers, so that their errors largely cancel."""
    rng, size = np.random.default_rng(entropy), block_sizes(row_width(candidate.columns))[1]
    sampler, scores = candidate.sampler(), []
    extreme, kept = np.empty(0, int), {name: np.empty((0, *shape)) for name, shape in candidate.columns.items()}
    for start in range(0, draws, size):
        rows = {name: np.asarray(c) for name, c in draw_rows(sampler, key_bits(rng), {}, size=size).items()}
        scores.append(score_rows(hypothesis.log_density, rows))
        if not start:
            first, kept_scores = rows, np.empty(0)
        # Only the rows in the two tails are held on to.
        both = np.append(kept_scores, scores[-1])
        tail = min(_TAIL_DRAWS, len(both) // 2)
        order = np.argpartition(both, [tail - 1, len(both) - tail])
        order = np.append(order[:tail], order[-tail:])
        extreme, kept_scores = np.append(extreme, start + np.arange(size))[order], both[order]
        kept = {name: np.concatenate([kept[name], rows[name]])[order] for name in rows}
    values = np.concatenate(scores)
    weights, batch, far = np.ones(len(values)), np.arange(len(values)) % BATCHES, np.zeros(len(values), bool)

    points, bulk = _flatten(kept), _flatten(first)
    is_continuous = all(len(np.unique(column)) == len(column) for column in bulk.T)
    if is_continuous and np.isfinite(kept_scores).all():
        dimension = np.linalg.matrix_rank(
            np.diff(np.clip(bulk[: 4 * bulk.shape[1]], -1e100, 1e100), axis=0) / bulk.std(0), rtol=1e-10
        )
        low, high = slice(0, tail), slice(tail, None)
        middle = bulk[np.argsort(scores[0])[size // 8 :]].mean(0)
        summit = points[high].mean(0)
        for side, centre, sign in ((low, middle, -1), (high, summit, 1)):
            bound = (sign * kept_scores[side]).min()
            orbit = _orbits(hypothesis, candidate, points[side], centre, dimension, sign, bound)
            weights[extreme[side]] = 0
            values, weights, far = (np.append(old, new) for old, new in zip((values, weights, far), orbit))
            batch = np.append(batch, np.tile(batch[extreme[side]], _ORBIT_STEPS))
    return _compress(values, weights, batch, far)


def _flatten(rows: Rows) -> np.ndarray:
    return np.hstack([rows[name].reshape(len(rows[name]), -1) for name in sorted(rows)])


def _orbits(
    hypothesis: Law, candidate: Law, points: np.ndarray, centre: np.ndarray, dimension: int, sign: int, bound: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Scores, weights and outermost marks of the stretched points whose signed score is at least ``bound``."""
    # Low scores lie outward and high ones inward; a quarter of the steps go the other way, to complete the orbit.
    steps = np.arange(_ORBIT_STEPS) - _ORBIT_STEPS // 4
    log_stretch = -sign * 0.125 * steps
    stretched = (centre + np.exp(log_stretch)[:, None, None] * (points - centre)).reshape(-1, points.shape[1])
    names = sorted(candidate.columns)
    ends = np.cumsum([row_width({name: candidate.columns[name]}) for name in names])[:-1]
    rows = {name: c.reshape(-1, *candidate.columns[name]) for name, c in zip(names, np.split(stretched, ends, axis=1))}
    scores = score_rows(hypothesis.log_density, rows).reshape(_ORBIT_STEPS, -1)
    log_weights = score_rows(candidate.log_density, rows).reshape(_ORBIT_STEPS, -1) + dimension * log_stretch[:, None]
    counted = ((sign * scores >= bound) | (steps == 0)[:, None]) & np.isfinite(log_weights)
    log_weights = np.where(counted, log_weights, np.where(steps == 0, -1e300, -np.inf)[:, None])
    weights = np.exp(log_weights - log_weights.max(0))
    far = (steps > 0.7 * steps[-1]) & (sign < 0)
    return scores.ravel(), (weights / weights.sum(0)).ravel(), far.repeat(len(points))


def _compress(values: np.ndarray, weights: np.ndarray, batch: np.ndarray, far: np.ndarray) -> Atoms:
    """Share each point between its two neighbours among a few thousand knots, which keeps the mean."""
    tails = (weights > 0) & (weights < 1)
    # The body enters as one point in every few; this law only places the knots and judges the moments.
    stride = max(len(values) // 2**16, 1)
    chosen = tails | ~np.isfinite(values) | (np.arange(len(values)) % stride == 0)
    outline = collect(values[chosen], np.where(tails, weights, stride * weights)[None, chosen], False, far[chosen])
    finite = np.isfinite(values) & (weights > 0)
    if not finite.any():
        return Atoms(outline.values, np.zeros((2 + BATCHES, 0)), 1.0, True)
    knots = outline.values
    is_discrete = len(knots) < chosen.sum() / 2 and not tails.any()
    if is_discrete:
        knots = collect(values, weights[None], True).values
    else:
        by_mass = np.searchsorted(outline.weights[0].cumsum(), np.linspace(0, 1, _KNOTS)[:-1])
        by_rank = np.linspace(0, len(knots) - 1, _KNOTS).astype(int)
        ends = [values[finite].min(), values[finite].max()]
        knots = np.unique(np.append(knots[np.append(by_mass.clip(max=len(knots) - 1), by_rank)], ends))
    total = np.bincount(batch, weights, BATCHES)
    impossible = weights[values == -np.inf].sum() / total.sum()
    place = np.interp(values[finite], knots, np.arange(len(knots)))
    place = np.round(place) if is_discrete else place
    cell, share = batch[finite] * (len(knots) + 1) + place.astype(int), place % 1
    shape = (BATCHES, len(knots) + 1)
    sums = sum(
        np.bincount(cell + up, weights[finite] * part, np.prod(shape)) for up, part in ((0, 1 - share), (1, share))
    )
    sums = np.reshape(sums, shape)[:, :-1]
    whole = sums.sum(0)
    versions = np.vstack([whole / total.sum()] * 2 + [np.maximum(whole - sums, 0) / (total.sum() - total)[:, None]])
    used = versions[0] > 0
    return Atoms(knots[used], versions[:, used], impossible, is_discrete, outline.finite_moments)
