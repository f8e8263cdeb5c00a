"""Bootstrap and jackknife samples. Both work in blocks of consecutive rows; independent rows are blocks of one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from likeliest.stats._ends import spread
from likeliest.stats._statistic import Statistic

_MOST_GROUPS = 1024


@dataclass(frozen=True)
class Resampler:
    """The circular block bootstrap (Politis and Romano, 1992), which for blocks of one is Efron's."""

    data: np.ndarray
    block_size: int
    count: int
    entropy: tuple[int, ...]

    def replicates(self, statistic: Statistic) -> np.ndarray:
        """The statistic of each resample."""
        return np.concatenate([statistic(self._laid_out(starts)) for starts in self._starts(statistic.batch_size)])

    def inner_errors(self, statistic: Statistic, num_inner: int) -> np.ndarray:
        """The bootstrap standard error of the statistic of each resample."""
        rng, size, errors = np.random.default_rng((*self.entropy, 1)), statistic.batch_size, []
        for starts in self._starts(size):
            blocks, values = starts.shape[1], []
            for parents in _batches(np.arange(len(starts)).repeat(num_inner), size):
                # Whole blocks as they were laid: one that spanned a joint would have lost its dependence.
                chosen = parents[:, None] * blocks + _below(blocks, rng, len(parents), blocks)
                values.append(statistic(self._laid_out(starts.take(chosen))))
            errors.append(spread(np.concatenate(values).reshape(-1, num_inner)))
        return np.concatenate(errors)

    def _starts(self, batch_size: int) -> Iterator[np.ndarray]:
        """The first row of each block of each resample, which are the same in every pass and at any batch size."""
        rng, n = np.random.default_rng(self.entropy), len(self.data)
        for first in range(0, self.count, batch_size):
            yield _below(n, rng, min(batch_size, self.count - first), -(-n // self.block_size))

    def _laid_out(self, rows: np.ndarray) -> np.ndarray:
        if self.block_size > 1:
            rows = (rows[:, :, None] + np.arange(self.block_size)).reshape(len(rows), -1)[:, : len(self.data)]
        return self.data.take(rows, axis=0, mode="wrap")


def _below(bound: int, rng: np.random.Generator, count: int, length: int) -> np.ndarray:
    """Rows of uniform integers, by one multiplication of 32 bits each, which is faster than ``rng.integers``."""
    numbers = rng.bit_generator.random_raw((count, -(-length // 2))).view(np.uint32).astype(np.int64)
    numbers *= bound
    numbers >>= 32
    return numbers[:, :length]


def jackknife(read: Callable[[np.ndarray], Statistic], data: np.ndarray, block_size: int) -> np.ndarray:
    """The statistic without each block, or for a large sample without each of about a thousand groups of them.

    The groups are scattered, in case the rows are sorted, and are the same for every seed.
    """
    blocks = len(data) // block_size
    in_each = -(-blocks // _MOST_GROUPS)
    groups = np.resize(np.random.default_rng(0).permutation(blocks), (-(-blocks // in_each), in_each))
    left_out = (groups[:, :, None] * block_size + np.arange(block_size)).reshape(len(groups), -1)
    statistic = read(np.delete(data, left_out[0], 0))
    batches = _batches(left_out, statistic.batch_size)
    return np.concatenate([statistic(np.stack([np.delete(data, rows, 0) for rows in batch])) for batch in batches])


def _batches(values: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (values[first : first + size] for first in range(0, len(values), size))
