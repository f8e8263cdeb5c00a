"""Choosing a method for the risk, and sharpening it until it is accurate enough."""

import copy
from typing import Any, NamedTuple

import numpy as np

from likeliest._data.checks import check_count, check_probability
from likeliest._hypothesis.reading import read_candidates
from likeliest._jax.precision import require_float64
from likeliest._jax.seeds import Seed, read_seed
from likeliest._numerics.contest import IMPOSSIBLE, Chance, chance_of_upset
from likeliest._risk.asymptotic import asymptotic_risk
from likeliest._risk.fisher import exact_risk
from likeliest._risk.pool_error import with_pool_error
from likeliest._risk.simulate import Effort, simulated_risk
from likeliest._simulation.problem import Problem, check_indifference
from likeliest.criteria._names import read_criterion

_QUICK_DRAWS = 10**7  # a simulation this short takes less time than a finer quadrature
_DEEPEST_SHARPENED = -300.0


class Found(NamedTuple):
    chance: Chance
    method: str
    num_replicates: int = 0


def _plausible(chance: Chance) -> float:
    """The log risk to plan by: the value, unless the interval reaches 0 and the value therefore means little."""
    return chance.log_high if chance.log_low == -np.inf < chance.log_value else chance.log_value


class RiskFinder:
    """The risk of one problem at any sizes. Whatever it sharpens for one answer serves the next."""

    def __init__(
        self,
        hypothesis: Any,
        candidates: Any,
        criterion: Any,
        indifference: float,
        seed: Seed,
        rtol: float,
        max_draws: float | None,
        progress_bar: bool,
    ) -> None:
        require_float64()
        budget = None if max_draws is None else check_count("max_draws", max_draws)
        self.effort, criterion = (
            Effort(check_probability("rtol", rtol), budget, progress_bar),
            read_criterion(criterion),
        )
        settings = check_indifference(indifference), read_seed(seed), criterion.ranks_by_chance
        self.problem = Problem(read_candidates(hypothesis, candidates), criterion, *settings)

    def find(self, sizes: np.ndarray, method: str = "auto", log_target: float | None = None) -> Found:
        """The interval counts the error of averaging over the hypothesis's parameters, with a finer pool if need be."""
        problem, rtol = self.problem, self.effort.rtol
        found = self._by_method(sizes, method, self.effort._replace(log_target=log_target))
        chance = found.chance if method == "asymptotic" else with_pool_error(problem, sizes, found.chance)
        if chance.is_within(rtol) or not found.chance.is_within(rtol) or problem.criterion.has_fine_pool:
            return found._replace(chance=chance)
        finer = copy.copy(problem.criterion.unbound)
        finer.has_fine_pool = True
        self.problem = Problem(problem.comparison, finer, problem.indifference, problem.entropy, problem.draws_truth)
        return self.find(sizes, method, log_target)

    def _by_method(self, sizes: np.ndarray, method: str, effort: Effort) -> Found:
        problem = self.problem
        laws = problem.tail_sums
        if not laws and method not in ("auto", "simulate"):
            subject = f"the criterion {problem.criterion.name!r}" if problem.is_fixed else "candidates with priors"
            raise ValueError(f"method={method!r} does not apply to {subject}. Use 'auto' or 'simulate'.")
        if laws and method == "exact" and not laws.fisher:
            raise ValueError(
                "method='exact' needs the Fisher model: the criterion 'predictive', a Gaussian hypothesis and Gaussian "
                "candidates, all with one covariance. Use method='auto'."
            )
        chosen = "simulate" if not laws else method if method != "auto" else "exact" if laws.fisher else "saddlepoint"
        if problem.is_fixed and (is_best := problem.is_best(sizes)).all():
            return Found(IMPOSSIBLE._replace(log_high=0.0) if chosen == "asymptotic" else IMPOSSIBLE, chosen)
        if laws and laws.fisher and chosen == "exact":
            return Found(exact_risk(laws.fisher, sizes, is_best), chosen)
        if laws and chosen == "asymptotic":
            return Found(asymptotic_risk(laws, sizes, is_best, problem.comparison.names), chosen)
        if chosen == "saddlepoint":
            budget = effort.max_draws or problem.criterion.most_draws
            log_cost = np.log((2.1 / effort.rtol) ** 2 * sizes.sum())  # of simulating, in draws, times the risk
            chance = self._by_tail_sums(
                sizes, log_cost - np.log(min(_QUICK_DRAWS, budget)) if method == "auto" else 0.0
            )
            if method != "auto" or chance.is_within(effort.rtol) or log_cost - np.log(budget) >= _plausible(chance):
                return Found(chance, chosen)
        chance, replicates = simulated_risk(problem, sizes, effort)
        return Found(chance, "simulate", replicates)

    def _by_tail_sums(self, sizes: np.ndarray, log_easy: float) -> Chance:
        """Sharpen the laws until ``rtol`` is met, unless it is far off and the risk is above ``log_easy``."""
        problem, rtol = self.problem, self.effort.rtol
        while laws := problem.score_laws:
            is_best, is_pooled = problem.is_best(sizes), any(law.draws for law in laws.laws)
            chance = IMPOSSIBLE if is_best.all() else chance_of_upset(laws.laws, sizes, is_best, rtol, laws.fineness)
            is_easier_to_simulate = _plausible(chance) > log_easy and not chance.is_within(0.25) and not is_pooled
            is_exact = not is_pooled and all(law.is_discrete for law in laws.laws)
            if chance.is_within(rtol) or is_easier_to_simulate or is_exact or chance.log_high < _DEEPEST_SHARPENED:
                break
            shortfall = (chance.log_high - max(chance.log_value, chance.log_high - 50)) / np.log1p(rtol)
            if not (sharper := laws.sharpened(shortfall)):
                break
            problem.score_laws = sharper
        return chance
