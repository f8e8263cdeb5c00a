"""The other rule: pick the sample that is distributed most like the hypothesis."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from likeliest._closeness.curves import find_curves
from likeliest._closeness.distances import Criterion, Distances
from likeliest._closeness.energy import Energy
from likeliest._closeness.kl import KullbackLeibler
from likeliest._closeness.ks import KolmogorovSmirnov
from likeliest._closeness.space import Space
from likeliest._closeness.stein import Stein
from likeliest._closeness.typicality import typicality_of_distances
from likeliest._data.checks import check_choice
from likeliest._hypothesis.read import read_samples
from likeliest._jax.precision import require_float64
from likeliest._jax.seeds import Seed, read_seed
from likeliest._laws.evaluate import as_points
from likeliest._laws.protocol import Rows
from likeliest._numerics.atoms import jackknife_error
from likeliest._selection.result import Assignment
from likeliest._selection.scoring import Scored, mean_scores, score_samples

CRITERIA: dict[str, Callable[[Space], Criterion]] = {
    "energy": Energy,
    "stein": Stein,
    "kl": KullbackLeibler,
    "ks": KolmogorovSmirnov,
}


def closest(
    samples: Any, hypothesis: Any, criterion: str = "energy", nan_policy: str = "raise", seed: Seed = 0
) -> Assignment:
    """Find the sample that is distributed most like a hypothesis, and how sure that answer is.

    Parameters
    ----------
    samples, nan_policy
        As in :func:`assign`.
    hypothesis
        A NumPyro distribution, a NumPyro model without covariates, or a :class:`Hypothesis`. One with priors stands
        for its predictive law.
    criterion
        ``"energy"`` is the energy distance, and needs only draws from the hypothesis. ``"stein"`` is the squared
        kernel Stein discrepancy, and needs only the gradient of its log density. ``"kl"`` is the Kullback-Leibler
        divergence from it. ``"ks"`` is the Kolmogorov-Smirnov distance, for scalar data.
    seed
        An int or a JAX key, for the hypothesis's draws and the choice of subsamples.

    Returns
    -------
    Assignment
        Its scores are the distances with their signs changed, and ``plot_ecdf`` shows where they come from.

    Notes
    -----
    The estimates are corrected for the bias that comes with a sample's size, so a distance near 0 may come out below
    it. For ``"ks"`` each sample's distance is averaged over subsamples of the smallest size. The errors assume
    independent observations: thin a Markov chain first.

    References
    ----------
    G. J. Székely and M. L. Rizzo (2013), "Energy statistics: a class of statistics based on distances".
    J. Gorham and L. Mackey (2017), "Measuring sample quality with kernels".

    Examples
    --------
    A generator that has collapsed onto the mode wins under :func:`assign`, but not here.

    >>> import likeliest as lk
    >>> import numpy as np, numpyro.distributions as dist
    >>> rng = np.random.default_rng(0)
    >>> outputs = {"collapsed": rng.normal(0, 0.2, 300), "faithful": rng.normal(0, 1, 200)}
    >>> lk.assign(outputs, dist.Normal(0, 1)).best, lk.closest(outputs, dist.Normal(0, 1)).best
    ('collapsed', 'faithful')
    """
    require_float64()
    check_choice("criterion", criterion, CRITERIA)
    check_choice("nan_policy", nan_policy, ("raise", "omit"))
    entropy, omit = read_seed(seed), nan_policy == "omit"
    data, law = read_samples(samples, hypothesis, needs_density=criterion != "energy")
    checked = score_samples(law, data, omit, _zero_if_finite)
    mean_scores(checked, data)
    points = [as_points(data.complete_rows(index), dict(law.columns)) for index in range(len(data.sizes))]
    space = Space(law, points)
    measure = CRITERIA[criterion](space)
    if measure.needs_support:
        checked = score_samples(space.law, data, omit)
        mean_scores(checked, data)
    found = _measure_possible(measure, points, checked.impossible == 0, entropy)
    if criterion == "kl" and space.law.versions:
        found = found._replace(
            monte_carlo_variance=found.monte_carlo_variance + [_pool_variance(space, x) for x in points]
        )
    names = data.coordinates or [
        f"{name}[{index}]" if shape else name
        for name, shape in law.columns.items()
        for index in range(math.prod(shape))
    ]
    return Assignment(
        data.names.labels,
        -found.value,
        Scored(found.moments._replace(count=checked.moments.count), checked.impossible, checked.omitted),
        functools.partial(typicality_of_distances, space, measure, found, entropy),
        np.sqrt(found.monte_carlo_variance),
        _caveats=getattr(getattr(law, "belief", None), "caveats", ()),
        _growth=found.growth,
        _curves=find_curves(space, points, list(map(str, names))),
    )


def _zero_if_finite(rows: Rows, owners: np.ndarray) -> np.ndarray:
    is_finite = [np.isfinite(column).reshape(len(column), -1).all(1) for column in rows.values()]
    return np.where(np.logical_and.reduce(is_finite), 0.0, np.nan)


def _pool_variance(space: Space, points: np.ndarray) -> float:
    """Of the mean log predictive density, from averaging over the parameters."""
    assert space.law.versions
    versions = space.law.versions(space.rows(points[:: -(-len(points) // 512)]))
    return float(jackknife_error(versions.mean(0))) ** 2 if np.isfinite(versions).all() else 0.0


def measure_simulated(
    space: Space, measure: Criterion, samples: list[np.ndarray], entropy: tuple[int, ...]
) -> Distances:
    """The distances of samples that need no checks."""
    is_possible = np.ones(len(samples), bool)
    if measure.needs_support:
        starts = np.cumsum([0, *map(len, samples[:-1])])
        is_possible = np.logical_and.reduceat(space.log_density(np.vstack(samples)) > -np.inf, starts)
    return _measure_possible(measure, samples, is_possible, entropy)


def _measure_possible(
    measure: Criterion, samples: Sequence[np.ndarray], is_possible: np.ndarray, entropy: tuple[int, ...]
) -> Distances:
    """A sample that leaves the hypothesis's support is at an infinite distance."""
    fields = np.zeros((len(Distances._fields), len(samples)))
    fields[0] = np.inf
    if is_possible.any():
        fields[:, is_possible] = measure([samples[index] for index in np.flatnonzero(is_possible).tolist()], entropy)
    return Distances(*fields)._replace(size=np.array([len(sample) for sample in samples]))
