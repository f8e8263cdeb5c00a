"""The admissible rules for two populations, and where another rule stands against them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import expit

from likeliest._data.checks import check_count
from likeliest._hypothesis.reading import as_sample
from likeliest._jax.seeds import Seed, read_seed
from likeliest._matching.classifier import Classifier
from likeliest._matching.minimax import find_minimax
from likeliest._matching.populations import GivenPopulations, PopulationLaws
from likeliest._matching.rates import RateCalculator, WeightedPoints, rate_calculator, usual_draws
from likeliest._matching.result import counting_error
from likeliest._matching.rule import BayesRule
from likeliest._numerics.ties import rounding

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ZERO_ONE = 1 - np.eye(2)
_PRIORS, _SIMULATED_ROWS = np.arange(101) / 100, 500
_LARGEST_GAP, _MOST_ROUNDS = 1e-5, 12
_NEGLIGIBLE = 1e-15


def error_frontier(first: Any, second: Any, *, num_draws: int | None = None, seed: Seed = 0) -> pd.DataFrame:
    """The pairs of error rates that no rule can improve on in both populations at once.

    Parameters
    ----------
    first, second
        The laws of the two populations.
    num_draws, seed
        As in :meth:`Classifier.error_rates`, where the rates must be simulated.

    Returns
    -------
    DataFrame
        One Bayes rule in each row, by rising ``prior``, which is that of the first population. ``error_first`` and
        ``error_second`` are its error rates. Simulated rates also have ``standard_error_first`` and
        ``standard_error_second``, and ``attrs["method"]`` says how the rates were found.

    Notes
    -----
    Choosing at random between two neighbouring rows gives the straight line between them. For discrete laws the
    rows are the corners, and those lines complete the frontier exactly. For continuous laws they stay within
    about 1e-5 of it.

    Examples
    --------
    >>> import likeliest as lk
    >>> import numpyro.distributions as dist
    >>> lk.error_frontier(dist.Bernoulli(0.2), dist.Bernoulli(0.7)).round(3)
       prior  error_first  error_second
    0  0.000          1.0           0.0
    1  0.534          0.2           0.3
    2  1.000          0.0           1.0
    """
    laws = PopulationLaws(GivenPopulations({"first": first, "second": second}))
    return _frontier(rate_calculator(laws, "auto", num_draws, np.random.default_rng(read_seed(seed))))


def plot_frontier(
    first: Any,
    second: Any,
    rule: Any = None,
    *,
    num_draws: int | None = None,
    seed: Seed = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the admissible rules and, if you give a rule of your own, a Bayes rule that dominates it.

    Parameters
    ----------
    first, second, num_draws, seed
        As in :func:`error_frontier`.
    rule
        Your rule's pair of error rates, a :class:`Classifier` of two populations, or a function from an array
        (or a table) of observations to 0 for the first population and 1 for the second. The last two are tried on
        simulated observations from ``first`` and ``second``. A mapping names several rules.
    ax
        The Matplotlib axes to draw on, which are returned. By default those of a new figure.

    Notes
    -----
    Every rule on the frontier inside the shaded rectangle dominates yours. The one that is marked cuts both error
    rates by the same factor.

    Examples
    --------
    >>> import likeliest as lk
    >>> import numpyro.distributions as dist
    >>> ax = lk.plot_frontier(dist.Normal(0, 1), dist.Normal(2, 1), rule=(0.3, 0.3))
    >>> ax.get_legend().get_texts()[-1].get_text()
    'Bayes rule for prior 0.5: 0.159, 0.159'
    """
    from likeliest._plots.frontier import Placed, plot_error_frontier

    laws = PopulationLaws(GivenPopulations({"first": first, "second": second}))
    rng = np.random.default_rng(read_seed(seed))
    rates, placed = rate_calculator(laws, "auto", num_draws, rng), []
    for name, own in (rule if isinstance(rule, Mapping) else {} if rule is None else {"your rule": rule}).items():
        if isinstance(own, Classifier) or callable(own):
            size = min(usual_draws(laws), 2**16) if num_draws is None else check_count("num_draws", num_draws)
            errors = _try_rule(own, laws, size, rng)
            margins = 1.96 * counting_error(errors, size)
        else:
            errors, margins = _read_pair(own), np.zeros(2)
        placed.append(Placed(name, errors, margins, *_on_the_same_ray(rates, errors)))
    return plot_error_frontier(_frontier(rates)[["error_first", "error_second"]].to_numpy(), placed, ax)


def _frontier(rates: RateCalculator) -> pd.DataFrame:
    priors, errors, is_same = _corners(rates) if isinstance(rates, WeightedPoints) else _curve(rates)
    # A run of rules that can hardly be told apart is shown by its middle one, or by the one at an end.
    starts = np.flatnonzero(np.append(True, ~is_same))
    kept = (starts + np.append(starts[1:], len(priors)) - 1) // 2
    kept[0], kept[-1] = 0, len(priors) - 1
    frame = pd.DataFrame(np.c_[priors, errors][kept], columns=["prior", "error_first", "error_second"])
    if rates.num_draws:
        frame[["standard_error_first", "standard_error_second"]] = counting_error(errors[kept], rates.num_draws)
    frame.attrs["method"] = rates.method
    return frame


def _corners(points: WeightedPoints) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A rule for each gap between the points' likelihood ratios: its prior, its errors, and if it is like the next."""
    first, second = np.hstack([log_densities for _, log_densities, _ in points.parts])
    masses = np.hstack([np.outer(np.eye(2)[index], weights[0]) for index, _, weights in points.parts])
    order = np.argsort(second - first)
    ratios = (first - second)[order].clip(-1e300, 1e300)
    starts = np.flatnonzero(-np.diff(ratios, prepend=np.inf) > 2 * rounding(np.maximum(first, second)[order]))
    ratios, masses = ratios[starts], np.add.reduceat(masses[:, order], starts, axis=1) / (points.num_draws or 1)
    errors = np.c_[np.append(masses[0, ::-1].cumsum()[::-1], 0), np.append(0, masses[1].cumsum())].clip(0, 1)
    priors = np.r_[0, expit(-(ratios[1:] + ratios[:-1]) / 2), 1]
    # A value that only one population can take is given to it by every admissible rule.
    kept = slice(int(ratios[0] == 1e300), len(priors) - int(ratios[-1] == -1e300))
    step = 2 / _SIMULATED_ROWS if points.num_draws else _NEGLIGIBLE
    progress = np.round((errors[:, 1] - errors[:, 0]) / step) + bool(points.num_draws) * np.round(100 * priors)
    return priors[kept], errors[kept], np.diff(progress[kept]) <= 0


def _bayes_errors(rates: RateCalculator, priors: np.ndarray) -> np.ndarray:
    confusions = rates.confusions([BayesRule(np.array([prior, 1 - prior]), _ZERO_ONE) for prior in priors])
    return confusions[:, 0, [0, 1], [1, 0]].clip(0, 1)


def _curve(rates: RateCalculator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Bayes rules at even priors, then at the prior that is indifferent between two neighbours, while that helps."""
    priors, errors = _PRIORS, _bayes_errors(rates, _PRIORS)
    for _ in range(_MOST_ROUNDS):
        gains, costs = -np.diff(errors[:, 0]), np.diff(errors[:, 1])
        # The frontier lies in the triangle between a chord and the tangents at its ends.
        is_open = (gains + costs) * np.diff(priors) / 4 > max(_LARGEST_GAP, 100 * rates.tolerance)
        new = costs[is_open] / (gains + costs)[is_open]
        new = new[(new > priors[:-1][is_open] + 1e-12) & (new < priors[1:][is_open] - 1e-12)]
        if not len(new):
            break
        priors, order = np.unique(np.append(priors, new), return_index=True)
        errors = np.vstack([errors, _bayes_errors(rates, new)])[order]
    return priors, errors, np.isclose(errors[1:], errors[:-1], rtol=1e-11, atol=0).all(1)


def _on_the_same_ray(rates: RateCalculator, errors: np.ndarray) -> tuple[float, np.ndarray]:
    """The prior and error rates of the admissible rule whose greater ratio to these rates is least."""
    costs = 1 / np.maximum(errors, 1e-9)
    prior, lottery = find_minimax(rates, _ZERO_ONE * costs[:, None])
    confusion = np.tensordot(lottery.chances, rates.confusions(lottery.rules), 1)[0]
    return float(prior[0] * costs[0] / (prior @ costs)), confusion[[0, 1], [1, 0]]


def _read_pair(rule: Any) -> np.ndarray:
    try:
        errors = np.asarray(rule, float)
    except (TypeError, ValueError):
        raise TypeError(f"rule must be a pair of error rates, a Classifier or a function, not {rule!r:.60}.") from None
    if errors.shape != (2,) or not ((errors >= 0) & (errors <= 1)).all():
        raise ValueError(f"rule must be two error rates between 0 and 1, not {rule!r:.60}.")
    return errors


def _try_rule(rule: Any, laws: PopulationLaws, size: int, rng: np.random.Generator) -> np.ndarray:
    if isinstance(rule, Classifier) and len(rule.labels) != 2:
        raise ValueError(f"rule must choose between two populations, not {len(rule.labels)}.")
    errors = []
    for index, law in enumerate(laws.aligned):
        x = as_sample(law.draw(1, size, rng).columns)
        if isinstance(rule, Classifier):
            choices = rule.prior.index.get_indexer(rule.predict(x, int(rng.integers(2**63))))
        else:
            choices = np.asarray(rule(x))
        if choices.size != size or not np.isin(choices, (0, 1)).all():
            raise ValueError("rule must return, for each observation, 0 for the first population or 1 for the second.")
        errors.append(np.mean(choices != index))
    return np.array(errors)
