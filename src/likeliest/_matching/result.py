"""How often a classifier is wrong, with the accuracy of that figure."""

from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd

from likeliest._hypothesis.pool import TOLERANCE
from likeliest._matching.populations import PopulationLaws
from likeliest._matching.rates import RateCalculator
from likeliest._matching.rule import BayesRule, RuleLottery
from likeliest._numerics.intervals import clopper_pearson


@dataclass(frozen=True, eq=False, repr=False)
class ErrorRates:
    """The error rates of a classifier. Series and tables are labelled by population.

    Attributes
    ----------
    errors
        The probability that an observation from each population is given to another.
    standard_errors
        Their Monte Carlo standard errors, or an estimate of the error of quadrature; 0 where they are exact.
    intervals
        The columns ``low`` and ``high`` of a 95% interval for each, by Clopper and Pearson's method if simulated.
    confusion
        The probability of each choice (columns) in each true population (rows).
    risks
        The expected loss in each population.
    bayes_risk, bayes_risk_standard_error
        Their average under the classifier's prior, and its error.
    method
        ``"exact"``, ``"quadrature"``, ``"summation"`` or ``"simulate"``.
    num_draws
        How many observations were simulated from each population.
    notes
        What else a reader of the numbers should know.
    """

    errors: pd.Series
    standard_errors: pd.Series
    intervals: pd.DataFrame
    confusion: pd.DataFrame
    risks: pd.Series
    bayes_risk: float
    bayes_risk_standard_error: float
    method: str
    num_draws: int
    notes: tuple[str, ...]

    def summary(self) -> pd.DataFrame:
        """The error rate, its standard error and interval, and the risk in each population."""
        return pd.concat([self.errors, self.standard_errors, self.intervals, self.risks], axis=1)

    def _lines(self) -> list[str]:
        error = f" (standard error {self.bayes_risk_standard_error:.2g})" * (self.method != "exact")
        draws = f" with {self.num_draws:,} draws from each population" * bool(self.num_draws)
        return [f"Bayes risk {self.bayes_risk:.4g}{error}, by method {self.method!r}{draws}.", *self.notes]

    def __repr__(self) -> str:
        return "\n".join([*self._lines(), "", self.summary().to_string(max_rows=60)])

    def _repr_html_(self) -> str:
        return "".join(f"<p>{escape(line)}</p>" for line in self._lines()) + self.summary().to_html(max_rows=60)


def counting_error(rates: np.ndarray, num_draws: int) -> np.ndarray:
    """The standard error of a share of the draws, which is not 0 just because none was seen."""
    smoothed = (rates * num_draws + 1) / (num_draws + 2)
    return np.sqrt(smoothed * (1 - smoothed) / num_draws)


def error_rates(laws: PopulationLaws, rates: RateCalculator, lottery: RuleLottery, prior: np.ndarray) -> ErrorRates:
    """The error rates of a lottery among rules that share one loss."""
    rule, index, count = lottery.rules[0], laws.given.index, len(lottery.rules)
    # The rule as it would be if one predictive density were off by its Monte Carlo error.
    loss, is_estimated = rule.loss, [bool(law.parameters) and count == 1 for law in laws.as_read]
    perturbed = [BayesRule(rule.prior * (1 + TOLERANCE * one), loss) for one in np.eye(len(loss))[is_estimated]]
    found = rates.confusions([*lottery.rules, *perturbed])
    best, crude = np.tensordot(lottery.chances, found[:count], 1)
    confusion = best.clip(0, 1)
    wrong = 1 - np.eye(len(loss))  # adding up wrong choices keeps a tiny rate, where 1 minus the right one would not
    errors, risks = np.minimum((confusion * wrong).sum(1), 1), (confusion * loss).sum(1)

    # Every error but that of counting, for each entry of the confusion matrix.
    missing = np.abs(1 - best.sum(1, keepdims=True))
    doubts = np.abs(best - crude) + missing * (missing > 1e-12) / (len(loss) - 1)
    doubts += (rates.method == "quadrature") * rates.tolerance * confusion
    if laws.is_pooled:
        doubts += np.hypot(np.linalg.norm(found[count:, 0] - best, axis=0), TOLERANCE * np.minimum(best, 1 - best))
    spread, risk_error = (doubts * wrong).sum(1), prior @ (doubts * loss).sum(1)
    intervals = errors[:, None] + np.outer(spread, [-2, 2])
    if draws := rates.num_draws:
        counted = np.array([clopper_pearson(rate * draws, draws) for rate in errors]) - errors[:, None]
        intervals = errors[:, None] + np.hypot(counted, 2 * spread[:, None]) * [-1, 1]
        variances = (confusion * (loss - risks[:, None]) ** 2).sum(1) + np.ptp(loss, axis=1) ** 2 / draws
        spread = np.hypot(spread, counting_error(errors, draws))
        risk_error = np.hypot(risk_error, np.sqrt(prior**2 @ variances / draws))

    notes = [note for member in laws.given.members for note in getattr(member, "caveats", ())]
    if laws.is_pooled:
        notes.append("A population with parameters stands for its predictive law, as estimated from draws of them.")
    return ErrorRates(
        pd.Series(errors, index, name="error"),
        pd.Series(spread, index, name="standard_error"),
        pd.DataFrame(intervals.clip(0, 1), index, ["low", "high"]),
        pd.DataFrame(confusion, index.rename("true"), index.rename("chosen")),
        pd.Series(risks, index, name="risk"),
        float(prior @ risks),
        float(risk_error),
        rates.method,
        rates.num_draws,
        tuple(dict.fromkeys(notes)),
    )
