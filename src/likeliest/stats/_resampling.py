"""Bootstrap and jackknife samples. Both work in blocks of consecutive rows; independent rows are blocks of one."""

from collections.abc import Callable

import numpy as np

from likeliest._numerics.blocks import map_blocks
from likeliest.stats._ends import spread
from likeliest.stats._statistic import OfEach, batch_size

NUM_INNER, _MOST_GROUPS = 64, 1024


def bootstrap(statistic: OfEach, data: np.ndarray, block_size: int, count: int, entropy: tuple[int, ...]) -> np.ndarray:
    """The statistic of each resample of the circular block bootstrap, which for blocks of one is Efron's."""
    rng, n = np.random.default_rng(entropy), len(data)

    def of_batch(numbers: np.ndarray) -> np.ndarray:
        return statistic(_laid_out(data, _below(n, rng, len(numbers), -(-n // block_size)), block_size, n))

    return _in_batches(of_batch, np.arange(count), data)


def inner_errors(statistic: OfEach, block_size: int, rng: np.random.Generator, samples: np.ndarray) -> np.ndarray:
    """The bootstrap standard error of the statistic of each resample."""
    n, rows = samples.shape[1], samples.reshape(-1, *samples.shape[2:])

    def of_batch(firsts: np.ndarray) -> np.ndarray:
        # Whole blocks as they were laid: one that spanned a joint would have lost its dependence.
        starts = firsts[:, None] + block_size * _below(n // block_size, rng, len(firsts), -(-n // block_size))
        return statistic(_laid_out(rows, starts, block_size, n))

    values = _in_batches(of_batch, np.arange(0, len(rows), n).repeat(NUM_INNER), samples[0])
    return spread(values.reshape(-1, NUM_INNER))


def jackknife(read: Callable[[np.ndarray], OfEach], data: np.ndarray, block_size: int) -> np.ndarray:
    """The statistic without each block, or for a large sample without each of about a thousand groups of them.

    The groups are scattered, in case the rows are sorted, and are the same for every seed.
    """
    blocks = len(data) // block_size
    in_each = -(-blocks // _MOST_GROUPS)
    groups = np.resize(np.random.default_rng(0).permutation(blocks), (-(-blocks // in_each), in_each))
    left_out = (groups[:, :, None] * block_size + np.arange(block_size)).reshape(len(groups), -1)
    statistic = read(np.delete(data, left_out[0], 0))
    return _in_batches(lambda batch: statistic(np.stack([np.delete(data, rows, 0) for rows in batch])), left_out, data)


def _in_batches(function: OfEach, items: np.ndarray, sample: np.ndarray) -> np.ndarray:
    batches = -(-len(items) // batch_size(sample))
    return map_blocks(function, items, -(-len(items) // batches))  # even batches need little padding


def _laid_out(data: np.ndarray, starts: np.ndarray, block_size: int, n: int) -> np.ndarray:
    if block_size > 1:
        starts = (starts[:, :, None] + np.arange(block_size)).reshape(len(starts), -1)[:, :n]
    return data.take(starts, axis=0, mode="wrap")


def _below(bound: int, rng: np.random.Generator, count: int, length: int) -> np.ndarray:
    """Rows of uniform integers, by one multiplication of 32 bits each, which is faster than ``rng.integers``."""
    numbers = rng.bit_generator.random_raw((count, -(-length // 2))).view(np.uint32).astype(np.int64)
    numbers *= bound
    numbers >>= 32
    return numbers[:, :length]
