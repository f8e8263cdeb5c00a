"""One sample, or a simulated batch of samples of one size, and the one check on its values."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

MOST_REPEATED = 10**7

Shape = tuple[int, ...]
Columns = dict[str, Any]
"""Arrays of numbers by column name, with rows on the first axis. Compiled code takes them in float64."""


def length(arrays: Mapping[str, Any]) -> int:
    """That of the first axis, which they all share."""
    return next(iter(arrays.values())).shape[0]


def take(arrays: Mapping[str, Any], chosen: Any) -> dict[str, Any]:
    """The same entries of each array."""
    return {name: values[chosen] for name, values in arrays.items()}


def join(parts: Sequence[Mapping[str, Any]], axis: int = 0) -> dict[str, np.ndarray]:
    """The arrays of each name, one after another."""
    return {name: np.concatenate([part[name] for part in parts], axis) for name in parts[0]}


def as_matrix(columns: Columns, count: int) -> np.ndarray:
    """All the numbers of each of ``count`` rows, side by side."""
    return np.hstack([np.empty((count, 0)), *(column.reshape(count, -1) for column in columns.values())])


def thinned(columns: Columns, most: int) -> Columns:
    """A copy of at most that many rows, evenly spaced."""
    return {name: np.array(column[:: -(-column.shape[0] // most)], float) for name, column in columns.items()}


def repeated(columns: Columns, counts: np.ndarray) -> Columns | None:
    """Each row as often as it counts; None if the counts are fractions or too many."""
    if (counts % 1).any() or counts.sum() > MOST_REPEATED:
        return None
    return {name: column.repeat(counts.astype(int), axis=0) for name, column in columns.items()}


@dataclass(frozen=True, eq=False, slots=True)
class Rows:
    """The rows are in the order given, which is their order in time if they have one.

    A user's columns may lie on disk and hold missing values. Whatever reads them calls :meth:`checked`, or calls
    :meth:`missing` on the rows whose result was not finite, so that clean data pay nothing.
    """

    columns: Columns
    size: int
    name: str = ""
    """What errors call the sample. Simulated samples have no name, and need no check."""
    omits_missing: bool | None = None
    """Whether rows with a missing value are left out; None where users are not offered that."""
    replicates: int = 1
    """How many samples of ``size`` rows the columns hold, one after another."""
    units: np.ndarray | None = None
    """The piece that each row belongs to, numbered from 0. Without them each row is a piece."""
    weights: np.ndarray | None = None
    """How many times each piece counts."""

    @classmethod
    def simulated(cls, columns: Columns, replicates: int = 1) -> "Rows":
        return cls(columns, length(columns) // replicates, replicates=replicates)

    @property
    def stacked(self) -> Columns:
        """The columns with the shape (replicates, size, ...)."""
        return {name: c.reshape(self.replicates, self.size, *c.shape[1:]) for name, c in self.columns.items()}

    def only(self, replicates: Any) -> "Rows":
        """Some of a batch's samples, chosen by a slice or a list."""
        stack = take(self.stacked, replicates)
        columns = {name: column.reshape(-1, *column.shape[2:]) for name, column in stack.items()}
        return dataclasses.replace(self, columns=columns, replicates=length(stack))

    def read(self, rows: slice) -> Columns:
        """Some rows in float64, as they are."""
        return {name: np.asarray(column[rows], float) for name, column in self.columns.items()}

    def missing(self, columns: Columns, positions: Sequence[int] | np.ndarray) -> np.ndarray:
        """Which of these rows of the sample are to be left out. Raises for a value that cannot be."""
        flat = [column.reshape(len(column), -1) for column in columns.values()]
        is_missing = np.any([np.isnan(column).any(1) for column in flat], axis=0)
        is_infinite = np.any([np.isinf(column).any(1) for column in flat], axis=0)
        if is_infinite.any():
            row = positions[is_infinite.argmax()]
            raise ValueError(f"{self.name} has an infinite value in row {row}. Correct or remove it.")
        if is_missing.any() and not self.omits_missing:
            remedy = "" if self.omits_missing is None else ", or pass nan_policy='omit' to leave such rows out"
            row = positions[is_missing.argmax()]
            raise ValueError(f"{self.name} has a missing value in row {row}. Remove it{remedy}.")
        return is_missing

    def checked(self) -> "Rows":
        """The complete rows, in memory and in float64."""
        if not self.name:
            return self
        columns = self.read(slice(None))
        is_kept = ~self.missing(columns, range(self.size))
        if is_kept.all():
            return dataclasses.replace(self, columns=columns)
        self.require_some(is_kept.sum())
        pieces, units = np.unique(self._piece_of_row[is_kept], return_inverse=True)
        return dataclasses.replace(
            self,
            columns=take(columns, is_kept),
            size=len(units),
            units=None if self.units is None else units,
            weights=None if self.weights is None else self.weights[pieces],
        )

    def repeated(self) -> "Rows":
        """Each row as many times as its weight, for work that cannot weigh rows."""
        if self.weights is None:
            return self
        self.checked()  # so that an error gives the user's own row
        if (columns := repeated(self.read(slice(None)), self.weights)) is None:
            raise ValueError(
                f"{self.name} has weights that are fractions or sum to more than {MOST_REPEATED:,}, so its rows "
                "cannot be repeated. Use the criterion 'predictive' or a RowMean, which weigh the rows instead."
            )
        return dataclasses.replace(self, columns=columns, size=length(columns), weights=None)

    def require_some(self, complete: int) -> None:
        if not complete:
            raise ValueError(f"{self.name} has only missing values. Leave it out, or pass some observations.")

    @property
    def _piece_of_row(self) -> np.ndarray:
        return np.arange(self.size) if self.units is None else self.units

    def blocks(self, most: int) -> Iterator[slice | np.ndarray]:
        """The rows of whole pieces, about ``most`` at a time, each piece's in their order."""
        if self.units is None:
            return (slice(start, min(start + most, self.size)) for start in range(0, self.size, most))
        ends = np.bincount(self.units).cumsum()
        return iter(np.split(self.units.argsort(kind="stable"), ends[:-1][np.diff((ends - 1) // most) > 0]))

    def resampled_pieces(self, shape: Shape, rng: np.random.Generator) -> np.ndarray:
        """The numbers of pieces, drawn with replacement in proportion to their weights."""
        if self.weights is None:
            return rng.integers(self.size if self.units is None else self.units.max() + 1, size=shape)
        return rng.choice(len(self.weights), shape, p=self.weights / self.weights.sum())


def subsamples(n: int, size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """``count`` sets of ``size`` of n pieces, each without repeats, taken in turn from as many shuffles as it needs."""
    each = n // size
    shuffles = [rng.permutation(n)[: each * size].reshape(each, size) for _ in range(-(-count // each))]
    return np.vstack(shuffles)[:count] if count > 1 else np.arange(n)[None]
