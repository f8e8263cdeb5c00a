"""Bayes rules, and random choices among them. Log densities have shape (populations, observations)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from likeliest._numerics.ties import rounding


@dataclass(frozen=True, eq=False)
class BayesRule:
    """Choose the population with the least expected loss, and the first listed of those that tie."""

    prior: np.ndarray
    loss: np.ndarray

    @cached_property
    def regret(self) -> np.ndarray:
        """The loss beyond that of the best choice, which is all that the choice depends on."""
        return self.loss - self.loss.min(1, keepdims=True)

    @cached_property
    def log_stakes(self) -> np.ndarray | None:
        """If a mistake's cost depends only on the true population, the rule picks the highest density times these."""
        stakes = self.regret.max(1)
        is_plain = stakes.all() and (self.regret == stakes[:, None] * (1 - np.eye(len(stakes)))).all()
        return _log(self.prior) + np.log(stakes / stakes.max()) if is_plain else None

    @cached_property
    def threshold(self) -> float:
        """For two populations, the only value of log(f_first / f_second) at which the choice can change, or 0."""
        with np.errstate(invalid="ignore"):
            first, second = _log(self.prior) + _log(self.regret.max(1))
            return float(second - first) if np.isfinite(second - first) else 0.0

    def posterior(self, log_densities: np.ndarray) -> np.ndarray:
        """The probability of each population, given each observation."""
        joint, top = self._joint(log_densities, _log(self.prior))
        shares = np.exp(np.subtract(joint, top, out=joint), out=joint)
        return np.divide(shares, shares.sum(0), out=shares)

    def choose(self, log_densities: np.ndarray) -> np.ndarray:
        """The index of the population that is chosen for each observation."""
        if self.log_stakes is not None:
            joint, top = self._joint(log_densities, self.log_stakes)
            return _first_not(joint[:-1] < top - rounding(top))
        costs = self.regret.T @ self.posterior(log_densities)
        return _first_not(costs[:-1] > costs.min(0) * (1 + np.minimum(rounding(log_densities.max(0)), 1e-3)))

    def lead(self, log_densities: np.ndarray) -> np.ndarray:
        """The log of the factor by which the best choice costs less than the next; NaN if that is unknown."""
        if self.log_stakes is not None:
            merits = log_densities + self.log_stakes[:, None]
        else:
            merits = -_log(self.regret.T @ self.posterior(log_densities))
        best_so_far = np.maximum.accumulate(merits)  # a sort down a short axis is many times slower
        return best_so_far[-1] - np.minimum(best_so_far[:-1], merits[1:]).max(0)

    def _joint(self, log_densities: np.ndarray, log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        joint = log_densities + log_weights[:, None]
        top = joint.max(0)
        if top.min(initial=0) == -np.inf:  # a prior of 0 is the limit of small ones, so it yields to proof
            excluded = top == -np.inf
            joint[:, excluded] = np.maximum(log_densities[:, excluded], -1e300)
            top = joint.max(0)
        return joint, top


def _log(values: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(values)


def _first_not(beaten: np.ndarray) -> np.ndarray:
    """The number of leading true values in each column; ``argmin`` down a short axis is many times slower."""
    so_far = beaten[0]
    count = so_far.astype(np.min_scalar_type(len(beaten)))
    for row in beaten[1:]:
        so_far = so_far & row
        count += so_far
    return count


class RuleLottery(NamedTuple):
    """One of several rules, drawn afresh for each observation."""

    rules: Sequence[BayesRule]
    chances: np.ndarray = np.ones(1)

    def choose(self, log_densities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        choices = [rule.choose(log_densities) for rule in self.rules]
        if len(choices) == 1:
            return choices[0]
        drawn = rng.choice(len(choices), size=len(choices[0]), p=self.chances)
        return np.take_along_axis(np.array(choices), drawn[None], axis=0)[0]
