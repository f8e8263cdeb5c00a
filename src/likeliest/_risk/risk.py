"""Choosing a method for the risk, and reporting what it found."""

from typing import Any

import numpy as np
import pandas as pd

from likeliest._data.checks import check_choice, check_count, check_probability
from likeliest._jax.seeds import Seed
from likeliest._numerics.contest import IMPOSSIBLE, Chance, chance_of_upset
from likeliest._risk.asymptotic import asymptotic_risk
from likeliest._risk.bayes import BayesSimulation
from likeliest._risk.fisher import exact_risk
from likeliest._risk.pool_error import with_pool_error
from likeliest._risk.problem import Problem
from likeliest._risk.result import Risk
from likeliest._risk.simulate import simulated_risk

MAX_DRAWS = 10**9
_QUICK_DRAWS = 10**7  # a simulation this short takes less time than a finer quadrature
_DEEPEST_SHARPENED = -300.0


def risk(
    hypothesis: Any,
    candidates: Any,
    n: Any,
    method: str = "auto",
    rtol: float = 0.05,
    indifference: float = 0.0,
    seed: Seed = 0,
    *,
    max_draws: float = MAX_DRAWS,
    progress_bar: bool = True,
) -> Risk:
    """The probability that :func:`assign` picks the wrong sample.

    Parameters
    ----------
    hypothesis
        A NumPyro distribution or model.
    candidates
        A sequence or mapping of the laws that produce the samples. A model with priors draws its parameters
        once for each sample, which gives the Bayes risk. A pilot sample stands for its empirical distribution.
    n
        One sample size, or one for each candidate (a sequence, or a mapping by label).
    method
        ``"auto"`` takes the cheapest that is valid: ``"exact"`` for Gaussians with one covariance,
        ``"simulate"`` for candidates with priors, and otherwise ``"saddlepoint"``. ``"asymptotic"`` is the
        normal approximation of Zhuk and Dus, which can be wrong by orders of magnitude.
    rtol
        How close to the value, relatively, the whole 95% interval should be.
    indifference
        A candidate whose expected score is within this much of the highest is not a wrong answer.
    seed
        An int or a JAX key.
    max_draws
        The most observations that a simulation of the rule may draw.
    progress_bar
        Whether a simulation shows its progress once it has run for two seconds.

    Returns
    -------
    Risk
        The value with its interval, the method, and the best candidates.

    Notes
    -----
    ``"saddlepoint"`` finds the law of one observation's score by quadrature, tilts it exponentially to the
    saddlepoint, and convolves it by FFT. Unlike the classical saddlepoint formula it has no asymptotic error,
    so it also holds for n = 1, discrete scores and heavy tails.

    Examples
    --------
    How often do 200 waiting times from each of two gamma laws mislead us about which suits Exponential(1)?

    >>> import likeliest as lk
    >>> import numpyro.distributions as dist
    >>> result = lk.risk(dist.Exponential(1), [dist.Gamma(2, 2), dist.Gamma(3, 2)], n=200)
    >>> f"{result.value:.1e}", result.best
    ('1.1e-10', [0])
    """
    check_choice("method", method, ("auto", "exact", "saddlepoint", "simulate", "asymptotic"))
    rtol, max_draws = check_probability("rtol", rtol), check_count("max_draws", max_draws)
    for fine_pool in (False, True):
        problem = Problem(hypothesis, candidates, indifference, seed, fine_pool)
        found, used, replicates = find_risk(problem, problem.read_sizes(n), method, rtol, max_draws, progress_bar)
        chance = found if method == "asymptotic" else with_pool_error(problem, found)
        if chance.is_within(rtol) or not found.is_within(rtol):  # otherwise averaging over the priors is what errs
            break
    method = used

    notes = []
    if problem.has_priors:
        scores, errors = BayesSimulation(problem).prior_average
        is_best = scores >= scores.max() - problem.indifference - 3 * np.hypot(errors, errors[scores.argmax()])
        notes.append(
            f"This is a Bayes risk. The expected scores are prior averages, "
            f"with standard errors up to {errors.max():.2g}."
        )
    else:
        is_best, scores = problem.is_best, problem.expected_scores
        if problem.doubt:
            notes.append(
                f"The expected scores are uncertain; those within {problem.doubt:.2g} of each other count as tied. "
                "The interval assumes that they are."
            )
        if not problem.fisher and (missing := max(law.missing for law in problem.laws)):
            notes.append(
                f"A probability of {missing:.2g} was not found under one candidate, perhaps in a distant narrow mode. "
                "The expected scores leave it out."
            )
    if problem.hypothesis.lacks_constant:
        notes.append("The expected scores lack the hypothesis's constant, which does not affect the risk.")
    if problem.has_pilots:
        notes.append("The result is conditional on the pilot samples: their own sampling error is not in the interval.")
    if np.isinf(scores).any():
        notes.append(
            "An expected score is -inf: that candidate can leave the hypothesis's support, or has too heavy a tail."
        )
    meets_rtol = chance.is_within(rtol)
    if method == "asymptotic":
        notes.append("This normal approximation has no error bound.")
    elif not meets_rtol:
        limit = "max_draws ran out" if method == "simulate" else "the laws of the scores cannot be resolved further"
        limit += ", or the best candidates depend on events too rare to simulate" * problem.has_priors
        notes.append(f"The interval is wider than rtol={rtol:g} asks for, because {limit}.")
    value, low, high = np.exp(chance).tolist()
    best = [label for label, chosen in zip(problem.labels, is_best) if chosen]
    expected = pd.Series(scores, index=pd.Index(problem.labels), name="expected_score")
    return Risk(
        value, chance.log_value, (low, high), method, best, expected, bool(meets_rtol), replicates, tuple(notes)
    )


def find_risk(
    problem: Problem,
    sizes: np.ndarray,
    method: str = "auto",
    rtol: float = 0.05,
    max_draws: float = MAX_DRAWS,
    progress_bar: bool = False,
) -> tuple[Chance, str, int]:
    """The risk, the method that found it, and the number of replicates if that was a simulation."""
    if problem.has_priors:
        if method not in ("auto", "simulate"):
            raise ValueError(f"method={method!r} does not apply to candidates with priors. Use 'auto' or 'simulate'.")
        chance, replicates = BayesSimulation(problem).risk(sizes, rtol, max_draws, progress_bar)
        return chance, "simulate", replicates
    if method == "exact" and not problem.fisher:
        raise ValueError(
            "method='exact' needs the Fisher model: a Gaussian hypothesis and Gaussian candidates, all with one "
            "covariance. Use method='auto'."
        )
    chosen = method if method != "auto" else "exact" if problem.fisher else "saddlepoint"
    if problem.is_best.all():
        return IMPOSSIBLE._replace(log_high=0.0) if chosen == "asymptotic" else IMPOSSIBLE, chosen, 0
    if chosen == "simulate":
        chance, replicates = simulated_risk(problem, sizes, rtol, max_draws, progress_bar)
        return chance, chosen, replicates
    if chosen != "saddlepoint":
        return (exact_risk if chosen == "exact" else asymptotic_risk)(problem, sizes), chosen, 0

    log_cost = np.log((2.1 / rtol) ** 2 * sizes.sum())  # of simulating, in draws, times the risk
    chance = _saddlepoint_risk(
        problem, sizes, rtol, log_cost - np.log(min(_QUICK_DRAWS, max_draws)) if method == "auto" else 0.0
    )
    if method == "auto" and not chance.is_within(rtol) and log_cost - np.log(max_draws) < chance.log_value:
        chance, replicates = simulated_risk(problem, sizes, rtol, max_draws, progress_bar)
        return chance, "simulate", replicates
    return chance, chosen, 0


def _saddlepoint_risk(problem: Problem, sizes: np.ndarray, rtol: float, log_easy: float) -> Chance:
    """Sharpen the laws until ``rtol`` is met, unless it is far off and the risk is above ``log_easy``."""
    while True:
        is_best = problem.is_best
        chance = IMPOSSIBLE if is_best.all() else chance_of_upset(problem.laws, sizes, is_best, rtol, problem.fineness)
        if (
            chance.is_within(rtol)
            or (
                chance.log_value > log_easy
                and not chance.is_within(0.25)
                and not any(law.draws for law in problem.laws)
            )
            or chance.log_high < _DEEPEST_SHARPENED
            or all(law.is_discrete and not law.draws for law in problem.laws)
        ):
            return chance
        if not problem.sharpen(
            shortfall=(chance.log_high - max(chance.log_value, chance.log_high - 50)) / np.log1p(rtol)
        ):
            return chance
