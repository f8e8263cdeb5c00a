"""Bootstrap and jackknife samples. Both work in blocks of consecutive rows; independent rows are blocks of one."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from likeliest._jax.splitmix import numbers_at
from likeliest.stats._statistic import Statistic

_MOST_GROUPS = 1024


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Batch:
    """Consecutive resamples from number ``first`` on. Number -1 is the sample itself.

    A resample depends only on the state and its number, so it can be made again, and resampled in turn.
    """

    data: Any
    """A NumPy array, or a JAX array in compiled code. The resamples are the same."""
    states: Any
    """The generator's state for the resamples, and for theirs."""
    first: int
    size: int = field(metadata={"static": True})
    block_size: int = field(metadata={"static": True})
    num_inner: int = field(metadata={"static": True})
    """If not 0, the batch holds this many resamples of each resample instead."""

    def __call__(self) -> Any:
        xp, n = self.data.__array_namespace__(), len(self.data)
        numbers, blocks = self.first + xp.arange(self.size)[:, None], -(-n // self.block_size)
        rows = _below(n, self.states[:1], numbers // max(self.num_inner, 1), blocks)
        if self.num_inner:  # whole blocks as they were laid: one that spanned a joint would have lost its dependence
            rows = xp.take_along_axis(rows, _below(blocks, self.states[1:], numbers, blocks), axis=1)
        if self.block_size > 1:
            rows = (rows[:, :, None] + xp.arange(self.block_size)).reshape(self.size, -1)[:, :n]
            rows = xp.where(rows < n, rows, rows - n)
        if not isinstance(self.first, int) or self.first < 0:
            rows = xp.where(numbers < 0, xp.arange(n), rows)
        return xp.take(self.data, rows, axis=0, mode="clip")


def _below(bound: int, state: Any, numbers: Any, count: int) -> Any:
    """``count`` uniform integers from the stream with each number, by one multiplication of 32 bits each."""
    xp = numbers.__array_namespace__()
    bits = numbers_at(numbers_at(state, numbers.view(np.uint64)), xp.arange(-(-count // 2), dtype=np.uint64))
    return (bits.view(np.uint32).astype(np.uint64) * bound >> 32).view(np.int64)[:, :count]


@dataclass(frozen=True)
class Resampler:
    """The circular block bootstrap (Politis and Romano, 1992), which for blocks of one is Efron's."""

    data: np.ndarray
    block_size: int
    count: int
    states: np.ndarray

    def evaluate(self, statistic: Statistic) -> tuple[float, np.ndarray]:
        """The statistic of the sample and of each resample, by one compiled code so that ties are exact."""
        values = self._values(statistic, -1, self.count + 1, 0)
        return float(values[0]), values[1:]

    def inner_errors(self, statistic: Statistic, num_inner: int) -> np.ndarray:
        """The bootstrap standard error of the statistic of each resample."""
        step = 16 * statistic.batch_size
        errors = []
        for first in range(0, self.count, step):
            count = min(step, self.count - first) * num_inner
            values = self._values(statistic, first * num_inner, count, num_inner).reshape(-1, num_inner)
            errors.append((values - values[:, :1]).std(1, ddof=1))
        return np.concatenate(errors)

    def _values(self, statistic: Statistic, first: int, count: int, num_inner: int) -> np.ndarray:
        data, size = jax.device_put(self.data) if statistic.is_compiled else self.data, statistic.batch_size
        return statistic(lambda at: _Batch(data, self.states, first + at, size, self.block_size, num_inner), count)


def jackknife_groups(n: int, block_size: int) -> np.ndarray:
    """The rows to leave out in turn: each block, or for a large sample each of about a thousand groups of them.

    The groups are scattered, in case the rows are sorted, and are the same for every seed.
    """
    blocks = n // block_size
    in_each = -(-blocks // _MOST_GROUPS)
    groups = np.resize(np.random.default_rng(0).permutation(blocks), (-(-blocks // in_each), in_each))
    return (groups[:, :, None] * block_size + np.arange(block_size)).reshape(len(groups), -1)


def _given(samples: Any) -> Any:
    return samples


def jackknife(statistic: Statistic, data: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The statistic without each group of rows."""

    def batch(first: int) -> Partial:
        samples = np.ones((statistic.batch_size, len(data) - groups.shape[1], *data.shape[1:]))
        chosen = groups[first : first + len(samples)]
        kept = np.ones((len(chosen), len(data)), bool)
        np.put_along_axis(kept, chosen, False, axis=1)
        for sample, rows in zip(samples, kept):
            sample[:] = data[rows]
        return Partial(_given, samples)

    return statistic(batch, len(groups))
