"""The observations to classify, and their log density in each population."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from likeliest._data.rows import Columns, Rows, Shape
from likeliest._hypothesis.hypothesis import warn_if_rough
from likeliest._hypothesis.pool import Pool
from likeliest._hypothesis.reading import read_samples
from likeliest._jax.precision import require_float64
from likeliest._laws.evaluate import block_sizes, row_width, score_rows
from likeliest._laws.law import Law
from likeliest._matching.gaussian import Linear
from likeliest._matching.measure import common_kind
from likeliest._matching.populations import Populations
from likeliest._matching.predictive import estimate_into
from likeliest._matching.rule import Rule

_LINEAR_PRODUCTS = 2**20  # enough for BLAS to use all its threads, with a result that still fits the cache
_MOST_LOG_DENSITIES = 2**23


class Observations:
    """``columns`` are those of the population with the most, or None if it takes data to tell what they are."""

    def __init__(self, x: Any, populations: Populations, columns: Mapping[str, Shape] | None) -> None:
        require_float64()
        self._populations, self._members = populations, populations.members
        one = _as_one_row(x, columns)
        self.is_one, x = one is not None, x if one is None else one
        self.index = x.index if isinstance(x, pd.Series | pd.DataFrame) else None
        are_distributions = all(isinstance(member, dist.Distribution) for member in self._members)
        if are_distributions and isinstance(x, pd.DataFrame) and (x.dtypes == np.float64).all():
            x = x.to_numpy()
        self._x, self._first = x, self._read(x, 0)
        self.count = self._first[0].size
        if columns is None:
            examples = [_checked(self._read(x, i)[0], slice(0, 512)) for i in range(len(self._members))]
            common_kind(populations.read(examples))

    def _read(self, x: Any, index: int) -> tuple[Rows, Law]:
        (rows,), law = read_samples([x], ["x"], self._members[index])
        return rows, law.require_density()

    def log_ratios(self, linear: Linear) -> Iterator[tuple[slice, np.ndarray]]:
        """:meth:`Linear.log_ratios` in blocks that fit the cache. A value that is not finite shows in its ratios."""
        samples, law = self._first
        (column,) = samples.columns.values()
        size = max(_LINEAR_PRODUCTS // (max(row_width(law.columns), 8) * (len(self._members) - 1)), 256)
        for start in range(0, self.count, size):
            place = slice(start, start + size)
            ratios = linear.log_ratios(column[place])
            if not np.isfinite(ratios).all():
                _checked(samples, place)
                row = start + np.isfinite(ratios).all(0).argmin()
                raise ValueError(f"Row {row} of x is too large to compute with. Rescale the data and the laws.")
            yield place, ratios

    def log_densities(
        self,
        linear: Linear | None,
        rule: Rule,
        rng: np.random.Generator,
        only_to_choose: bool = False,
        as_tabulated: bool = False,
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of shape (populations, rows), apart from a constant for each row.

        A predictive density is estimated for these rows; ``only_to_choose``, no better than ``rule`` needs. A rule
        that randomises needs it ``as_tabulated`` for the error rates instead, because the least change would move
        values off its boundary.
        """
        if linear:
            for place, ratios in self.log_ratios(linear):
                yield place, np.vstack([np.zeros(ratios.shape[1]), ratios])
            return
        readings = [self._first, *(self._read(self._x, index) for index in range(1, len(self._members)))]
        if as_tabulated and any(law.parameters for _, law in readings):
            readings = [(samples, law) for (samples, _), law in zip(readings, self._populations.read().predictive)]
        pools = {index: Pool(law, rng) for index, (_, law) in enumerate(readings) if law.parameters}
        sizes = block_sizes(row_width(self._first[1].columns))
        size = max(size for size in sizes if size * len(readings) <= _MOST_LOG_DENSITIES)
        for start in range(0, self.count, size):
            place = slice(start, start + size)
            found = np.empty((len(readings), min(size, self.count - start)))
            pooled = {}
            for index, (samples, law) in enumerate(readings):
                if law.parameters:
                    pooled[index] = pools[index], _checked(samples, place)
                else:
                    found[index] = score_rows(law.log_density, samples.read(place))
            if pooled:
                warn_if_rough(estimate_into(found, pooled, rule, only_to_choose), stacklevel=3)
            if not np.isfinite(found.max(0)).all():
                for samples, _ in readings:
                    _checked(samples, place)
                raise self._unrankable(found, start)
            yield place, found

    def _unrankable(self, log_densities: np.ndarray, start: int) -> ValueError:
        row = np.isfinite(log_densities.max(0)).argmin()
        own, where = log_densities[:, row], f"row {start + row} of x"
        name = self._populations.names[own.argmax()]
        if np.isnan(own).any():
            return ValueError(f"{name} has an undefined (NaN) density at {where}. Check its parameters and the row.")
        if own.max() == np.inf:
            return ValueError(f"{name} has an infinite density at {where}, which cannot be ranked. Remove that row.")
        return ValueError(
            f"Row {start + row} of x is impossible in every population. Remove it, or use laws with a wider support."
        )


def _checked(samples: Rows, place: slice) -> Columns:
    rows = samples.read(place)
    samples.missing(rows, range(place.start, place.stop))
    return rows


def _as_one_row(x: Any, columns: Mapping[str, Shape] | None) -> Any:
    """``x`` as a sample of one, if it is a single observation."""
    shapes = columns or {}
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
