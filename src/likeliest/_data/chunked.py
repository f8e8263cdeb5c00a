"""Arrays that are larger than memory, such as Dask's, read a chunk at a time."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from likeliest._data.rows import Shape

_LEAST_NUMBERS = 2**21  # small chunks are read several at once


@dataclass(frozen=True)
class Chunked:
    """Slices by rows are NumPy arrays. Reading them in order computes each chunk once."""

    array: Any
    shape: Shape
    edges: np.ndarray
    held: dict[int, np.ndarray]

    @classmethod
    def of(cls, array: Any) -> "Chunked":
        """From a Dask, Zarr or HDF5 array, or an xarray that wraps one."""
        array = array.data if hasattr(array, "dims") and hasattr(array, "coords") else array
        if np.isnan(array.shape).any():
            array = array.copy().compute_chunk_sizes()
        first, size = array.chunks[0], array.shape[0]
        ends = np.minimum(np.cumsum(first) if isinstance(first, tuple) else np.arange(first, size + first, first), size)
        least = max(_LEAST_NUMBERS // max(math.prod(array.shape[1:]), 1), 1)
        ends = ends[np.append(np.diff((ends - 1) // least) > 0, True)] if size else ends[:0]
        return cls(array, tuple(array.shape), np.append(0, ends), {})

    def reshape(self, *shape: int) -> "Chunked":
        """The same rows, each in another shape."""
        return dataclasses.replace(self, shape=(self.shape[0], *np.empty(self.shape[1:]).reshape(shape[1:]).shape))

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, step = rows.indices(self.shape[0])
        pieces = [np.empty((0, *self.array.shape[1:]), self.array.dtype)]
        for index in range(self.edges.searchsorted(start, "right") - 1, self.edges.searchsorted(stop)):
            low, high = self.edges[index : index + 2].tolist()
            if index not in self.held:
                self.held.clear()
                chunk = self.array[low:high]
                chunk = chunk.compute() if hasattr(chunk, "compute") else chunk
                self.held[index] = (
                    np.ma.filled(chunk.astype(float), np.nan) if np.ma.is_masked(chunk) else np.asarray(chunk)
                )
            pieces.append(self.held[index][max(start - low, 0) : stop - low])
        joined = np.concatenate(pieces)[::step]
        if stop == self.shape[0] or step > 1:  # or each of many samples would keep a chunk
            self.held.clear()
        return joined.reshape(len(joined), *self.shape[1:])
