"""How often a classifier is wrong, with the accuracy of that figure."""

from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd

from likeliest._classification.populations import Laws
from likeliest._classification.rule import Mixture
from likeliest._classification.table import Table
from likeliest._hypothesis.pool import TOLERANCE
from likeliest._runtime.intervals import clopper_pearson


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
        ``"exact"``, ``"quadrature"``, ``"summation"`` or ``"simulation"``.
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


def error_rates(laws: Laws, table: Table, mixture: Mixture, prior: np.ndarray) -> ErrorRates:
    """The error rates of a mixture of rules that share one loss."""
    loss, index = mixture.rules[0].loss, laws.populations.index
    versions = np.tensordot(mixture.chances, table.confusions(mixture.rules), 1)
    missing = np.abs(1 - versions[0].sum(1)) * (np.abs(1 - versions[0].sum(1)) > 1e-12)
    confusion = versions[0].clip(0, 1)
    wrong = 1 - np.eye(
        len(loss)
    )  # adding up the wrong choices keeps a tiny rate, where 1 minus the right one would not
    errors, risks = np.minimum((confusion * wrong).sum(1), 1), (confusion * loss).sum(1)
    if table.num_draws:
        spread = counting_error(errors, table.num_draws)
        variances = (confusion * (loss - risks[:, None]) ** 2).sum(1) + np.ptp(loss, axis=1) ** 2 / table.num_draws
        risk_error = np.sqrt(prior**2 @ variances / table.num_draws)
        intervals = np.array([clopper_pearson(rate * table.num_draws, table.num_draws) for rate in errors])
    else:
        doubts = np.abs(versions[0] - versions[1]) + missing[:, None] / (len(loss) - 1)
        doubts += laws.is_pooled * TOLERANCE * confusion * (1 - confusion)
        doubts += (table.method == "quadrature") * table.tolerance * confusion
        spread, risk_error = (doubts * wrong).sum(1), prior @ (doubts * loss).sum(1)
        intervals = (errors[:, None] + np.outer(spread, [-2, 2])).clip(0, 1)
    notes = [note for member in laws.populations.members for note in getattr(member, "caveats", ())]
    if laws.is_pooled:
        notes.append("A population with parameters stands for its predictive law, as estimated from draws of them.")
    return ErrorRates(
        pd.Series(errors, index, name="error"),
        pd.Series(spread, index, name="standard_error"),
        pd.DataFrame(intervals, index, ["low", "high"]),
        pd.DataFrame(confusion, index.rename("true"), index.rename("chosen")),
        pd.Series(risks, index, name="risk"),
        float(prior @ risks),
        float(risk_error),
        table.method,
        table.num_draws,
        tuple(dict.fromkeys(notes)),
    )
