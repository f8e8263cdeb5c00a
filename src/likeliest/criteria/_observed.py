"""What was seen of a sample, in the form that a design's complete law takes."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from likeliest._data.rows import Columns, Rows, as_matrix, length, take
from likeliest._jax.compiling import compiled
from likeliest._laws.design import COUNTED, TIME, Design
from likeliest._laws.evaluate import block_size_for
from likeliest._numerics.blocks import map_blocks


@compiled
def _apply(function: Any, rows: Columns) -> Any:
    return function(rows)


def on_rows(function: Any, rows: Columns) -> Any:
    """A pytree function of rows, for any number of them."""
    return map_blocks(functools.partial(_apply, function), rows, block_size_for(rows))


class Observed(NamedTuple):
    """The rows of which something was seen. A simulated batch keeps all its rows, so that it keeps its shape."""

    name: str
    columns: Columns
    """With ``COUNTED`` and ``TIME``, and with a valid value in place of each missing one."""
    weights: np.ndarray
    ends: np.ndarray
    support: np.ndarray
    is_complete: np.ndarray
    """Whether the user's row has no missing value."""
    positions: np.ndarray
    omitted: float

    def only(self, is_kept: np.ndarray) -> "Observed":
        arrays = {name: getattr(self, name) for name in ("weights", "ends", "support", "is_complete", "positions")}
        omitted = self.omitted + self.weights[~is_kept].sum()
        return Observed(self.name, take(self.columns, is_kept), omitted=omitted, **take(arrays, is_kept))

    @property
    def seen(self) -> np.ndarray:
        return self.columns[COUNTED] != 0

    @property
    def is_censored(self) -> np.ndarray:
        return self.ends[:, 0] != self.ends[:, 1]

    def hides_something(self, design: Design) -> bool:
        """Whether a value is censored or unseen, in these rows or in one that a mask took away whole."""
        return bool(self.is_censored.any() or not self.seen.all() or (design.has_masks and self.omitted))


def observe(design: Design, rows: Rows) -> Observed:
    """A missing value is no error where a mask or an open end hides it."""
    columns, count = rows.read(slice(None)), length(rows.columns)
    is_bad = {name: ~np.isfinite(own).reshape(count, -1) for name, own in columns.items()}
    gaps = {name: own.any(1) for name, own in is_bad.items() if own.any()}
    seen, ends, support = np.ones((count, sum(design.sizes.values())), bool), np.zeros((count, 2)), np.zeros((count, 2))
    if design.has_masks or design.censored:
        seen, ends, support = on_rows(design.status, columns)
    weights = np.ones(count) if rows.weights is None else rows.weights
    is_lost = np.zeros(seen.shape, bool)
    for (site, size), stop in zip(design.sizes.items(), np.cumsum(list(design.sizes.values()))):
        own = slice(stop - size, stop)
        for name in design.inputs[site] & gaps.keys():
            is_elementwise = name == design.observed.get(site) and is_bad[name].shape[1] == size
            is_lost[:, own] |= seen[:, own] & (is_bad[name] if is_elementwise else gaps[name][:, None])
        for name in design.flags[site] & gaps.keys() - {design.observed.get(site)}:
            is_lost[:, own] |= gaps[name][:, None]
        if site in design.censored:
            is_lost[:, own] |= seen[:, own] & ~((ends[:, :1] <= ends[:, 1:]) & np.isfinite(ends).any(1, keepdims=True))
    if len(faulty := np.flatnonzero(is_lost.any(1) & (weights > 0))):
        for row in faulty[~rows.missing(take(columns, faulty), faulty)][:1]:
            raise ValueError(
                f"{rows.name} has an interval in row {row} whose ends are reversed, or which is censored on both "
                "sides. Correct or remove it."
            )
    seen = seen & ~is_lost
    if design.censored:  # an unseen value is not censored either
        ends = np.where(seen[:, [_part_of(design, design.censored[0])]], ends, 0.0)
    for name in gaps:
        columns[name] = np.where(is_bad[name].reshape(columns[name].shape), _stand_in(columns[name]), columns[name])
    columns |= {COUNTED: seen.astype(float), TIME: np.where(ends[:, 0] > -np.inf, ends[:, 0], ends[:, 1])}
    is_complete = ~np.any([np.zeros(count, bool), *gaps.values()], axis=0)
    found = Observed(rows.name, columns, weights, ends, support, is_complete, np.arange(count), 0)
    if (is_kept := seen.any(1) & (weights > 0)).all() or not rows.name:
        return found._replace(weights=weights * is_kept)
    rows.require_some(is_kept.sum())
    return found.only(is_kept)


def _stand_in(column: np.ndarray) -> np.ndarray:
    """For each element, the first value that is finite."""
    first = np.take_along_axis(column, np.isfinite(column).argmax(0)[None], 0)
    return np.where(np.isfinite(first), first, 1.0)


def _part_of(design: Design, site: str) -> int:
    sites = list(design.sizes)
    return sum(design.sizes[name] for name in sites[: sites.index(site)])


def group_parts(design: Design, samples: Sequence[Observed]) -> np.ndarray:
    """A group for each part, in the model's order: parts that are always seen together share one.

    A part that was censored has the last group to itself, and one that was never seen has -1.
    """
    seen = np.vstack([sample.seen for sample in samples])
    patterns = [np.packbits(column).tobytes() if column.any() else None for column in seen.T]
    if is_censored := any(sample.is_censored.any() for sample in samples):
        patterns[_part_of(design, design.censored[0])] = b"censored"
    order = sorted(dict.fromkeys(filter(None, patterns)), key=lambda pattern: is_censored and pattern == b"censored")
    groups = np.array([order.index(pattern) if pattern else -1 for pattern in patterns])
    sites = np.repeat(list(design.sizes), list(design.sizes.values()))
    for sample in samples:
        for site in sites[(groups >= 0) & ~sample.seen.any(0)][:1].tolist() if sample.name else []:
            raise ValueError(
                f"{sample.name} has no value of the site {site!r} where another sample has, so they cannot be "
                "compared on it. Leave that sample out, or use a model without the site."
            )
    return groups


def distinct_rows(columns: Columns, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The position of one row of each kind, and the kind of every row."""
    matrix = as_matrix(columns, count).clip(-1e300, 1e300)
    varied = matrix[:, (matrix != matrix[:1]).any(0)]
    if not varied.size:
        return np.zeros(1, int), np.zeros(count, int)
    codes = np.zeros(count, int)
    for column in varied.T:
        own = np.unique(column, return_inverse=True)[1]
        _, first, codes = np.unique(codes * count + own, return_index=True, return_inverse=True)
        if len(first) == count:
            break
    return first, codes
