"""The check that a model's rows do not depend on one another."""

import itertools
from collections.abc import Collection

import jax
import numpy as np

from likeliest._data.rows import Columns
from likeliest._jax.compiling import compiled
from likeliest._jax.traced import Traced, trace
from likeliest._laws.protocol import Parameters
from likeliest._laws.running import Reading, Unsuitable


def as_one_row(row: Columns) -> Columns:
    """A single observation, with an axis for the rows."""
    return {name: value[None] for name, value in row.items()}


def several(reading: Reading) -> int:
    """A number of rows unlike any other axis, so that nothing broadcasts against the rows by accident."""
    return next(size for size in itertools.count(11, 2) if all(size not in shape for shape in reading.shapes.values()))


@compiled
def _alone_and_together(one_row: Traced, all_rows: Traced, parameters: Parameters, rows: Columns) -> tuple[dict, dict]:
    return jax.vmap(lambda row: one_row(parameters, as_one_row(row))[0])(rows), all_rows(parameters, rows)[0]


def sites_for_each_row(
    reading: Reading,
    one_row: Traced,
    parameters: Parameters,
    probe: Columns,
    covariates: Collection[str],
    of_data: Collection[str],
) -> list[str]:
    """The sites whose log density on several rows is the sum of those on each alone.

    Raises if any of the sites ``of_data`` is not among them.
    """
    size = several(reading)
    rows = {
        name: np.resize(probe[name], example.shape).astype(float) for name, example in reading.example(size).items()
    }
    all_rows = trace(reading.terms, parameters, reading.example(size), check_indices=True)
    # A covariate that is constant in these rows would hide a dependence. One that is an index must stay in range.
    constant = [name for name in covariates if (rows[name] == rows[name][0]).all(0).any()]
    for step in (1, -1, 0) if constant else (0,):
        varied = {name: rows[name].copy() for name in constant}
        for name, column in varied.items():
            column[-2:] = 1 - column[-2:] if reading.types[name] is bool else column[-2:] + step
        alone, together = jax.device_get(_alone_and_together(one_row, all_rows, parameters, rows | varied))
        if not any(np.isnan(values[-2:]).any() for values in alone.values()):
            break
    additive = [site for site in alone if site in together and _agree(alone[site].reshape(size, -1), together[site])]
    for site in [*of_data, *(together.keys() - alone.keys())]:
        if site not in additive:
            raise Unsuitable(
                f"At site {site!r} of {reading.name}, one row's density depends on other rows or on their number, "
                "as with x.mean(), a lag, or a plate or array of fixed length. The rule needs independent "
                "observations: compute such quantities beforehand, and size plates with len(x)."
            )
    return additive


def _agree(alone: np.ndarray, together: np.ndarray) -> bool:
    if alone.size != together.size and together.size > alone.shape[1]:
        return False
    if np.isnan(alone).any() and np.isnan(together).all():  # one bad index marks them all, and is refused by its row
        return True
    with np.errstate(invalid="ignore"):
        if together.shape[:1] == alone.shape[:1]:
            return np.allclose(alone.sum(1), together.reshape(len(alone), -1).sum(1), rtol=1e-9, equal_nan=True)
        return np.allclose(alone.sum(), together.sum(), rtol=1e-9, equal_nan=True)
