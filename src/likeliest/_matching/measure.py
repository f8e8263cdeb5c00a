"""Where the populations have point masses. A probability cannot be weighed against a density."""

from typing import Literal

import numpy as np

from likeliest._laws import safe
from likeliest._laws.evaluate import score_rows
from likeliest._laws.integration import scalar_log_density
from likeliest._laws.law import Law
from likeliest._matching.populations import PopulationLaws
from likeliest._numerics.discreteness import are_discrete

_LEAST_REPEATS, _SURELY_DRAWN = 4, 20
_REMEDY = (
    "and a probability cannot be weighed against a density. "
    "Describe both in the same way, for example by rounding the continuous law to the recorded values."
)


def common_kind(laws: PopulationLaws) -> Literal["continuous", "discrete", "mixed"]:
    """What all the populations are; an error if their densities are of different kinds."""
    if all(laws.gaussians):
        return "continuous"
    for law, rows, name in zip(laws.as_read, laws.draws, laws.names):
        if rows and not law.parameters and np.isnan(score_rows(law.log_density, rows)).all():
            raise ValueError(f"{name} has an undefined (NaN) density at its own draws. Check its parameters.")
    flags = np.array([_discrete_coordinates(laws, index) for index in range(len(laws.names))])
    for own in flags.T[(flags != flags[0]).any(0)]:
        discrete, continuous = laws.names[own.argmax()], laws.given.labels[own.argmin()]
        raise ValueError(f"{discrete} is discrete where population {continuous!r} is continuous, {_REMEDY}")
    if flags.any():
        return "discrete" if flags.all() else "mixed"
    return "mixed" if laws.width == 1 and _share_atoms(laws) else "continuous"


def _discrete_coordinates(laws: PopulationLaws, index: int) -> np.ndarray:
    draws, distribution = laws.observed_draws[index], laws.as_read[index].distribution
    is_declared = distribution is not None and safe.is_discrete(distribution)
    if is_declared or laws.gaussians[index] or not len(draws):
        return np.full(draws.shape[1], is_declared)
    return are_discrete(draws)


def _share_atoms(laws: PopulationLaws) -> bool:
    """Whether laws of one number have single values with mass, as a hurdle does, and agree on which."""
    fixed = {i: (law, laws.observed_draws[i]) for i, law in enumerate(laws.as_read) if not law.parameters}
    owners = {value: laws.names[index] for index in fixed for value in _atoms(*fixed[index])}
    values = np.array(list(owners))
    for index, (law, draws) in fixed.items():
        is_expected = len(draws) * np.exp(scalar_log_density(law, values)) > _SURELY_DRAWN
        for value in values[(is_expected & ~np.isin(values, draws)) | bool(laws.gaussians[index])]:
            other = f"population {laws.given.labels[index]!r}"
            raise ValueError(f"{owners[value]} has a point mass at {value:g}, where {other} has none, {_REMEDY}")
    return bool(owners)


def _atoms(law: Law, draws: np.ndarray) -> np.ndarray:
    """Values that are drawn about as often as their density says, which sets them apart from rounding."""
    values, counts = np.unique(draws, return_counts=True)
    values, counts = values[counts >= _LEAST_REPEATS], counts[counts >= _LEAST_REPEATS]
    return values[np.abs(scalar_log_density(law, values) - np.log(counts / len(draws))) < 2]
