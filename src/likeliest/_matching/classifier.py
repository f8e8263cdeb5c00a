"""The Bayes and minimax rules for one observation."""

import dataclasses
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from likeliest._jax.seeds import Seed, read_seed
from likeliest._laws.protocol import CannotSimulate
from likeliest._matching.gaussian import Discriminants
from likeliest._matching.measure import common_kind
from likeliest._matching.minimax import find_minimax
from likeliest._matching.observations import Observations
from likeliest._matching.populations import GivenPopulations, PopulationLaws
from likeliest._matching.rates import rate_calculator
from likeliest._matching.result import ErrorRates, error_rates
from likeliest._matching.rule import BayesRule, RuleLottery
from likeliest._numerics.ties import rounding

_SUM_TOLERANCE = 1e-6  # thirds in float32 must pass


class Classifier:
    """The Bayes rule: give an observation to the population that makes the expected loss least.

    Parameters
    ----------
    populations
        Two or more laws, as a sequence (labelled 0, 1, ...) or a mapping. Each is a NumPyro distribution, a NumPyro
        model or a :class:`Hypothesis`. One with parameters stands for its predictive law.
    prior
        The probability of each population, as a sequence, a mapping or a Series. By default they are equal.
    loss
        ``loss[i][j]`` is the cost of choosing j when i is true, as a matrix, a DataFrame or a mapping of mappings.
        By default every mistake costs 1.

    Notes
    -----
    Ties, allowing for rounding, go to the first listed. A population whose prior is 0 is chosen only for an
    observation that is impossible in all the others.

    References
    ----------
    P.-L. Loh and R. Nickl, "Principles of Statistics", examples sheet 4, exercises 1 and 2.

    Examples
    --------
    One person in ten is ill, and missing an illness is five times as bad as a false alarm.

    >>> import likeliest as lk
    >>> import numpyro.distributions as dist
    >>> marker = {"well": dist.Normal(5, 1), "ill": dist.Normal(8, 1)}
    >>> screen = lk.Classifier(marker, prior=[0.9, 0.1], loss=[[0, 1], [5, 0]])
    >>> screen.predict([6.5, 6.9]).tolist()
    ['well', 'ill']
    >>> screen.errors().round(3).to_dict()
    {'well': 0.045, 'ill': 0.096}
    """

    def __init__(self, populations: Any, prior: Any = None, loss: Any = None) -> None:
        self._given = given = GivenPopulations(populations)
        self._bayes = BayesRule(_read_prior(prior, given), _read_loss(loss, given))
        self._lottery, self._kind = RuleLottery([self._bayes]), "Bayes"
        self._columns = self._linear = None
        try:
            laws = PopulationLaws(given)
        except CannotSimulate:  # a model with covariates is read when there are data
            return
        common_kind(laws)
        self._columns = max(laws.as_read, key=lambda law: len(law.columns)).columns
        # A model may read a global that changes, so only distributions are reduced to numbers once and for all.
        if all(law.distribution is member for law, member in zip(laws.as_read, given.members)):
            self._linear = laws.linear

    @classmethod
    def minimax(
        cls, populations: Any, loss: Any = None, *, num_draws: int | None = None, seed: Seed = 0
    ) -> "Classifier":
        """The rule whose greatest expected loss over the populations is least.

        It is a Bayes rule for the least favourable prior, which is its :attr:`prior`. Where the boundary between
        two choices has a probability above 0, as it can for discrete laws, the rule chooses at random there.

        Parameters
        ----------
        populations, loss
            As for :class:`Classifier`.
        num_draws, seed
            As in :meth:`error_rates`, for populations whose error rates must be simulated.

        Examples
        --------
        No threshold on a count makes these error rates equal, so at a count of 3 the rule tosses a coin.

        >>> import likeliest as lk
        >>> import numpyro.distributions as dist
        >>> rule = lk.Classifier.minimax([dist.Poisson(2.0), dist.Poisson(5.0)])
        >>> rule.errors().round(4).tolist(), rule.is_randomized
        ([0.2116, 0.2116], True)
        """
        found, rng = cls(populations, loss=loss), np.random.default_rng([*read_seed(seed), 1])
        rates = rate_calculator(PopulationLaws(found._given), "auto", num_draws, rng)
        prior, found._lottery = find_minimax(rates, found._bayes.loss)
        found._bayes, found._kind = BayesRule(prior, found._bayes.loss), "Minimax"
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise dataclasses.FrozenInstanceError("A Classifier cannot be changed; make a new one.")
        super().__setattr__(name, value)

    @property
    def labels(self) -> list[Any]:
        """The labels of the populations, in order."""
        return list(self._given.labels)

    @property
    def prior(self) -> pd.Series:
        """The prior probability of each population; for a minimax rule, the least favourable."""
        return pd.Series(self._bayes.prior, self._given.index, name="prior", copy=True)

    @property
    def loss(self) -> pd.DataFrame:
        """The cost of each choice (columns) in each true population (rows)."""
        index = self._given.index
        return pd.DataFrame(self._bayes.loss, index.rename("true"), index.rename("chosen"), copy=True)

    @property
    def is_randomized(self) -> bool:
        """Whether :meth:`predict` chooses at random on a boundary."""
        return len(self._lottery.rules) > 1

    def predict(self, x: Any, seed: Seed = 0) -> Any:
        """The chosen label for one observation, or an array of them for many.

        Parameters
        ----------
        x
            One observation, or an array or list with observations on the first axis, a Series, a DataFrame or a
            mapping of columns.
        seed
            For a rule that randomises, and for draws of parameters. The same seed tosses the same coins, so vary it
            if you classify observations one at a time.
        """
        rng, data = np.random.default_rng(read_seed(seed)), Observations(x, self._given, self._columns)
        labels, (rule, *others) = self._given.label_array, self._lottery.rules
        if self._linear and len(labels) == 2 and not others and rule.log_stakes is not None and rule.prior.all():
            limit = rounding(max(abs(rule.threshold), self._linear.distances[0])) - rule.threshold
            blocks = ((place, (ratios[0] > limit).view(np.int8)) for place, ratios in data.log_ratios(self._linear))
        else:
            densities = data.log_densities(self._linear, rule, rng, "lottery" if others else "choice")
            blocks = ((place, self._lottery.choose(own, rng)) for place, own in densities)
        if data.is_one:
            return self._given.labels[int(next(blocks)[1][0])]
        chosen = np.empty(data.count, labels.dtype)
        for place, choices in blocks:
            labels.take(choices, out=chosen[place], mode="clip")  # the default mode would copy
        return chosen

    def predict_proba(self, x: Any, seed: Seed = 0) -> pd.DataFrame:
        """The posterior probability of each population (columns) for each observation (rows).

        The arguments are those of :meth:`predict`. The loss plays no part. A Series or DataFrame lends its index.
        """
        rng, data = np.random.default_rng(read_seed(seed)), Observations(x, self._given, self._columns)
        chances = np.empty((len(self._bayes.prior), data.count))
        for place, log_densities in data.log_densities(self._linear, self._bayes, rng, "probability"):
            chances[:, place] = self._bayes.posterior(log_densities)
        return pd.DataFrame(chances.T, data.index, self._given.index, copy=False)

    def errors(self, method: str = "auto", num_draws: int | None = None, seed: Seed = 0) -> pd.Series:
        """The probability that an observation from each population is given to another.

        The arguments are those of :meth:`error_rates`, which gives more. The Series's ``attrs`` hold the
        ``"method"`` and, as a dict by label, the ``"standard_error"``.
        """
        found = self.error_rates(method, num_draws, seed)
        found.errors.attrs.update(method=found.method, standard_error=found.standard_errors.to_dict())
        return found.errors

    def error_rates(self, method: str = "auto", num_draws: int | None = None, seed: Seed = 0) -> ErrorRates:
        """The error rates with their own errors, the confusion matrix and the Bayes risk.

        Parameters
        ----------
        method
            ``"auto"`` uses a formula, summation or quadrature where it can. ``"simulate"`` always simulates.
        num_draws
            How many observations to simulate from each population. By default 524,288, and fewer for many
            populations, long vectors or laws with parameters.
        seed
            An int or a JAX key.
        """
        rng, laws = np.random.default_rng(read_seed(seed)), PopulationLaws(self._given)
        rates = rate_calculator(laws, method, num_draws, rng, reused=False)
        return error_rates(laws, rates, self._lottery, self._bayes.prior)

    @property
    def mahalanobis_distance(self) -> float:
        """The distance between the means of two Gaussian populations with one covariance."""
        return float(self._pair().distances[0])

    def discriminant(self, x: Any) -> Any:
        """U = log(f_first / f_second) at ``x``, for two Gaussian populations with one covariance S.

        That is ``(x - (m1 + m2) / 2) @ inv(S) @ (m1 - m2)``. With a prior of q on the first and the default loss,
        the rule chooses the first where U is at least log((1 - q) / q).
        """
        linear, data = self._pair(), Observations(x, self._given, self._columns)
        values = -np.concatenate([ratios[0] for _, ratios in data.log_ratios(linear)])
        return float(values[0]) if data.is_one else values

    def _pair(self) -> Discriminants:
        linear = self._linear or PopulationLaws(self._given).linear
        if linear is None or len(linear.distances) > 1:
            raise ValueError(
                "The discriminant and the Mahalanobis distance need two Gaussian populations with one covariance. "
                "For others, use predict_proba."
            )
        return linear

    def _headline(self) -> str:
        return f"{self._kind} classifier of {len(self.labels)} populations{', randomised' * self.is_randomized}."

    def __repr__(self) -> str:
        return f"{self._headline()}\n\n{self.prior.to_frame().to_string(max_rows=60)}"

    def _repr_html_(self) -> str:
        return f"<p>{escape(self._headline())}</p>{self.prior.to_frame().to_html(max_rows=60)}"


def _read_prior(prior: Any, given: GivenPopulations) -> np.ndarray:
    count = len(given.labels)
    if prior is None:
        return np.full(count, 1 / count)
    values = _read_weights(given.in_order(prior, "prior"), (count,), "prior", "one probability for each")
    if abs(values.sum() - 1) > _SUM_TOLERANCE:
        raise ValueError(f"prior must sum to 1, but it sums to {values.sum():.8g}. Divide it by its sum.")
    return values if abs(values.sum() - 1) < 1e-15 else values / values.sum()


def _read_loss(loss: Any, given: GivenPopulations) -> np.ndarray:
    count = len(given.labels)
    if loss is None:
        return 1 - np.eye(count)
    rows = given.in_order(dict(loss.iterrows()) if isinstance(loss, pd.DataFrame) else loss, "loss")
    if isinstance(rows, list | tuple):
        rows = [given.in_order(row, "A row of loss") for row in rows]
    values = _read_weights(rows, (count, count), "loss", "a row (true) and a column (chosen) for each")
    if not np.ptp(values, axis=1).any():
        raise ValueError("loss is the same whatever is chosen, so no rule is best. Make mistakes cost more.")
    return values


def _read_weights(values: Any, shape: tuple[int, ...], name: str, layout: str) -> np.ndarray:
    wanted = f"{name} must have shape {shape}, {layout} population"
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{wanted}, but its rows have different lengths.") from None
    if array.dtype.kind not in "biufO" or not all(hasattr(value, "__float__") for value in array.flat):
        raise TypeError(f"{name} must hold numbers, not {values!r:.80}.")
    array = array.astype(float)
    if array.shape != shape:
        raise ValueError(f"{wanted}, not {array.shape}.")
    is_bad = ~((array >= 0) & (array < np.inf))
    if is_bad.any():
        raise ValueError(f"{name} must be finite and not negative, but it holds {array[is_bad][0]}.")
    return array
