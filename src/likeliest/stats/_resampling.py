"""Bootstrap and jackknife samples. Both work in blocks of consecutive rows; independent rows are blocks of one."""

import itertools
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from likeliest._runtime.seeds import as_key
from likeliest.stats._statistic import Statistic

_MOST_GROUPS = 1024


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Batch:
    """Consecutive resamples from number ``first`` on. Number -1 is the sample itself.

    A resample depends only on the key and its number, so it can be made again, and resampled in turn.
    """

    data: jax.Array
    bits: np.ndarray | jax.Array
    first: int
    size: int = field(metadata={"static": True})
    block_size: int = field(metadata={"static": True})
    num_inner: int = field(metadata={"static": True})
    """If not 0, the batch holds this many resamples of each resample instead."""

    def __call__(self) -> jax.Array:
        return jax.vmap(self._resample)(self.first + jnp.arange(self.size))

    def _resample(self, number: jax.Array) -> jax.Array:
        n, key = len(self.data), as_key(jnp.asarray(self.bits))
        blocks = -(-n // self.block_size)
        starts = _below(n, jax.random.fold_in(key, number // self.num_inner if self.num_inner else number), blocks)
        if self.num_inner:  # whole blocks as they were laid: one that spanned a joint would have lost its dependence
            starts = _take(starts, _below(blocks, jax.random.fold_in(jax.random.split(key)[0], number), blocks))
        rows = starts
        if self.block_size > 1:
            rows = (starts[:, None] + jnp.arange(self.block_size, dtype=np.uint32)).ravel()[:n]
            rows = jnp.where(rows < n, rows, rows - n)
        return _take(self.data, jnp.where(number < 0, jnp.arange(n, dtype=np.uint32), rows))


def _below(bound: int, key: jax.Array, count: int) -> jax.Array:
    """Uniform integers by one multiplication, where ``randint`` takes two draws and three divisions."""
    return ((jax.random.bits(key, (count,), np.uint32).astype(np.uint64) * bound) >> 32).astype(np.uint32)


def _take(array: jax.Array, rows: jax.Array) -> jax.Array:
    return array.at[rows].get(mode="promise_in_bounds")


@dataclass(frozen=True)
class Resampler:
    """The circular block bootstrap (Politis and Romano, 1992), which for blocks of one is Efron's."""

    data: np.ndarray
    block_size: int
    count: int
    bits: np.ndarray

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
        data, size = jax.device_put(self.data), statistic.batch_size
        starts = itertools.count(first, size)
        return statistic((_Batch(data, self.bits, at, size, self.block_size, num_inner) for at in starts), count)


def jackknife_groups(n: int, block_size: int) -> np.ndarray:
    """The rows to leave out in turn: each block, or for a large sample each of about a thousand groups of them.

    The groups are scattered, in case the rows are sorted, and are the same for every seed.
    """
    blocks = n // block_size
    in_each = -(-blocks // _MOST_GROUPS)
    groups = np.resize(np.random.default_rng(0).permutation(blocks), (-(-blocks // in_each), in_each))
    return (groups[:, :, None] * block_size + np.arange(block_size)).reshape(len(groups), -1)


def jackknife(statistic: Statistic, data: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The statistic without each group of rows."""

    def batch(first: int) -> Partial:
        samples = np.zeros((statistic.batch_size, len(data) - groups.shape[1], *data.shape[1:]))
        chosen = groups[first : first + len(samples)]
        kept = np.ones((len(chosen), len(data)), bool)
        np.put_along_axis(kept, chosen, False, axis=1)
        for sample, rows in zip(samples, kept):
            sample[:] = data[rows]
        samples[len(chosen) :] = samples[0]
        return Partial(jnp.asarray, samples)

    return statistic(map(batch, itertools.count(0, statistic.batch_size)), len(groups))
