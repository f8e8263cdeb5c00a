"""The rule: pick the sample with the highest mean log density."""

from typing import Any

import numpy as np

from likeliest._assignment.result import Assignment
from likeliest._assignment.scoring import Scored, score_samples
from likeliest._assignment.typicality import TypicalityJob
from likeliest._hypothesis.read import Samples, read_samples
from likeliest._laws.protocol import Law, Rows
from likeliest._runtime.checks import check_choice
from likeliest._runtime.precision import require_float64
from likeliest._runtime.seeds import Seed, read_seed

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
        A NumPyro distribution, or a NumPyro model whose arguments are the data.
    criterion
        ``"predictive"`` or ``"evidence"``, which are the same rule for a hypothesis without parameters.
    nan_policy
        ``"raise"`` refuses a missing value; ``"omit"`` leaves its row out and counts it in the summary.
    seed
        An int or a JAX key, for the simulation behind the typicality.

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
    check_choice("criterion", criterion, ("predictive", "evidence"))
    check_choice("nan_policy", nan_policy, ("raise", "omit"))
    entropy = read_seed(seed)
    data, law = read_samples(samples, hypothesis)
    scored = score_samples(law, data, omit_missing=nan_policy == "omit")
    scores = _scores(scored, data)
    typicality = TypicalityJob(law, scores, scored.moments.count, _covariates(law, data, scored), entropy)
    return Assignment(data.names.labels, scores, scored, typicality)


def _scores(scored: Scored, data: Samples) -> np.ndarray:
    sizes = scored.moments.count + scored.impossible
    if not sizes.all():
        raise ValueError(f"{data.names[sizes.argmin()]} has only missing values. Leave it out.")
    if scored.impossible.all():
        raise ValueError(
            "Every sample has an observation that is impossible under the hypothesis, so none can be chosen. "
            "Check the data's units, or use a hypothesis with a wider support."
        )
    return np.where(scored.impossible, -np.inf, scored.moments.mean)


def _covariates(law: Law, data: Samples, scored: Scored) -> list[Rows]:
    """The covariates of the rows that were scored, copied unless they are huge, since the caller may reuse them."""
    if not law.covariates:
        return []
    copy = sum(np.prod(c.shape) for name in law.covariates for c in data.columns[name]) <= _MOST_COVARIATES_COPIED
    kept = []
    for index, omitted in enumerate(scored.omitted):
        rows = {name: np.array(data.columns[name][index], copy=copy or None) for name in law.covariates}
        if omitted:
            columns = (np.asarray(column[index]) for column in data.columns.values())
            whole = ~np.logical_or.reduce([np.isnan(c).reshape(len(c), -1).any(1) for c in columns])
            rows = {name: column[whole] for name, column in rows.items()}
        kept.append(rows)
    return kept
