"""The rule: pick the sample with the highest mean log density."""

import dataclasses
from typing import Any

import numpy as np

from likeliest._data.checks import check_choice
from likeliest._hypothesis.belief import Uncertain
from likeliest._hypothesis.read import Samples, read_samples
from likeliest._jax.precision import require_float64
from likeliest._jax.seeds import Seed, read_seed
from likeliest._laws.protocol import Law, Rows
from likeliest._selection.priors import assign_with_priors
from likeliest._selection.result import Assignment
from likeliest._selection.scoring import Scored, mean_scores, score_samples
from likeliest._selection.typicality import TypicalityJob

_MOST_COVARIATES_COPIED = 2**23


def assign(
    samples: Any, hypothesis: Any, criterion: str = "predictive", nan_policy: str = "raise", seed: Seed = 0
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
    nan_policy
        ``"raise"`` refuses a missing value; ``"omit"`` leaves its row out and counts it in the summary.
    seed
        An int or a JAX key, for draws of the parameters and for the typicality.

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
    check_choice("criterion", criterion, ("predictive", "posterior", "evidence"))
    check_choice("nan_policy", nan_policy, ("raise", "omit"))
    entropy = read_seed(seed)
    data, law = read_samples(samples, hypothesis)
    if isinstance(law, Uncertain):
        return assign_with_priors(law, data, criterion, nan_policy == "omit", entropy)
    scored = score_samples(law, data, omit_missing=nan_policy == "omit")
    scores = mean_scores(scored, data)
    typicality = TypicalityJob(law, scores, scored.moments.count, _covariates(law, data, scored), entropy)
    result = Assignment(data.names.labels, scores, scored, typicality)
    return dataclasses.replace(result, _chances=result.probabilities.to_numpy()) if criterion == "posterior" else result


def _covariates(law: Law, data: Samples, scored: Scored) -> list[Rows]:
    """The covariates of the rows that were scored, copied unless they are huge, since the caller may reuse them."""
    if not law.covariates:
        return []
    copy = sum(np.prod(c.shape) for name in law.covariates for c in data.columns[name]) <= _MOST_COVARIATES_COPIED
    kept = []
    for index, omitted in enumerate(scored.omitted):
        rows = data.complete_rows(index) if omitted else {name: data.columns[name][index] for name in law.covariates}
        kept.append({name: np.array(rows[name][:]) if copy else rows[name] for name in law.covariates})
    return kept
