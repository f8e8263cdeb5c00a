"""The minimax rule, as the solution of a game between the statistician and nature.

The Bayes risk of any prior is a lower bound on the game's value, and the worst risk of any mixture of rules is an
upper bound. A linear programme mixes the Bayes rules seen so far, and its dual proposes the next prior (Kelley's
cutting planes), until the bounds meet.
"""

import warnings

import numpy as np
from scipy.optimize import linprog
from scipy.special import softmax

from likeliest._classification.rule import Mixture, Rule, always
from likeliest._classification.table import Table
from likeliest._inference.diagnostics import ConvergenceWarning

_ROUNDS_FOR_EACH = 80
_STEP = 0.5  # going only part of the way damps the method's zigzag, and keeps every prior above 0
_NOISE_IGNORED = 0.1  # standard errors


def find_minimax(table: Table, loss: np.ndarray) -> tuple[np.ndarray, Mixture]:
    """The least favourable prior, and a mixture of its Bayes rules whose greatest risk is least."""

    def risks_of(rule: Rule) -> np.ndarray:
        return (table.confusions([rule])[0, 0] * loss).sum(1)

    rules, risks = list[Rule](), np.empty((0, len(loss)))
    prior = best = np.full(len(loss), 1 / len(loss))
    lower, upper = -np.inf, np.inf
    for _ in range(_ROUNDS_FOR_EACH * len(loss)):
        rules.append(Rule(prior, loss))
        risks = np.vstack([risks, risks_of(rules[-1])])
        if prior @ risks[-1] > lower:
            best, lower = prior, prior @ risks[-1]
        upper = min(upper, risks[-1].max())
        noise = np.sqrt(upper * (loss.max() - upper) / table.num_draws) if table.num_draws else 0.0
        slack = max(table.tolerance * upper, _NOISE_IGNORED * noise, 1e-300)
        if risks[-1].max() - lower <= slack:
            return prior, always(rules[-1])
        chances, worst = _play((risks - upper) / max(upper - lower, 1e-6 * upper))
        upper = (chances @ risks).max()
        if upper - lower <= slack:
            break
        prior = best + _STEP * (worst - best)
    else:
        warnings.warn(
            f"The minimax search stopped at a worst risk of {upper:.6g}; the least is {lower:.6g} or more.",
            ConvergenceWarning,
            stacklevel=3,
        )
    # Unless the likelihood ratio has an atom on the boundary, a single rule between the mixed ones does as well.
    between = Rule(softmax(chances @ np.log([rule.prior for rule in rules])), loss)
    if risks_of(between).max() <= upper + 10 * slack:
        return between.prior, always(between)
    used = np.flatnonzero(chances)
    return worst, Mixture([rules[index] for index in used], chances[used])


def _play(payoffs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best mixed strategies of a matrix game, in which the rows' player pays."""
    rows, columns = payoffs.shape
    solution = linprog(
        np.append(np.zeros(rows), 1),
        A_ub=np.column_stack([payoffs.clip(-1e8, 1e8).T, -np.ones(columns)]),
        b_ub=np.zeros(columns),
        A_eq=[np.append(np.ones(rows), 0)],
        b_eq=[1],
        bounds=[(0, None)] * rows + [(None, None)],
    )
    if not solution.success:
        raise RuntimeError(f"The linear programme for the minimax rule failed: {solution.message}")
    first, second = np.maximum(solution.x[:-1], 0), np.maximum(-solution.ineqlin.marginals, 0)
    return first / first.sum(), second / second.sum()
