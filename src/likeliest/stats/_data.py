"""One sample of finite numbers, from any of the forms in which users hold it."""

from typing import Any

import numpy as np

from likeliest._data.samples import read_arrays


def read_data(x: Any, name: str = "x") -> np.ndarray:
    """``x`` in float64, with observations on the first axis and a table's columns on the second."""
    data = np.asarray(read_arrays([x], [name])[0][:], dtype=float)
    if not data.size:
        raise ValueError(f"{name} is empty. Pass a sample with observations on its first axis.")
    finite = np.isfinite(data)
    if not finite.all():
        first = np.unravel_index(finite.argmin(), data.shape)
        what = "a missing value" if np.isnan(data[first]) else "an infinite value"
        raise ValueError(f"{name} has {what} in row {first[0]}. Drop or replace such rows first.")
    return data
