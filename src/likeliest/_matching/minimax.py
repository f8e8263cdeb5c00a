"""The minimax rule, as the solution of a game between the statistician and nature.

The Bayes risk of any prior is a lower bound on the game's value, and the worst risk of any mixture of rules is an
upper bound. A linear programme mixes the Bayes rules seen so far, and its dual proposes the next prior (Kelley's
cutting planes), until the bounds meet.
"""

import itertools
import warnings
from collections.abc import Callable, Iterator

import numpy as np
from scipy.optimize import linprog
from scipy.optimize.elementwise import find_root
from scipy.special import softmax

from likeliest._matching.rates import RateCalculator
from likeliest._matching.rule import BayesRule, RuleLottery
from likeliest._mcmc.diagnostics import ConvergenceWarning

_MOST_POPULATIONS = 50
_ROUNDS_FOR_EACH = 80
_FINEST = 1e-15  # the least relative step in a log prior
_STEP = 0.3  # going only part of the way damps the method's zigzag, and keeps every prior above 0
_NOT_WORTH_A_COIN = 1e-7
_NOISE_IGNORED = 0.1  # standard errors


def find_minimax(rates: RateCalculator, loss: np.ndarray) -> tuple[np.ndarray, RuleLottery]:
    """The least favourable prior, and a mixture of its Bayes rules whose greatest risk is least."""
    if len(loss) > _MOST_POPULATIONS:
        raise ValueError(f"A minimax rule can be found for at most {_MOST_POPULATIONS} populations, not {len(loss)}.")

    def risks_of(prior: np.ndarray) -> np.ndarray:
        return (rates.confusions([BayesRule(prior, loss)])[0, 0] * loss).sum(1)

    priors, risks = np.empty((2, 0, len(loss)))
    prior = best = np.full(len(loss), 1 / len(loss))
    lower, upper, is_smooth = -np.inf, np.inf, rates.method in ("exact", "quadrature")
    for step in range(_ROUNDS_FOR_EACH * len(loss)):
        own = risks_of(prior)
        if not (risks == own).all(1).any():
            priors, risks = np.vstack([priors, prior]), np.vstack([risks, own])
        if prior @ own > lower:
            best, lower = prior, prior @ own
        upper = min(upper, own.max())
        noise = np.sqrt(upper * max(loss.max() - upper, 0) / rates.num_draws) if rates.num_draws else 0.0
        slack = max(rates.tolerance * upper, _NOISE_IGNORED * noise, 1e-300)
        if own.max() - prior @ own <= slack:
            return prior, RuleLottery([BayesRule(prior, loss)])
        chances, worst = _play((risks - upper) / max(upper - lower, 1e-6 * upper, slack))
        upper, between = (chances @ risks).max(), softmax(chances @ np.log(priors))
        if upper - lower <= slack:
            break
        # The prior between those of the mixed rules is a secant step, which is fast where the risks are smooth.
        prior = between if is_smooth and step % 4 == 3 else best + _STEP * (worst - best)
    else:
        warnings.warn(
            f"The minimax search stopped at a worst risk of {upper:.6g}; the least is {lower:.6g} or more.",
            ConvergenceWarning,
            stacklevel=3,
        )
    # The programme's own prior is exact for discrete laws, and where it puts 0 on a population.
    least_favourable = worst if worst @ risks_of(worst) >= lower - slack else best
    # Unless the likelihood ratio has an atom on the boundary, a single rule does as well as the mixture.
    # The plain average, and a floor, keep the rule from neglecting a population whose prior is nearly 0.
    average, used = chances @ priors, chances > 0
    singles = [between, average, np.maximum(average, slack / loss.max()), priors[risks.max(1).argmin()]]
    merged = _merged(risks_of, priors[used], risks[used], chances[used]) if is_smooth else ()
    for single in itertools.chain(singles, merged):
        single = single / single.sum()
        own = risks_of(single)
        if own.max() <= upper + max(10 * slack, is_smooth * _NOT_WORTH_A_COIN * upper):
            is_least_favourable = single @ own >= lower - 10 * slack
            return single if is_least_favourable else least_favourable, RuleLottery([BayesRule(single, loss)])
    return least_favourable, RuleLottery([BayesRule(prior, loss) for prior in priors[used]], chances[used])


def _merged(
    risks_of: Callable[[np.ndarray], np.ndarray], priors: np.ndarray, risks: np.ndarray, chances: np.ndarray
) -> Iterator[np.ndarray]:
    """Priors whose rules have nearly the risks of a mixture, found by merging its rules one at a time.

    Each merger searches the line between two priors. Both ends of the last bracket are given, because under a very
    uneven loss only one of them may be good enough.
    """

    def excess(share: float) -> float:
        return (risks_of(softmax(start + share * direction)) - target) @ step

    ends = np.log(priors[[0, 0]])
    for index in range(1, len(priors)):
        start, direction, own = ends[0], np.log(priors[index]) - ends[0], risks_of(softmax(ends[0]))
        step = risks[index] - own
        target = own + step * chances[index] / chances[: index + 1].sum()
        found = find_root(np.vectorize(excess, [float]), (0, 1), tolerances={"xatol": _FINEST / np.ptp(direction)})
        ends = start + np.outer(sorted(found.bracket, key=lambda share: abs(share - found.x)), direction)
    yield from softmax(ends, axis=1)


def _play(payoffs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best mixed strategies of a matrix game, in which the rows' player pays."""
    rows, columns = payoffs.shape
    # A rule with a vast risk can still be worth a tiny chance, which the solver sees only in that rule's own units.
    units = 1 / np.maximum(payoffs.max(1) / 1e3, 1)
    solution = linprog(
        np.append(np.zeros(rows), 1),
        A_ub=np.column_stack([payoffs.T * units, -np.ones(columns)]),
        b_ub=np.zeros(columns),
        A_eq=[np.append(units, 0)],
        b_eq=[1],
        bounds=[(0, None)] * rows + [(None, None)],
    )
    if not solution.success:
        raise RuntimeError(f"The linear programme for the minimax rule failed: {solution.message}")
    first, second = np.maximum(solution.x[:-1], 0) * units, np.maximum(-solution.ineqlin.marginals, 0)
    return first / first.sum(), second / second.sum()
