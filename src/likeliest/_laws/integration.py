"""The law of the score under each candidate, by the most exact means that applies to it."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np
import numpyro.distributions as dist

from likeliest._data.rows import Columns
from likeliest._laws.coordinates import split
from likeliest._laws.distribution import read_distribution
from likeliest._laws.evaluate import as_rows, row_width, score_rows
from likeliest._laws.law import Law
from likeliest._laws.pooling import pooled_atoms
from likeliest._laws.supports import unwrap
from likeliest._numerics.atoms import Atoms, ScoreLaw, collect
from likeliest._numerics.quadrature import scalar_atoms, scalar_points

_LANDMARKS = 192
_MOST_EXACT_VALUES = 2**14


def empirical_law(scores: np.ndarray) -> ScoreLaw:
    """The law of a score drawn at random from these."""
    return ScoreLaw([(collect(scores, np.ones((2, len(scores))), is_discrete=True), 1)])


def pooled_law(hypothesis: Law, candidate: Law, draws: int, entropy: tuple[int, ...]) -> ScoreLaw:
    """The law of the score, estimated from a pool of draws."""
    return ScoreLaw([(pooled_atoms(hypothesis, candidate, draws, entropy), 1)], draws)


def integrated_laws(hypothesis: Law, candidates: Sequence[Law], fineness: int = 1) -> list[ScoreLaw | None]:
    """The law of the score without Monte Carlo error, for each that is a pilot, is scalar or splits into scalars.

    The score is the ``log_density`` of ``hypothesis``, which may be any function of a row.
    """
    is_scalar = row_width(hypothesis.columns) == 1
    draws = {law: some_draws(law) for law in [hypothesis, *candidates] if is_scalar and not law.pilot}
    spaced = (np.sort(x)[:: max(len(x) * len(draws) // (_LANDMARKS * fineness), 1)] for x in draws.values())
    landmarks = np.concatenate([np.empty(0), *spaced])

    def integrate(candidate: Law) -> ScoreLaw | None:
        if candidate.pilot:
            return empirical_law(score_rows(hypothesis.log_density, candidate.pilot.columns))
        if candidate.parameters:
            return None
        if not is_scalar:
            return _by_coordinates(hypothesis, candidate, fineness)
        atoms = _scalar(hypothesis, candidate, draws[candidate], landmarks, fineness)
        return ScoreLaw([(atoms, 1)]) if atoms else None

    return list(map(integrate, candidates))


def some_draws(law: Law) -> np.ndarray:
    """A few hundred draws from a law of one column, flattened; none if it has no sampler."""
    return np.ravel(list(law.some_rows().values()))


def scalar_log_density(law: Law, x: np.ndarray) -> np.ndarray:
    """The log density of a law of one number."""
    ((name, shape),) = law.columns.items()
    return score_rows(law.log_density, {name: x.reshape(len(x), *shape)})


def nodes_of(law: Law) -> tuple[Columns, np.ndarray] | None:
    """Rows that stand for a pilot or a scalar law, with their weights in a fine and a crude rule."""
    if law.pilot:
        return law.pilot.columns, np.full((2, law.pilot.size), 1 / law.pilot.size)
    if row_width(law.columns) > 1 or law.parameters:
        return None
    density, modes = functools.partial(scalar_log_density, law), component_draws(law.distribution)
    found = scalar_points(np.ones_like, density, some_draws(law), np.empty(0), modes, 1)
    if found is None:
        return None
    kept = found[0].weights[0] > 1e-30
    return as_rows(found[0].x[kept, None], law.columns.items()), found[0].weights[:, kept]


def scalar_cdf(law: Law, x: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The chances of less than and of at most each value, by quadrature; None if the mass does not come to 1.

    They are exact at up to 16,384 distinct values, and interpolated between those for any more.
    """
    knots, modes = np.unique(x), component_draws(law.distribution)
    if len(knots) > _MOST_EXACT_VALUES:
        knots = np.concatenate([knots[:: -(-len(knots) // _MOST_EXACT_VALUES)], knots[-1:], draws[:4096]])
    found = scalar_points(np.ones_like, functools.partial(scalar_log_density, law), draws[:4096], knots, modes, 1)
    if found is None:
        return None
    order = found[0].x.argsort()
    nodes, totals = found[0].x[order], np.append(0, found[0].weights[0, order].cumsum())
    knots = np.unique(np.append(knots, nodes) if found[1] else knots)
    below, upto = totals[nodes.searchsorted(knots)], totals[nodes.searchsorted(knots, "right")]
    left = np.maximum(knots.searchsorted(x, "right") - 1, 0)
    right = np.minimum(left + 1, len(knots) - 1)
    share = (x - knots[left]) / np.where(right > left, knots[right] - knots[left], np.inf)
    between = upto[left] + share * (below[right] - upto[left])
    return np.where(x == knots[left], below[left], between).clip(0, 1), between.clip(0, 1)


def _scalar(hypothesis: Law, candidate: Law, draws: np.ndarray, landmarks: np.ndarray, fineness: int) -> Atoms | None:
    score, log_density = (
        functools.partial(scalar_log_density, hypothesis),
        functools.partial(scalar_log_density, candidate),
    )
    if not len(draws):  # a law without a sampler is looked for where the others lie
        draws = np.unique(landmarks)
    return scalar_atoms(score, log_density, draws, landmarks, component_draws(candidate.distribution), fineness)


def component_draws(distribution: dist.Distribution | None) -> np.ndarray:
    """Draws from each part of a mixture, since its own draws miss the rare ones."""
    core = unwrap(distribution, masks=False)
    if isinstance(core, dist.MixtureSameFamily):
        parts = [core.component_distribution]
    elif isinstance(core, dist.MixtureGeneral):
        parts = core.component_distributions
    else:
        return np.empty(0)
    found = []
    for part in parts:
        draws = some_draws(read_distribution(part)).reshape(-1, math.prod(part.shape()))
        found += [np.sort(draws, axis=0)[::16].ravel(), component_draws(part)]
        if len(draws):  # cells must close in on a narrow part from both sides
            found.append((draws.mean(0) + np.outer([-16, -4, -2, -1, 1, 2, 4, 16], np.ptp(draws, axis=0))).ravel())
    return np.concatenate(found)


def _by_coordinates(hypothesis: Law, candidate: Law, fineness: int) -> ScoreLaw | None:
    parts = []
    for target, source, shift, copies in split(hypothesis.distribution, candidate.distribution) or []:
        (law,) = integrated_laws(read_distribution(target), [read_distribution(source)], fineness)
        if law is None:
            return None
        atoms = law.parts[0][0]
        parts.append((dataclasses.replace(atoms, values=atoms.values + shift), copies))
    return ScoreLaw(parts) if parts else None
