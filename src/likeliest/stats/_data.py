"""One sample of finite numbers, from any of the forms in which users hold it."""

from typing import Any

import numpy as np

from likeliest._data.rows import Rows
from likeliest._data.samples import read_arrays


def read_data(x: Any, name: str = "x") -> np.ndarray:
    """``x`` in float64, with observations on the first axis and a table's columns on the second."""
    data = np.asarray(read_arrays([x], [name])[0][:], dtype=float)
    if not data.size:
        raise ValueError(f"{name} is empty. Pass a sample with observations on its first axis.")
    return Rows({name: data}, len(data), name).checked().columns[name]
