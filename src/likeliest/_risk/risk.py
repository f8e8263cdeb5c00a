"""How often the rule is wrong, with what a reader of that number should know."""

from typing import Any

import numpy as np
import pandas as pd

from likeliest._data.checks import check_choice
from likeliest._jax.seeds import Seed
from likeliest._risk.methods import RiskFinder
from likeliest._risk.result import Risk
from likeliest._simulation.best import best_set
from likeliest._simulation.problem import Problem, read_sizes

_PRIOR_DRAWS, _PRIOR_DRAWS_IF_SLOW = 2**14, 2**7


def risk(
    hypothesis: Any,
    candidates: Any,
    n: Any,
    method: str = "auto",
    rtol: float = 0.05,
    indifference: float = 0.0,
    seed: Seed = 0,
    criterion: Any = "predictive",
    *,
    max_draws: float | None = None,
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
    criterion
        Any criterion of :func:`assign` or :func:`closest`, or one of :mod:`likeliest.criteria`. The risk of one that
        is not a mean over rows is simulated.
    max_draws
        The most observations that a simulation of the rule may draw. By default 10**9 for a mean over rows, and from
        10**7 to 10**8 for the slower criteria.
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
    finder = RiskFinder(hypothesis, candidates, criterion, indifference, seed, rtol, max_draws, progress_bar)
    sizes = read_sizes(n, finder.problem.labels)
    chance, method, replicates = finder.find(sizes, method)
    problem, meets_rtol = finder.problem, bool(chance.is_within(finder.effort.rtol))
    values, is_best, notes = _of_fixed(problem, sizes) if problem.is_fixed else _prior_average(problem, sizes)
    notes += problem.law.caveats
    if problem.law.lacks_constant and not problem.criterion.is_distance:
        notes.append("The expected scores lack the hypothesis's constant, which does not affect the risk.")
    if any(candidate.pilot for candidate in problem.candidates):
        notes.append("The result is conditional on the pilot samples: their own sampling error is not in the interval.")
    if np.isinf(values).any():
        notes.append(
            "An expected score is -inf: that candidate can leave the hypothesis's support, or has too heavy a tail."
        )
    if method == "asymptotic":
        notes.append("This normal approximation has no error bound.")
    elif not meets_rtol:
        limit = "max_draws ran out" if method == "simulate" else "the laws of the scores cannot be resolved further"
        limit += ", or the best candidates depend on events too rare to simulate" * (not problem.is_fixed)
        notes.append(f"The interval is wider than rtol={rtol:g} asks for, because {limit}.")
    value, low, high = np.exp(chance).tolist()
    best = [label for label, chosen in zip(problem.labels, is_best) if chosen]
    expected = pd.Series(values, index=pd.Index(problem.labels), name="expected_score", copy=True)
    return Risk(value, chance.log_value, (low, high), method, best, expected, meets_rtol, replicates, tuple(notes))


def _of_fixed(problem: Problem, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The population values, the best set, and notes on them."""
    standing, laws, notes = problem.standing({}, [{}] * len(sizes), 1, sizes, 0), problem.score_laws, []
    if doubt := standing.best.doubt.max():
        notes.append(
            f"The expected scores are uncertain; those within {doubt:.2g} of each other count as tied. "
            "The interval assumes that they are."
        )
    if not laws and (error := standing.errors.max()) > 1e-6:
        notes.append(f"The expected scores are simulated, with standard errors up to {error:.2g}.")
    if laws and not laws.fisher and (missing := max(law.missing for law in laws.laws)):
        notes.append(
            f"A probability of {missing:.2g} was not found under one candidate, perhaps in a distant narrow mode. "
            "The expected scores leave it out."
        )
    return standing.values[0], standing.best.members[0], notes


def _prior_average(problem: Problem, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The same, averaged over the parameters. Like candidates get the same draws, and so agree exactly."""
    count = _PRIOR_DRAWS if problem.criterion.row_law else _PRIOR_DRAWS_IF_SLOW
    theirs = [law.draw_parameters(count, np.random.default_rng(problem.entropy)) for law in problem.candidates]
    standing = problem.populations.standing({}, theirs, count, sizes, 0, is_rough=True)
    with np.errstate(invalid="ignore"):
        values = standing.values.mean(0)
        errors = np.nan_to_num(standing.values.std(0)) / np.sqrt(count)
    errors = np.where([bool(own) for own in theirs], errors, standing.errors[0])
    is_best = best_set(values[None], np.hypot(errors, errors[values.argmax()])[None], problem.indifference).members[0]
    note = (
        f"This is a Bayes risk. The expected scores are prior averages, with standard errors up to {errors.max():.2g}."
    )
    return values, is_best, [note]
