"""The risk by running the rule on simulated samples."""

import itertools
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from likeliest._laws.evaluate import row_width
from likeliest._numerics.contest import Chance
from likeliest._numerics.intervals import clopper_pearson
from likeliest._simulation.batch import Batch
from likeliest._simulation.problem import Problem

_FIRST_REPLICATES = 1000
_DRAWS_IN_A_BATCH, _MOST_NUMBERS_HELD = 2**22, 2**27
_BOOKKEEPING = 256  # finding a candidate's population value in one replicate costs about this many draws
_ENOUGH_TO_COMPARE = 30  # errors


class Effort(NamedTuple):
    """How hard to work on a risk."""

    rtol: float
    max_draws: float | None
    """Of a simulation; by default the criterion's own limit."""
    progress_bar: bool
    log_target: float | None = None
    """A risk that is clearly on one side of this need not meet ``rtol``."""

    def is_met(self, chance: Chance, errors: int) -> bool:
        if self.log_target is not None:
            is_apart = not chance.log_low - 0.2 <= self.log_target <= chance.log_high + 0.2
            if is_apart and (errors >= _ENOUGH_TO_COMPARE or chance.log_high < self.log_target - 2):
                return True
        return errors > 0 and chance.is_within(self.rtol)


def simulated_risk(problem: Problem, sizes: np.ndarray, effort: Effort) -> tuple[Chance, int]:
    """The share of replicates in which the rule errs, and their number."""
    problem.comparison.require_draws()
    budget = effort.max_draws or problem.criterion.most_draws
    cost, largest = _plan(problem, sizes, budget)
    errors = replicates = spent = unsettled = 0
    layout = "simulating {l_bar}{bar}| {elapsed}"
    with tqdm(total=1.0, delay=2, disable=not effort.progress_bar, leave=False, bar_format=layout) as bar:
        for number in itertools.count():
            needed = (2.1 / effort.rtol) ** 2 * (1 - errors / (replicates + 1)) * replicates / (errors + 1)
            wanted = max(
                min(needed - replicates, (4 if effort.log_target is None else 1) * replicates), _FIRST_REPLICATES
            )
            count = int(max(min(wanted, largest, (budget - spent) // cost), 1))
            wrong, doubtful, draws = _run(problem, Batch(problem.comparison, sizes, count, (number, *problem.entropy)))
            errors, unsettled, replicates, spent = (
                errors + wrong,
                unsettled + doubtful,
                replicates + count,
                spent + draws,
            )
            chance = _clopper_pearson(errors, replicates)
            if effort.is_met(chance, errors) or spent + cost > budget:
                break
            bar.update(min(max(spent / budget, replicates / (needed + replicates * (errors < 9) + 1)), 1) - bar.n)
    low = _clopper_pearson(max(errors - unsettled, 0), replicates).log_low
    high = _clopper_pearson(min(errors + unsettled, replicates), replicates).log_high
    return Chance(chance.log_value, low, high), replicates


def _plan(problem: Problem, sizes: np.ndarray, budget: float) -> tuple[int, int]:
    """About how many draws a replicate takes, and how many replicates a batch may hold."""
    criterion, cost = problem.criterion, int(sizes.sum())
    is_streamed = criterion.row_law and not criterion.ranks_by_chance
    if is_streamed and not problem.is_fixed:  # most replicates of large samples are settled without being run
        cost = _BOOKKEEPING * len(sizes) + int(np.sqrt(sizes).sum())
    if cost > budget:
        raise ValueError(
            f"One replicate needs {cost:,} draws, but max_draws is {budget:,.0f}. Raise it, or use smaller sizes."
        )
    if is_streamed:
        return cost, _DRAWS_IN_A_BATCH // cost
    numbers = cost * row_width(problem.law.columns)
    if numbers > _MOST_NUMBERS_HELD:
        raise ValueError(f"One replicate would hold {numbers:,} numbers, and the limit is {_MOST_NUMBERS_HELD:,}.")
    per_sample = 4096 if problem.law.parameters else 64  # what scoring a sample holds, however short it is
    return max(cost, 32 * len(sizes)), _DRAWS_IN_A_BATCH // max(4 * numbers, per_sample * len(sizes))


def _run(problem: Problem, batch: Batch) -> tuple[int, int, int]:
    """The numbers of errors, of replicates whose verdict may be wrong either way, and of draws."""
    standing = batch.standing(problem)
    chosen, errors, unsettled = np.flatnonzero(standing.could_err), 0, standing.unsettled
    if len(chosen):
        estimate = batch.estimate(problem, chosen)
        errors = int(((estimate.pick < 0) | ~standing.best.members[chosen, estimate.pick]).sum())
        unsettled += 0 if estimate.scores.is_sound is None else int((~estimate.scores.is_sound.all(1)).sum())
    overhead = batch.count * len(batch.sizes) * (0 if problem.score_laws else 32 if problem.is_fixed else _BOOKKEEPING)
    return errors, unsettled, max(standing.draws + len(chosen) * int(batch.sizes.sum()), overhead)


def _clopper_pearson(errors: int, replicates: int) -> Chance:
    with np.errstate(divide="ignore"):
        return Chance(*np.log([errors / replicates, *clopper_pearson(errors, replicates)]).tolist())
