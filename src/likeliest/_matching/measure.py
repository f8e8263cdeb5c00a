"""Where the populations have point masses. A probability cannot be weighed against a density."""

from typing import Literal

import numpy as np

from likeliest._laws import safe
from likeliest._laws.evaluate import score_rows
from likeliest._laws.integration import scalar_log_density
from likeliest._laws.law import Law
from likeliest._matching.populations import Laws
from likeliest._numerics.discreteness import are_discrete

Kind = Literal["continuous", "discrete", "mixed"]
_LEAST_REPEATS = 4


def common_kind(laws: Laws) -> Kind:
    """What all the populations are; an error if their densities are of different kinds."""
    if all(laws.gaussians):
        return "continuous"
    for law, rows, name in zip(laws.as_read, laws.draws, laws.names):
        if rows and not law.parameters and np.isnan(score_rows(law.log_density, rows)).all():
            raise ValueError(f"{name} has an undefined (NaN) density at its own draws. Check its parameters.")
    flags = [_discrete_coordinates(laws, index) for index in range(len(laws.names))]
    for index, own in enumerate(flags):
        if (own != flags[0]).any():
            place = (own != flags[0]).argmax()
            discrete, continuous = (index, 0) if own[place] else (0, index)
            raise _mismatch(f"{laws.names[discrete]} is discrete where", laws.names[continuous], "is continuous")
    if flags[0].any():
        return "discrete" if flags[0].all() else "mixed"
    return "mixed" if laws.width == 1 and _share_atoms(laws) else "continuous"


def _mismatch(first: str, other: str, second: str) -> ValueError:
    return ValueError(
        f"{first} {other[0].lower()}{other[1:]} {second}, and a probability cannot be weighed against a density. "
        "Describe both in the same way, for example by rounding the continuous law to the recorded values."
    )


def _discrete_coordinates(laws: Laws, index: int) -> np.ndarray:
    draws, distribution = laws.numbers(index), laws.distributions[index]
    is_declared = distribution is not None and safe.is_discrete(distribution)
    if is_declared or laws.gaussians[index] or not len(draws):
        return np.full(draws.shape[1], is_declared)
    return are_discrete(draws)


def _share_atoms(laws: Laws) -> bool:
    """Whether laws of one number have single values with mass, as a hurdle does, and agree on which."""
    atoms = [_atoms(law, laws.numbers(index).ravel()) for index, law in enumerate(laws.as_read)]
    for owner, values in enumerate(atoms):
        for index, law in enumerate(laws.as_read):
            if law.parameters or not len(values):
                continue
            draws = laws.numbers(index)
            expected = len(draws) * np.exp(scalar_log_density(law, values))
            is_density = (expected > 20) & ~np.isin(values, draws)
            if laws.gaussians[index] or is_density.any():
                value = values[is_density.argmax()]
                raise _mismatch(
                    f"{laws.names[owner]} has a point mass at {value:g}, where", laws.names[index], "has none"
                )
    return any(map(len, atoms))


def _atoms(law: Law, draws: np.ndarray) -> np.ndarray:
    """Values that are drawn about as often as their density says, which sets them apart from rounding."""
    values, counts = np.unique(draws, return_counts=True)
    values, counts = values[counts >= _LEAST_REPEATS], counts[counts >= _LEAST_REPEATS]
    if law.parameters or not len(values):
        return values[:0]
    return values[np.abs(scalar_log_density(law, values) - np.log(counts / len(draws))) < 2]
