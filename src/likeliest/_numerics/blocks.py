"""Running compiled code on arrays of any length, through blocks of one size."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def pad_rows(array: np.ndarray, size: int) -> np.ndarray:
    """An array lengthened with copies of its last row, which unlike zeros is surely a valid input."""
    if len(array) == size:
        return array
    padded = np.empty((size, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    padded[len(array) :] = array[-1]
    return padded


def map_blocks(function: Callable[[Any], Any], arrays: Any, size: int) -> Any:
    """``function`` on blocks of exactly ``size`` rows of a pytree of arrays, with the results joined and trimmed."""
    leaves, structure = jax.tree.flatten(arrays)
    count = len(leaves[0])
    results = [
        function(jax.tree.unflatten(structure, [pad_rows(leaf[start : start + size], size) for leaf in leaves]))
        for start in range(0, count, size)
    ]
    if len(results) == 1:
        return jax.tree.map(lambda result: np.asarray(result)[:count], results[0])
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)
