"""Sums of the scores of simulated rows, which are never held all at once."""

from collections.abc import Iterator

import numpy as np

from likeliest._jax.seeds import key_bits
from likeliest._laws.evaluate import draw_scores, row_width, rows_within, score_rows
from likeliest._laws.law import Law
from likeliest._laws.protocol import Parameters
from likeliest._numerics.atoms import Atoms

_BLOCK_NUMBERS = 2**18


def score_sums(
    row_law: Law,
    candidate: Law,
    parameters: Parameters,
    count: int,
    size: int,
    rng: np.random.Generator,
    powers: int = 1,
    listed: Atoms | None = None,
) -> np.ndarray:
    """The sums of the first powers of the score over ``count`` samples, each with its entry of ``parameters``.

    If the possible scores are ``listed``, they are drawn from the list, which is faster and the same thing.
    """
    if listed:
        blocks = _from_list(listed, rng)
    elif parameters or candidate.pilot:
        blocks = (score_rows(row_law.log_density, rows) for rows in candidate.stream(count, size, rng, parameters))
    else:
        blocks = _drawn_and_scored(row_law, candidate, count * size, rng)
    totals, done = np.zeros((powers, count)), 0
    with np.errstate(over="ignore", invalid="ignore"):
        while done < count * size:
            block = next(blocks)[: count * size - done]
            starts = np.maximum(np.arange(-(done % size), len(block), size), 0)
            for index, total in enumerate(totals):
                total[done // size :][: len(starts)] += np.add.reduceat(
                    block ** (index + 1) if index else block, starts
                )
            done += len(block)
    if np.isnan(totals[0]).any():
        raise ValueError("The score is undefined (NaN) at a simulated value. Check the laws' parameters.")
    return np.minimum(totals, 1e300)  # a draw may be rounded onto a pole of the density


def _from_list(atoms: Atoms, rng: np.random.Generator) -> Iterator[np.ndarray]:
    from scipy.stats.sampling import DiscreteAliasUrn  # a slow import

    urn = DiscreteAliasUrn(np.append(atoms.weights[0], [atoms.impossible, 0]), random_state=rng)
    while True:
        yield np.append(atoms.values, -np.inf)[urn.rvs(_BLOCK_NUMBERS // 4)]


def _drawn_and_scored(row_law: Law, candidate: Law, rows: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    sampler, size = candidate.sampler(), rows_within(_BLOCK_NUMBERS, row_width(row_law.columns))
    ahead = draw_scores(row_law.log_density, sampler, key_bits(rng), {}, size=size)
    for _ in range(size, rows, size):  # JAX works on the next block while NumPy sums this one
        block, ahead = ahead, draw_scores(row_law.log_density, sampler, key_bits(rng), {}, size=size)
        yield np.asarray(block)
    yield np.asarray(ahead)
