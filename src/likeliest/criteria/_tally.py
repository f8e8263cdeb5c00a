"""One pass over the samples, in bounded memory, from rows to the means of their scores.

Short samples are packed together into blocks. Long ones are reduced in place, a window at a time.
Bad rows are looked for only where a result is not finite, so clean data pay nothing for the checks.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from likeliest._data.rows import Columns, Rows, join, take
from likeliest._jax.compiling import compiled, materialise
from likeliest._laws.evaluate import block_sizes, finite_log_density, row_width, rows_within, score_rows
from likeliest._laws.law import Law
from likeliest._laws.protocol import LogDensity
from likeliest.criteria._moments import Moments, merge, moments_from_sums, moments_of_runs, scores_of
from likeliest.criteria._scores import Scores

_WINDOW_NUMBERS = 2**18
_WINDOWS_IN_FLIGHT = 8
_LOWEST_SCORE = -1e290  # so that no sum overflows
_DENSITY = "density under the hypothesis"
_SLACK = 8
_ALIGNMENT = 64  # JAX reads an array without copying it if it starts at a multiple of this many bytes

Stretch = tuple[int, int, int]
"""The index of a sample, and the start and stop of some of its rows."""

Scorer = Callable[[Columns, np.ndarray], np.ndarray]
"""From rows, and the index of the sample that each is from, to their scores."""


def mean_of_rows(samples: Sequence[Rows], law: Law, scorer: Scorer | None = None, what: str = _DENSITY) -> Scores:
    """Score every row by the law's log density or by ``scorer``. Errors call a row's score ``what``."""
    if not samples[0].name:
        return mean_of_values([_simulated_values(rows, index, law, scorer) for index, rows in enumerate(samples)], what)
    sizes, block = [rows.size for rows in samples], block_sizes(row_width(law.columns))[-1]
    tally, count = _Tally(law, samples, scorer, what), len(samples)
    with np.errstate(over="ignore", invalid="ignore"):  # the powers of a score below -1e100
        if sum(sizes) <= block:
            rows = {name: _join([own.columns[name][:] for own in samples]) for name in law.columns}
            tally.add_rows(rows, np.arange(count), np.zeros(count, int), np.array(sizes))
        else:
            leftovers = [stretch for index in range(count) for stretch in tally.add_windows(index)]
            for stretches in _blocks(sorted(leftovers + tally.settle_windows()), block):
                owners, starts, stops = np.array(stretches).T
                rows = {name: _join([samples[i].columns[name][a:b] for i, a, b in stretches]) for name in law.columns}
                tally.add_rows(rows, owners, starts, stops - starts)
        return tally.total().indexed(None)


def _simulated_values(rows: Rows, index: int, law: Law, scorer: Scorer | None) -> np.ndarray:
    owners = index * rows.replicates + np.arange(rows.replicates)
    values = scorer(rows.columns, owners.repeat(rows.size)) if scorer else score_rows(law.log_density, rows.columns)
    return values.reshape(rows.replicates, rows.size)


def mean_of_values(values: Sequence[np.ndarray], what: str = _DENSITY) -> Scores:
    """From each sample's row scores as (replicates, rows). A simulated row may have been rounded onto a pole."""
    if any(np.isnan(own).any() for own in values):
        raise ValueError(f"A simulated row has an undefined (NaN) {what}. Check the laws' parameters.")
    each = [moments_of_runs(own.clip(-1e90, 1e90).ravel(), np.full(len(own), own.shape[1])) for own in values]
    impossible = np.column_stack([np.isneginf(own).sum(1) for own in values])
    return scores_of(Moments(*map(np.column_stack, zip(*each))), impossible, 0 * impossible)


def _join(parts: list[Any]) -> np.ndarray:
    return np.concatenate(parts, dtype=float)


def _blocks(stretches: list[Stretch], limit: int) -> Iterator[list[Stretch]]:
    """The same rows in the same order, regrouped into blocks of ``limit`` rows."""
    block, room = [], limit
    for index, start, stop in stretches:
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
def _window_sums(log_density: LogDensity, rows: Columns, offset: jax.Array, skip: jax.Array) -> jax.Array:
    """The last score, and the sums of three powers of the distance from it of all but the first ``skip``.

    The window begins ``offset`` rows in, so that the order of the sums does not depend on where the array lies.
    """
    window = {name: jax.lax.dynamic_slice_in_dim(c, offset, len(c) - _SLACK) for name, c in rows.items()}
    scores = materialise(lambda: finite_log_density(log_density, window), skip >= 0)
    centre = scores[-1]
    # Adding whole slices first keeps the work in vector instructions, which XLA's own sums are not.
    slices = list(jnp.where(jnp.arange(len(scores)) >= skip, scores - centre, 0.0).reshape(min(16, len(scores)), -1))
    sums = jnp.stack([sum(part**power for part in slices) for power in (1, 2, 3)])
    return jnp.append(centre, sums.sum(1))


class _Tally:
    """The moments of the stretches that have been scored so far."""

    def __init__(self, law: Law, samples: Sequence[Rows], scorer: Scorer | None, what: str) -> None:
        self.law, self.samples, self.scorer, self.what = law, samples, scorer, what
        self.parts: list[Moments] = []
        self.owners: list[np.ndarray] = []
        self.windows: list[tuple[Stretch, jax.Array]] = []
        self.ends: list[tuple[Stretch, Columns]] = []
        self.impossible, self.omitted = np.zeros((2, len(samples)))
        self.is_weighted = samples[0].weights is not None

    def add_windows(self, index: int) -> list[Stretch]:
        """Start work on a long sample, whose rows are read in order; a short one is handed back."""
        sample, window = self.samples[index], rows_within(_WINDOW_NUMBERS, row_width(self.law.columns))
        if sample.size < window + 3 * _SLACK or self.scorer or self.is_weighted:
            return [(index, 0, sample.size)]
        first, last = _SLACK, sample.size - _SLACK - 1
        self.ends.append(((index, 0, first), sample.read(slice(first))))
        for start in range(first, last, window):
            stop = min(start + window, last)  # the last window reaches back over rows that it then skips
            offset = _rows_past_alignment(next(iter(sample.columns.values())), stop - window)
            rows = sample.read(slice(stop - window - offset, stop - offset + _SLACK))
            if len(self.windows) >= _WINDOWS_IN_FLIGHT:
                self.windows[-_WINDOWS_IN_FLIGHT][1].block_until_ready()
            sums = _window_sums(self.law.log_density, rows, offset, window - stop + start)
            self.windows.append(((index, start, stop), sums))
        self.ends.append(((index, last, sample.size), sample.read(slice(last, sample.size))))
        return []

    def settle_windows(self) -> list[Stretch]:
        """Collect the windows, and return those that hold a bad row."""
        if not self.windows:
            return []
        owners, starts, stops = np.array([stretch for stretch, _ in self.ends]).T
        self.add_rows(join([rows for _, rows in self.ends]), owners, starts, stops - starts)
        stretches, results = map(np.array, zip(*self.windows))
        clean = np.isfinite(results).all(1)
        owners, starts, stops = stretches[clean].T
        self.parts.append(moments_from_sums(stops - starts, results[clean, 0], results[clean, 1:].T))
        self.owners.append(owners)
        return [(index, start, stop) for index, start, stop in stretches[~clean].tolist()]

    def add_rows(self, rows: Columns, owners: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> None:
        """Score consecutive stretches, which begin at rows ``starts`` of the samples ``owners``."""
        scores = self.scorer(rows, owners.repeat(counts)) if self.scorer else score_rows(self.law.log_density, rows)
        finite, weights = np.isfinite(scores), None
        if self.is_weighted:
            weights = np.concatenate([self.samples[i].weights[a : a + n] for i, a, n in zip(owners, starts, counts)])
            finite &= weights > 0
        if not finite.all():
            bad = np.flatnonzero(~finite)
            stretch = np.searchsorted(counts.cumsum(), bad, side="right")
            positions = bad + (starts + counts - counts.cumsum())[stretch]
            for own in np.split(np.arange(len(bad)), np.flatnonzero(np.diff(stretch)) + 1):
                self._account_for(owners[stretch[own[0]]], scores[bad[own]], take(rows, bad[own]), positions[own])
            counts = counts - np.bincount(stretch, minlength=len(counts))
            scores, owners, counts = scores[finite], owners[counts > 0], counts[counts > 0]
            weights = None if weights is None else weights[finite]
        self.parts.append(moments_of_runs(np.maximum(scores, _LOWEST_SCORE), counts, weights))
        self.owners.append(owners)

    def _account_for(self, index: int, scores: np.ndarray, rows: Columns, positions: np.ndarray) -> None:
        """Refuse or count the rows of one sample whose scores are not finite."""
        sample = self.samples[index]
        weights = np.ones(len(scores)) if sample.weights is None else sample.weights[positions]
        counts = weights > 0
        is_missing = sample.missing(take(rows, counts), positions[counts]) if counts.any() else counts[counts]
        refuse_bad_scores(sample.name, scores[counts][~is_missing], positions[counts][~is_missing], self.what)
        self.omitted[index] += weights[counts] @ is_missing
        self.impossible[index] += weights[counts] @ ~is_missing

    def total(self) -> Scores:
        count = len(self.samples)
        is_whole = len(self.parts) == 1 and len(self.owners[0]) == count and not self.windows
        moments = self.parts[0] if is_whole else merge(self.parts, np.concatenate(self.owners), count)
        for index in np.flatnonzero(moments.count + self.impossible == 0)[:1] if self.omitted.any() else ():
            self.samples[index].require_some(0)
        return scores_of(moments, self.impossible, self.omitted)


def refuse_bad_scores(name: str, scores: np.ndarray, positions: np.ndarray, what: str = _DENSITY) -> None:
    """Raise for a row whose score is +inf or NaN."""
    for row in positions[scores == np.inf][:1]:
        raise ValueError(
            f"{name} has an infinite {what} in row {row}, and that cannot be ranked. The value is probably rounded "
            "onto the edge of the support: move it inside, or use a hypothesis whose density is bounded."
        )
    for row in positions[np.isnan(scores)][:1]:
        raise ValueError(
            f"{name} has an undefined (NaN) {what} in row {row}. Check the hypothesis's parameters and the row's "
            "covariates, and that no index is out of range: codes start at 0."
        )


def _rows_past_alignment(column: Any, row: int) -> int:
    if not isinstance(column, np.ndarray):
        return 0
    address = column.ctypes.data + row * column.strides[0]
    return next((back for back in range(_SLACK) if (address - back * column.strides[0]) % _ALIGNMENT == 0), 0)
