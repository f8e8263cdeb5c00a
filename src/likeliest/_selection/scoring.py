"""One pass over the samples, in bounded memory, from observations to the moments of their scores.

Short samples are packed together into blocks. Long ones are reduced in place, a window at a time.
Bad rows are looked for only where a result is not finite, so clean data pay nothing for the checks.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from likeliest._hypothesis.belief import Uncertain
from likeliest._hypothesis.read import Samples
from likeliest._jax.compiling import compiled, materialise
from likeliest._laws.evaluate import block_sizes, finite_log_density, row_width, rows_within, score_rows
from likeliest._laws.protocol import Law, LogDensity, Rows
from likeliest._selection.moments import Moments, merge, moments_from_sums, moments_of_runs

_WINDOW_NUMBERS = 2**18
_WINDOWS_IN_FLIGHT = 8
_LOWEST_SCORE = -1e290  # so that no sum overflows
_ALIGNMENT = 64  # JAX reads an array without copying it if it starts at a multiple of this many bytes

Piece = tuple[int, int, int]
"""The index of a sample, and the start and stop of some of its rows."""

Scorer = Callable[[Rows, np.ndarray], np.ndarray]
"""From rows, and the index of the sample that each is from, to their scores."""


class Scored(NamedTuple):
    """The moments of each sample's finite scores, and the counts of its other rows."""

    moments: Moments
    impossible: np.ndarray
    omitted: np.ndarray


def score_samples(law: Law | Uncertain, samples: Samples, omit_missing: bool, scorer: Scorer | None = None) -> Scored:
    """Score every row of every sample, by the law's log density or by ``scorer``."""
    count, block = len(samples.sizes), block_sizes(row_width(law.columns))[-1]
    tally = _Tally(law, samples, omit_missing, scorer)
    with np.errstate(over="ignore", invalid="ignore"):  # the powers of a score below -1e100
        if sum(samples.sizes) <= block:
            rows = {name: _join([column[:] for column in columns]) for name, columns in samples.columns.items()}
            tally.add_rows(rows, np.arange(count), np.zeros(count, int), np.array(samples.sizes))
        else:
            leftovers = [piece for index in range(count) for piece in tally.add_windows(index)]
            for pieces in _blocks(sorted(leftovers + tally.settle_windows()), block):
                owners, starts, stops = np.array(pieces).T
                rows = {name: _join([c[i][a:b] for i, a, b in pieces]) for name, c in samples.columns.items()}
                tally.add_rows(rows, owners, starts, stops - starts)
        return tally.total()


def _join(pieces: list[Any]) -> np.ndarray:
    return np.concatenate(pieces, dtype=float)


def _blocks(pieces: list[Piece], limit: int) -> Iterator[list[Piece]]:
    """The same rows in the same order, regrouped into blocks of ``limit`` rows."""
    block, room = [], limit
    for index, start, stop in pieces:
        while start < stop:
            end = min(stop, start + room)
            block.append((index, start, end))
            start, room = end, room - (end - start)
            if not room:
                yield block
                block, room = [], limit
    if block:
        yield block


@compiled
def _window_sums(log_density: LogDensity, rows: Rows, skip: jax.Array) -> jax.Array:
    """The last score, and the sums of three powers of the distance from it of all but the first ``skip``."""
    scores = materialise(lambda: finite_log_density(log_density, rows), skip >= 0)
    centre = scores[-1]
    # Adding whole slices first keeps the work in vector instructions, which XLA's own sums are not.
    slices = list(jnp.where(jnp.arange(len(scores)) >= skip, scores - centre, 0.0).reshape(min(16, len(scores)), -1))
    sums = jnp.stack([sum(part**power for part in slices) for power in (1, 2, 3)])
    return jnp.append(centre, sums.sum(1))


class _Tally:
    """The moments of the pieces that have been scored so far."""

    def __init__(self, law: Any, samples: Samples, omit_missing: bool, scorer: Scorer | None) -> None:
        self.scorer = scorer
        self.law, self.samples, self.omit_missing = law, samples, omit_missing
        self.parts: list[Moments] = []
        self.owners: list[np.ndarray] = []
        self.windows: list[tuple[Piece, jax.Array]] = []
        self.impossible, self.omitted = np.zeros((2, len(samples.sizes)), int)

    def add_windows(self, index: int) -> list[Piece]:
        """Start work on a long sample, and return the rows at its ends that no window covers."""
        size = self.samples.sizes[index]
        columns = {name: column[index] for name, column in self.samples.columns.items()}
        length = rows_within(_WINDOW_NUMBERS, row_width(self.law.columns))
        if size < length + 16 or self.scorer:
            return [(index, 0, size)]
        first = _first_aligned_row(next(iter(columns.values())))
        last = size - (size - first) % 8
        for start in range(first, last, length):
            stop = min(start + length, last)  # the last window reaches back over rows that it then skips
            rows = {name: np.ascontiguousarray(c[stop - length : stop], dtype=float) for name, c in columns.items()}
            if len(self.windows) >= _WINDOWS_IN_FLIGHT:
                self.windows[-_WINDOWS_IN_FLIGHT][1].block_until_ready()
            self.windows.append(((index, start, stop), _window_sums(self.law.log_density, rows, length - stop + start)))
        return [(index, 0, first), (index, last, size)]

    def settle_windows(self) -> list[Piece]:
        """Collect the windows, and return those that hold a bad row."""
        if not self.windows:
            return []
        pieces, results = np.array([piece for piece, _ in self.windows]), np.array([sums for _, sums in self.windows])
        clean = np.isfinite(results).all(1)
        owners, starts, stops = pieces[clean].T
        self.parts.append(moments_from_sums(stops - starts, results[clean, 0], results[clean, 1:].T))
        self.owners.append(owners)
        return [(index, start, stop) for index, start, stop in pieces[~clean].tolist()]

    def add_rows(self, rows: Rows, owners: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> None:
        """Score consecutive pieces, which begin at rows ``starts`` of the samples ``owners``."""
        scores = self.scorer(rows, owners.repeat(counts)) if self.scorer else score_rows(self.law.log_density, rows)
        finite = np.isfinite(scores)
        if not finite.all():
            bad = np.flatnonzero(~finite)
            piece = np.searchsorted(counts.cumsum(), bad, side="right")
            positions = bad + (starts + counts - counts.cumsum())[piece]
            self._account_for(
                scores[bad], {name: column[bad] for name, column in rows.items()}, owners[piece], positions
            )
            counts = counts - np.bincount(piece, minlength=len(counts))
            scores, owners, counts = scores[finite], owners[counts > 0], counts[counts > 0]
        self.parts.append(moments_of_runs(np.maximum(scores, _LOWEST_SCORE), counts))
        self.owners.append(owners)

    def _account_for(self, scores: np.ndarray, rows: Rows, owners: np.ndarray, positions: np.ndarray) -> None:
        values = np.concatenate([column.reshape(len(column), -1) for column in rows.values()], axis=1)
        missing, infinite = np.isnan(values).any(1), np.isinf(values).any(1)
        problems = {
            "has an infinite value in row {}. Correct or remove it.": infinite,
            "has a missing value in row {}. Remove it, or pass nan_policy='omit' to leave such rows out.": missing
            & (not self.omit_missing),
            "has an infinite density under the hypothesis in row {}, and that cannot be ranked. "
            "The value is probably rounded onto the edge of the support: move it inside, or use a hypothesis "
            "whose density is bounded.": scores == np.inf,
            "has an undefined (NaN) density under the hypothesis in row {}. "
            "Check the hypothesis's parameters, and that the row's covariates and indices are in range.": np.isnan(
                scores
            )
            & ~missing,
        }
        for message, found in problems.items():
            if found.any():
                at = found.argmax()
                raise ValueError(f"{self.samples.names[owners[at]]} {message.format(positions[at])}")
        np.add.at(self.omitted, owners[missing], 1)
        np.add.at(self.impossible, owners[~missing], 1)

    def total(self) -> Scored:
        count = len(self.samples.sizes)
        if len(self.parts) == 1 and len(self.owners[0]) == count and not self.windows:
            return Scored(self.parts[0], self.impossible, self.omitted)
        return Scored(merge(self.parts, np.concatenate(self.owners), count), self.impossible, self.omitted)


def _first_aligned_row(column: Any) -> int:
    if not isinstance(column, np.ndarray):
        return 0
    return next((row for row in range(8) if (column.ctypes.data + row * column.strides[0]) % _ALIGNMENT == 0), 0)


def mean_scores(scored: Scored, samples: Samples) -> np.ndarray:
    """Each sample's score; raises if they cannot be ranked."""
    sizes = scored.moments.count + scored.impossible
    if not sizes.all():
        raise ValueError(f"{samples.names[sizes.argmin()]} has only missing values. Leave it out.")
    if scored.impossible.all():
        raise ValueError(
            "Every sample has an observation that is impossible under the hypothesis, so none can be chosen. "
            "Check the data's units, or use a hypothesis with a wider support."
        )
    return np.where(scored.impossible, -np.inf, scored.moments.mean)
