"""The observations to classify, and their log density in each population."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from likeliest._data.foreign import familiar
from likeliest._data.rows import Columns, Rows, Shape, take
from likeliest._hypothesis.hypothesis import warn_if_rough
from likeliest._hypothesis.pool import TOLERANCE, Pool, log_predictive
from likeliest._hypothesis.reading import read_samples
from likeliest._jax.precision import require_float64
from likeliest._laws.evaluate import block_sizes, row_width, score_rows
from likeliest._laws.law import Law
from likeliest._matching.gaussian import Discriminants
from likeliest._matching.measure import common_kind
from likeliest._matching.populations import GivenPopulations, PopulationLaws
from likeliest._matching.rule import BayesRule

_LINEAR_PRODUCTS = 2**20  # enough for BLAS to use all its threads, with a result that still fits the cache
_MOST_LOG_DENSITIES = 2**23
_NEGLIGIBLE = 1e-6


class Observations:
    """``columns`` are those of the population with the most, or None if it takes data to tell what they are."""

    def __init__(self, x: Any, given: GivenPopulations, columns: Mapping[str, Shape] | None) -> None:
        require_float64()
        x = familiar(x)
        one = _as_one_row(x, columns or {})
        self.is_one, x = one is not None, x if one is None else one
        self.index = x.index if isinstance(x, pd.Series | pd.DataFrame) else None
        are_distributions = all(isinstance(member, dist.Distribution) for member in given.members)
        if are_distributions and isinstance(x, pd.DataFrame) and (x.dtypes == np.float64).all():
            x = x.to_numpy()
        self._x, self._given = x, given
        self._rows, self._law = self._read(given.members[0])
        self.count = self._rows.size
        if columns is None:
            common_kind(PopulationLaws(given, [_checked(self._read(law)[0], slice(0, 512)) for law in given.members]))

    def _read(self, population: Any) -> tuple[Rows, Law]:
        (rows,), law = read_samples([self._x], ["x"], population)
        return rows, law.require_density()

    def _places(self, size: int) -> list[slice]:
        return [slice(start, min(start + size, self.count)) for start in range(0, self.count, size)]

    def log_ratios(self, linear: Discriminants) -> Iterator[tuple[slice, np.ndarray]]:
        """Each later population's log density less the first's, in blocks that fit the cache."""
        (column,) = self._rows.columns.values()
        size = max(_LINEAR_PRODUCTS // (max(row_width(self._law.columns), 8) * len(linear.slopes)), 256)
        for place in self._places(size):
            ratios = linear.log_ratios(column[place])
            if not np.isfinite(ratios).all():
                _checked(self._rows, place)
                row = place.start + np.isfinite(ratios).all(0).argmin()
                raise ValueError(f"Row {row} of x is too large to compute with. Rescale the data and the laws.")
            yield place, ratios

    def log_densities(
        self, linear: Discriminants | None, rule: BayesRule, rng: np.random.Generator, purpose: str
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of shape (populations, rows), apart from a constant for each row.

        A predictive density is estimated as well as a "choice" or a "probability" needs. For a "lottery" it must be
        the very one of the error rates, because the least change would move values off the boundary.
        """
        if linear:
            for place, ratios in self.log_ratios(linear):
                yield place, np.vstack([np.zeros(ratios.shape[1]), ratios])
            return
        samples, laws = zip((self._rows, self._law), *map(self._read, self._given.members[1:]))
        if purpose == "lottery" and any(law.parameters for law in laws):
            laws = tuple(PopulationLaws(self._given).predictive)
        pools = {index: Pool(law, rng) for index, law in enumerate(laws) if law.parameters}
        sizes = [size for size in block_sizes(row_width(self._law.columns)) if size * len(laws) <= _MOST_LOG_DENSITIES]
        for place in self._places(sizes[-1]):
            found = np.empty((len(laws), place.stop - place.start))
            for index in set(range(len(laws))) - set(pools):
                found[index] = score_rows(laws[index].log_density, samples[index].read(place))
            if pooled := {index: (pool, _checked(samples[index], place)) for index, pool in pools.items()}:
                warn_if_rough(_estimate_into(found, pooled, rule, purpose), stacklevel=3)
            if not np.isfinite(found.max(0)).all():
                for rows in samples:
                    _checked(rows, place)
                raise self._unrankable(found, place.start)
            yield place, found

    def _unrankable(self, log_densities: np.ndarray, start: int) -> ValueError:
        row = np.isfinite(log_densities.max(0)).argmin()
        own, where = log_densities[:, row], f"row {start + row} of x"
        name = self._given.names[own.argmax()]
        if np.isnan(own).any():
            return ValueError(f"{name} has an undefined (NaN) density at {where}. Check its parameters and the row.")
        if own.max() == np.inf:
            return ValueError(f"{name} has an infinite density at {where}, which cannot be ranked. Remove that row.")
        return ValueError(
            f"Row {start + row} of x is impossible in every population. Remove it, or use laws with a wider support."
        )


def _checked(sample: Rows, place: slice) -> Columns:
    rows = sample.read(place)
    sample.missing(rows, range(place.start, place.stop))
    return rows


def _estimate_into(
    found: np.ndarray, pooled: Mapping[int, tuple[Pool, Columns]], rule: BayesRule, purpose: str
) -> np.ndarray:
    """Fill in the log densities of the populations that have pools, and return the errors that could matter.

    Those that could change a choice are settled first, so that choices and probabilities agree.
    """
    errors = np.zeros(found.shape)
    for index, (pool, rows) in pooled.items():
        found[index], errors[index] = log_predictive(pool, rows, improve=False)
    is_rough = (errors > TOLERANCE) | np.isneginf(found)
    for matters in [_could_change_choice] if purpose == "choice" else [_could_change_choice, _could_be_likely]:
        is_wanted = is_rough & (matters(found, errors, rule) | np.isneginf(found))
        is_rough &= ~is_wanted
        for index, (pool, rows) in pooled.items():
            if (own := is_wanted[index]).any():
                found[index, own], errors[index, own] = log_predictive(pool, take(rows, own))
    return np.where(matters(found, errors, rule), errors, 0)


def _margins(errors: np.ndarray) -> np.ndarray:
    """How far off the estimates may be, which is many standard errors once a few draws hold all the weight."""
    return 7 * errors + 100 * errors.clip(0, 1e6) ** 2


def _could_be_likely(found: np.ndarray, errors: np.ndarray, rule: BayesRule) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        joint = found + np.log(rule.prior)[:, None]
        return joint + _margins(errors) > joint.max(0) + np.log(_NEGLIGIBLE)


def _could_change_choice(found: np.ndarray, errors: np.ndarray, rule: BayesRule) -> np.ndarray:
    margins, could = _margins(errors), np.zeros(found.shape, bool)
    with np.errstate(invalid="ignore"):
        choices = rule.choose(found)
        for index in np.flatnonzero(errors.any(1)):
            moved = found.copy()
            for sign in (-1, 1):
                moved[index] = found[index] + sign * margins[index]
                could[index] |= rule.choose(moved) != choices
    return could | np.isinf(errors)


def _as_one_row(x: Any, shapes: Mapping[str, Shape]) -> Any:
    """``x`` as a sample of one, if it is a single observation."""
    if isinstance(x, pd.DataFrame):
        return None
    if isinstance(x, pd.Series) and len(shapes) != 1:  # a row of a table
        return pd.DataFrame([x]) if all(isinstance(name, str) for name in x.index) else None
    if isinstance(x, Mapping):
        is_one = x and all(_depth(value) == len(shapes.get(name, ())) for name, value in x.items())
        return {name: [value] for name, value in x.items()} if is_one else None
    shape = next(iter(shapes.values()), ())
    if isinstance(x, pd.Series):
        return pd.DataFrame([x]) if x.shape == shape != (1,) and _depth(x.iloc[0]) == 0 else None
    if _depth(x) == 0 or (_depth(x) == len(shape) and len(x) == shape[0]):
        return [x]
    return None


def _depth(values: Any) -> int:
    """The number of axes, without converting a long list to find it."""
    if isinstance(values, list | tuple):
        return 1 + (_depth(values[0]) if values else 0)
    return getattr(values, "ndim", int(hasattr(values, "__len__") and not isinstance(values, str)))
