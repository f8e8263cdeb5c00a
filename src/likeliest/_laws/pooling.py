"""The law of the score under any candidate that can be simulated.

A pool of draws cannot show what is rarer than one in its size. So each draw in either tail is replaced
by its whole orbit under stretching about a centre, weighted by the candidate's density. That is
conditional Monte Carlo: it leaves the expectation alone and reaches far into the tails.
"""

import dataclasses
import math

import numpy as np

from likeliest._data.rows import Columns, length
from likeliest._jax.seeds import key_bits
from likeliest._laws.evaluate import as_points, as_rows, block_sizes, draw_rows, row_width, score_rows
from likeliest._laws.law import Law
from likeliest._numerics.atoms import LEAST_LOG_WEIGHT, Atoms, collect
from likeliest._numerics.ties import rounding

BATCHES = 16
_TAIL_DRAWS = 512
_ORBIT_STEPS, _FAR_STEPS = 96, 8
_OUTLINE_DRAWS = 4096
_KNOT_SPACING = 0.005
_QUARTILES, _FAR_TOP = np.array([0.25, 0.5, 0.75]), 20
_IN_CACHE = 2**16
_OUTWARD = np.outer([1, -1], [1.1, 1.3, 1.6, 2, 3, 5, 8, 16]).ravel()


def pooled_atoms(hypothesis: Law, candidate: Law, draws: int, entropy: tuple[int, ...]) -> Atoms:
    """All candidates use the same random numbers, so that their errors largely cancel."""
    rng, size = np.random.default_rng(entropy), block_sizes(row_width(candidate.columns))[-1]
    sampler, scores, tail = candidate.sampler(), [], min(_TAIL_DRAWS, size // 2)
    extreme, kept_scores = np.empty(0, int), np.empty(0)
    kept = {name: np.empty((0, *shape)) for name, shape in candidate.columns.items()}
    for start in range(0, draws, size):
        rows = {name: np.asarray(c) for name, c in draw_rows(sampler, key_bits(rng), {}, size=size).items()}
        scores.append(score_rows(hypothesis.log_density, rows))
        # Only the rows in the two tails are held on to.
        if start:
            new = np.flatnonzero((scores[-1] < kept_scores[:tail].max()) | (scores[-1] > kept_scores[tail:].min()))
        else:
            new, first = np.arange(size), {name: column[:_OUTLINE_DRAWS] for name, column in rows.items()}
        both = np.append(kept_scores, scores[-1][new])
        order = np.argpartition(both, [tail - 1, len(both) - tail])
        order = np.append(order[:tail], order[-tail:])
        extreme, kept_scores = np.append(extreme, start + new)[order], both[order]
        kept = {name: np.concatenate([kept[name], rows[name][new]])[order] for name in rows}
    values = np.concatenate(scores)
    weights, batch = (
        np.ones(len(values)),
        np.tile(np.arange(BATCHES, dtype=np.int8), -(-len(values) // BATCHES))[: len(values)],
    )

    points, bulk, can_leave, moments = _to_points(kept, candidate), _to_points(first, candidate), False, 2
    is_continuous = all(len(np.unique(column)) == len(column) for column in bulk.T)
    if is_continuous and np.isfinite(kept_scores).all():
        dimension = np.linalg.matrix_rank(
            np.diff(np.clip(bulk[: 4 * bulk.shape[1]], -1e100, 1e100), axis=0) / bulk.std(0), rtol=1e-10
        )
        low, high = slice(0, tail), slice(tail, None)
        middle = bulk[np.argsort(values[: len(bulk)])[len(bulk) // 8 :]].mean(0)
        can_leave = _can_leave(hypothesis, candidate, points, middle)
        summit = _summit(hypothesis, points[high].mean(0))
        for side, centre, sign in ((low, middle, -1), (high, summit, 1)):
            bound = (sign * kept_scores[side]).min()
            orbit, shares = _orbits(hypothesis, candidate, points[side], centre, dimension, sign, bound)
            if sign < 0:
                orbit, moments = _extrapolate(orbit, shares)
            weights[extreme[side]] = 0
            values, weights = np.append(values, orbit), np.append(weights, shares)
            batch = np.append(batch, np.tile(batch[extreme[side]], _ORBIT_STEPS))
    atoms = _compress(values, weights, batch)
    impossible = max(atoms.impossible, can_leave * np.exp(LEAST_LOG_WEIGHT))
    return dataclasses.replace(atoms, impossible=impossible, finite_moments=moments)


def _extrapolate(scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, int]:
    """The scores of outward orbits, with the rest of the mean put into the last steps, and how many moments exist."""
    sizes = np.abs(np.nan_to_num(scores, posinf=0, neginf=0)).clip(max=1e150)
    ratios = []
    for power in (1, 2):
        # Under a power law, a moment's terms form a geometric series along the orbit.
        terms = (weights * sizes**power).sum(1)
        inner, outer = terms[-2 * _FAR_STEPS :].reshape(2, -1).sum(1)
        ratios.append(outer / max(inner, 1e-300) if outer > 1e-6 * terms.sum() else 0.0)
    moments = 0 if ratios[0] > 0.999 else 1 if ratios[1] > 0.999 else 2
    scores = scores.copy()
    scores[-_FAR_STEPS:] /= 1 - ratios[0] if moments else 1
    return scores, moments


def _can_leave(hypothesis: Law, candidate: Law, points: np.ndarray, centre: np.ndarray) -> bool:
    """Whether the candidate has density outside the hypothesis's support, on lines from the centre through points."""
    stretched = centre + _OUTWARD[:, None, None] * (points[::2] - centre)
    rows = _to_rows(stretched.reshape(-1, points.shape[1]), candidate)
    outside = score_rows(hypothesis.log_density, rows) == -np.inf
    if not outside.any():
        return False
    log_density = score_rows(candidate.log_density, rows)
    typical = np.median(score_rows(candidate.log_density, _to_rows(points, candidate)))
    return bool((log_density[outside] > typical + LEAST_LOG_WEIGHT).any())


def _to_points(rows: Columns, law: Law) -> np.ndarray:
    """In the order of their names, which the hypothesis and the candidates share."""
    return as_points(rows, dict(sorted(law.columns.items())))


def _to_rows(points: np.ndarray, law: Law) -> Columns:
    return as_rows(points, sorted(law.columns.items()))


def _summit(hypothesis: Law, guess: np.ndarray) -> np.ndarray:
    """A point near the hypothesis's mode, which a wide candidate's draws locate poorly."""
    if not (rows := hypothesis.some_rows(1)):
        return guess
    highest = np.argsort(score_rows(hypothesis.log_density, rows))[-length(rows) // 8 :]
    options = np.array([guess, _to_points(rows, hypothesis)[highest].mean(0)])
    return options[
        np.nan_to_num(score_rows(hypothesis.log_density, _to_rows(options, hypothesis)), nan=-np.inf).argmax()
    ]


def _orbits(
    hypothesis: Law, candidate: Law, points: np.ndarray, centre: np.ndarray, dimension: int, sign: int, bound: float
) -> tuple[np.ndarray, np.ndarray]:
    """Scores and weights (steps by points) of the stretched points whose signed score is at least ``bound``."""
    # Low scores lie outward and high ones inward; a quarter of the steps go the other way, to complete the orbit.
    steps = np.arange(_ORBIT_STEPS) - _ORBIT_STEPS // 4
    log_stretch = -sign * 0.125 * steps
    stretched = (centre + np.exp(log_stretch)[:, None, None] * (points - centre)).reshape(-1, points.shape[1])
    rows = _to_rows(stretched, candidate)
    scores = score_rows(hypothesis.log_density, rows).reshape(_ORBIT_STEPS, -1)
    log_weights = score_rows(candidate.log_density, rows).reshape(_ORBIT_STEPS, -1) + dimension * log_stretch[:, None]
    counted = ((sign * scores >= bound) | (steps == 0)[:, None]) & np.isfinite(log_weights)
    log_weights = np.where(counted, log_weights, np.where(steps == 0, -1e300, -np.inf)[:, None])
    weights = np.exp(log_weights - log_weights.max(0))
    return scores, weights / weights.sum(0)


def _compress(values: np.ndarray, weights: np.ndarray, batch: np.ndarray) -> Atoms:
    """Share each point between its two neighbours among a few thousand knots, which keeps the mean."""
    # The tails and a thinned body are enough to judge whether the scores are discrete, and to raise on a bad score.
    stride, finite = max(len(values) // _OUTLINE_DRAWS, 1), np.isfinite(values)
    tails = (weights > 1e-30) & (weights < 1)
    chosen = tails | ~(values < np.inf)
    chosen[::stride] = True
    thinned = np.where(tails[chosen], 1, stride) * weights[chosen]
    outline = collect(values[chosen], thinned[None], False)
    total = np.bincount(batch, weights, BATCHES)
    impossible = weights[values == -np.inf].sum() / total.sum()
    is_kept = finite & (weights > 0)
    if not is_kept.any():
        return Atoms(np.empty(0), np.zeros((2 + BATCHES, 0)), 1.0, True)

    is_discrete = not tails.any() and len(outline.values) < 0.9 * chosen.sum()
    lowest, highest = values.min(where=is_kept, initial=np.inf), values.max(where=is_kept, initial=-np.inf)
    top = highest + 8 * rounding(highest)
    first, last = np.floor(np.log(top - np.array([lowest, highest])) / -_KNOT_SPACING)
    if is_discrete:
        distinct = np.unique(values[is_kept])
        knots = collect(distinct, np.ones((1, len(distinct))), True).values
    else:  # evenly spaced in the log of the distance from the top, which suits both tails of a log density
        knots = top - np.exp(-_KNOT_SPACING * np.arange(first, last + 2))
        low, middle, high = outline.values[
            outline.weights[0].cumsum().searchsorted(outline.weights[0].sum() * _QUARTILES)
        ]
        if is_uneven := top - middle > _FAR_TOP * (high - low) > 0:  # a long upper tail leaves the body too few
            reach = np.arcsinh((np.array([lowest, highest]) - middle) / (high - low))
            knots = np.union1d(knots, middle + (high - low) * np.sinh(np.arange(reach[0], reach[1], _KNOT_SPACING)))
    shape, gaps = (BATCHES, len(knots) + 1), np.maximum(np.diff(knots), 1e-300)
    sums = np.zeros(math.prod(shape))
    for start in range(0, len(values), _IN_CACHE):
        part = slice(start, start + _IN_CACHE)
        own, mass = np.where(is_kept[part], values[part], lowest), weights[part] * is_kept[part]
        if is_discrete:
            below, upper = np.searchsorted(knots, own, side="right") - 1, 0 * mass
        else:
            place = knots.searchsorted(own, "right") - 1 if is_uneven else np.log(top - own) / -_KNOT_SPACING - first
            below = place.astype(int).clip(0, len(gaps) - 1)
            upper = mass * ((own - knots[below]) / gaps[below]).clip(0, 1)
        cell = batch[part].astype(int) * shape[1] + below
        sums += np.bincount(cell, mass - upper, len(sums)) + np.bincount(cell + 1, upper, len(sums))
    knots, starts = np.unique(knots, return_index=True)
    sums = np.add.reduceat(sums.reshape(shape)[:, :-1], starts, axis=1)
    whole = sums.sum(0)
    versions = np.vstack([whole / total.sum()] * 2 + [np.maximum(whole - sums, 0) / (total.sum() - total)[:, None]])
    used = versions[0] > 1e-300
    return Atoms(knots[used], versions[:, used], impossible, is_discrete)
