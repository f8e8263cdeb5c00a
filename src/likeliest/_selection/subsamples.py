"""Judging samples of unequal sizes at one size."""

import numpy as np


def subsamples(n: int, size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Rows of indices, each without repeats, taken in turn from as many shuffles as it needs."""
    each = n // size
    shuffles = [rng.permutation(n)[: each * size].reshape(each, size) for _ in range(-(-count // each))]
    return np.vstack(shuffles)[:count] if count > 1 else np.arange(n)[None]
