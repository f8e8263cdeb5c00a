"""The risk by running the rule on simulated samples."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.stats.sampling import DiscreteAliasUrn
from tqdm.auto import tqdm

from likeliest._jax.seeds import key_bits
from likeliest._laws.evaluate import draw_scores, row_width, rows_within
from likeliest._laws.protocol import CannotSimulate, Law
from likeliest._numerics.contest import Chance
from likeliest._numerics.intervals import clopper_pearson
from likeliest._numerics.ties import first_highest
from likeliest._risk.problem import Problem

_BLOCK_NUMBERS = 2**18
_FIRST_REPLICATES = 1000
_DRAWS_IN_A_BATCH = 2**21


class Tally(NamedTuple):
    """What a batch of replicates showed."""

    errors: int
    draws: int
    unsettled: int = 0
    """Replicates whose verdict may be wrong either way."""


def count_errors(
    run: Callable[[int], Tally], cost: int, rtol: float, max_draws: float, progress_bar: bool
) -> tuple[Chance, int]:
    """Repeat ``run(replicates)`` until ``rtol`` is met or ``max_draws`` are spent.

    ``cost`` is about the number of draws for one replicate. Also returns the number of replicates.
    """
    if cost > max_draws:
        raise ValueError(
            f"One replicate needs {cost:,} draws, but max_draws is {max_draws:,.0f}. Raise it, or use smaller sizes."
        )
    errors = replicates = spent = unsettled = 0
    with tqdm(
        total=1.0, delay=2, disable=not progress_bar, leave=False, bar_format="simulating {l_bar}{bar}| {elapsed}"
    ) as bar:
        while True:
            needed = (2.1 / rtol) ** 2 * (1 - errors / (replicates + 1)) * replicates / (errors + 1)
            wanted = max(min(needed - replicates, 4 * replicates), _FIRST_REPLICATES)
            batch = int(max(min(wanted, _DRAWS_IN_A_BATCH // cost, (max_draws - spent) // cost), 1))
            tally = run(batch)
            errors, replicates, spent = errors + tally.errors, replicates + batch, spent + tally.draws
            unsettled += tally.unsettled
            chance = _clopper_pearson(errors, replicates)
            if (errors and chance.is_within(rtol)) or spent + cost > max_draws:
                low = _clopper_pearson(max(errors - unsettled, 0), replicates).log_low
                high = _clopper_pearson(min(errors + unsettled, replicates), replicates).log_high
                return Chance(chance.log_value, low, high), replicates
            bar.update(min(max(spent / max_draws, replicates / (needed + replicates * (errors < 9) + 1)), 1) - bar.n)


def _clopper_pearson(errors: int, replicates: int) -> Chance:
    with np.errstate(divide="ignore"):
        return Chance(*np.log([errors / replicates, *clopper_pearson(errors, replicates)]).tolist())


class ScoreStream:
    """Independent scores of observations from one candidate, with no draw wasted between requests."""

    def __init__(self, problem: Problem, index: int, rng: np.random.Generator) -> None:
        self._blocks, self._left = _blocks(problem, index, rng), np.empty(0)

    def means(self, replicates: int, size: int) -> np.ndarray:
        """The mean scores of that many samples."""
        totals, done = np.zeros(replicates), 0
        while done < replicates * size:
            if not len(self._left):
                self._left = next(self._blocks)
            block, self._left = np.split(self._left, [replicates * size - done])
            starts = np.maximum(np.arange(-(done % size), len(block), size), 0)
            totals[done // size :][: len(starts)] += np.add.reduceat(block, starts)
            done += len(block)
        return totals / size


def _blocks(problem: Problem, index: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    candidate, size = problem.candidates[index], rows_within(_BLOCK_NUMBERS, row_width(problem.hypothesis.columns))
    law = problem.integrated.get(index) if not problem.fisher else None
    if law and law.is_discrete and [copies for _, copies in law.parts] == [1]:
        atoms = law.parts[0][0]  # drawing from a list of the possible scores is faster, and the same thing
        urn = DiscreteAliasUrn(np.append(atoms.weights[0], [atoms.impossible, 0]), random_state=rng)
        while True:
            yield np.append(atoms.values, -np.inf)[urn.rvs(size // 4)]
    assert isinstance(candidate, Law)
    try:
        sampler = candidate.sampler()
    except CannotSimulate as error:
        raise ValueError(f"{problem.names[index]} cannot be simulated. {error} Use method='auto'.") from None
    ahead = draw_scores(problem.hypothesis.log_density, sampler, key_bits(rng), {}, size=size)
    while True:  # JAX works on the next block while NumPy sums this one
        block, ahead = ahead, draw_scores(problem.hypothesis.log_density, sampler, key_bits(rng), {}, size=size)
        yield np.asarray(block)


def pick(means: np.ndarray) -> np.ndarray:
    """The rule, on an array of samples by replicates."""
    if np.isnan(means).any():
        raise ValueError(
            "The hypothesis's density is undefined (NaN) at a simulated value. Check the laws' parameters."
        )
    return first_highest(np.minimum(means, 1e300).T)  # a draw may be rounded onto a pole of the density


def simulated_risk(
    problem: Problem, sizes: np.ndarray, rtol: float, max_draws: float, progress_bar: bool
) -> tuple[Chance, int]:
    """The share of replicates in which the rule errs, and their number."""
    rng, is_best = np.random.default_rng(problem.entropy), problem.is_best
    streams = [ScoreStream(problem, index, child) for index, child in enumerate(rng.spawn(len(sizes)))]

    def run(replicates: int) -> Tally:
        means = np.array([stream.means(replicates, int(size)) for stream, size in zip(streams, sizes)])
        return Tally(int((~is_best[pick(means)]).sum()), replicates * int(sizes.sum()))

    return count_errors(run, int(sizes.sum()), rtol, max_draws, progress_bar)
