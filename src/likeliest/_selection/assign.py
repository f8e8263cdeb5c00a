"""The rule: pick the sample with the highest mean log density."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from likeliest._data.checks import check_choice
from likeliest._data.rows import Columns, Rows, as_matrix, length, take
from likeliest._data.samples import grouping_columns, labelled, names_of
from likeliest._data.weights import whole_counts
from likeliest._hypothesis.reading import check_is_law, coordinate_names, read_samples
from likeliest._jax.precision import require_float64
from likeliest._jax.seeds import Seed, read_seed
from likeliest._laws.evaluate import row_width
from likeliest._laws.law import Law
from likeliest._mcmc.diagnostics import ConvergenceWarning
from likeliest._selection.estimate import Estimate
from likeliest._selection.result import Assignment
from likeliest.criteria._names import read_criterion
from likeliest.criteria._scores import Scores

_MOST_NUMBERS_COPIED = 2**24


def assign(
    samples: Any,
    hypothesis: Any,
    criterion: Any = "predictive",
    nan_policy: str = "raise",
    seed: Seed = 0,
    *,
    weights: Any = None,
) -> Assignment:
    """Find the sample that best fits a hypothesis, and how sure that answer is.

    Parameters
    ----------
    samples
        Two or more samples: a sequence (labelled 0, 1, ...), a mapping, or a pandas ``groupby``. Each is an
        array or list with observations on the first axis, a Series, a DataFrame, or a mapping of columns.
    hypothesis
        A NumPyro distribution, a NumPyro model whose arguments are the data, or a :class:`Hypothesis`. A model
        with priors stands for its prior.
    criterion
        ``"predictive"`` scores the mean log predictive density. ``"evidence"`` scores the log marginal likelihood
        for each observation, with one value of the parameters for the whole sample. Without parameters these
        are the same rule. ``"posterior"`` scores the probability of being the best candidate.
        The distances of :func:`closest`, and your own :mod:`likeliest.criteria`, are taken too.
    nan_policy
        ``"raise"`` refuses a missing value; ``"omit"`` leaves out what depends on it, and counts the rows of which
        nothing is left.
    seed
        An int or a JAX key, for draws of the parameters and for the typicality.
    weights
        The name of a column of frequencies. The result is that of the tables with their rows repeated.

    Returns
    -------
    Assignment
        The best sample and the scores. Probabilities, the confidence set and typicality are worked out
        when they are first read.

    Notes
    -----
    A sample's score is the mean of log p(x) over its observations. It rewards lying where the density is
    high, so a sample that is too concentrated beats one from the hypothesis itself; the summary's
    typicality shows when that has happened.

    References
    ----------
    E. E. Zhuk and D. D. Dus, "Assignment of arbitrarily distributed random samples to the fixed probability
    distribution and its risk".

    Examples
    --------
    Which machine fills closest to 500 g?

    >>> import likeliest as lk
    >>> import numpyro.distributions as dist
    >>> fills = {"old": [494.1, 507.9, 491.6, 509.2, 495.0], "new": [500.8, 498.7, 501.5, 499.4]}
    >>> lk.assign(fills, dist.Normal(500, 2)).best
    'new'
    """
    require_float64()
    check_choice("nan_policy", nan_policy, ("raise", "omit"))
    check_is_law(hypothesis, "hypothesis")
    criterion, entropy, (labels, given) = read_criterion(criterion), read_seed(seed), labelled(samples, "samples")
    if len(given) < 2:
        found = f"only sample {labels[0]!r} was given" if given else "none was given"
        raise ValueError(f"At least two samples are needed to choose between, but {found}.")
    ignored = grouping_columns(samples)
    rows, law = read_samples(
        given, names_of("Sample", labels), hypothesis, ignored, omit=nan_policy == "omit", weights=weights
    )
    criterion = criterion.under(law, lambda: [own.columns for own in rows])
    scores = criterion.score(rows, entropy)
    if scores.value.max() == -np.inf:
        raise ValueError(
            "Every sample has an observation that is impossible under the hypothesis, so none can be chosen. "
            "Check the data's units, or use a hypothesis with a wider support."
        )
    caveats = law.caveats + _warn_if_rough(scores) if law.parameters else law.caveats
    curves = (
        criterion.curves(rows, coordinate_names(given[0], [*ignored, weights], hypothesis, law), entropy)
        if criterion.is_distance
        else None
    )
    covariates = _covariates(law, rows, scores)
    return Assignment(
        labels,
        Estimate(scores, criterion.ranks_by_chance),
        lambda: criterion.typicality(scores.indexed(0), covariates(), entropy),
        caveats,
        curves,
    )


def _warn_if_rough(scores: Scores) -> tuple[str, ...]:
    errors = scores.monte_carlo_error
    if errors is None or scores.chances is not None or not (errors > np.maximum(scores.error, 0.05)).any():
        return ()
    caveat = (
        f"Averaging over the parameters left a Monte Carlo error of up to {errors.max():.2g} in the scores, "
        "which may itself be understated. Use more posterior draws, Hypothesis.fit, or tighter priors."
    )
    warnings.warn(caveat, ConvergenceWarning, stacklevel=3)
    return (caveat,)


def _covariates(law: Law, samples: Sequence[Rows], scores: Scores) -> Callable[[], list[Columns]]:
    """Those of the complete rows. They are copied now unless they are huge, since the caller may reuse them."""
    is_small = sum(rows.size for rows in samples) * row_width(law.columns) <= _MOST_NUMBERS_COPIED
    kept = []
    for index, rows in enumerate(samples if law.covariates and not law.why_no_draws else []):
        own, weights = {name: rows.columns[name] for name in law.covariates}, rows.weights
        if scores.omitted[0, index] or scores.complete is not None:
            is_complete = np.isfinite(as_matrix(rows.read(slice(None)), rows.size)).all(1)
            own, weights = (
                take({n: np.asarray(c[:], float) for n, c in own.items()}, is_complete),
                None if weights is None else weights[is_complete],
            )
        elif is_small:
            own = {name: np.array(column[:], float) for name, column in own.items()}
        kept.append(Rows(own, length(own), weights=None if weights is None else whole_counts(weights)))
    return lambda: [rows.repeated().columns for rows in kept]
