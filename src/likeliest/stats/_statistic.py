"""A user's statistic, written with NumPy or with JAX, as a function of a batch of samples."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from likeliest._jax.compiling import compiled
from likeliest._jax.jaxprs import apply_equation, run_jaxpr
from likeliest._jax.traced import Traced, trace
from likeliest._numerics.blocks import map_blocks

_NUMBERS_AT_ONCE, _LARGEST_BATCH = 2**17, 1024
_LEAST_FOR_NUMPY_SORT = 100

OfEach = Callable[[np.ndarray], np.ndarray]
"""From samples, on the first axis of an array, to a number for each."""


def batch_size(sample: np.ndarray) -> int:
    """How many samples like this one are worked on at once."""
    return min(math.ceil(_NUMBERS_AT_ONCE / sample.size), _LARGEST_BATCH)


def _median(samples: np.ndarray, axis: int) -> np.ndarray:
    """Several times as fast as ``np.median``, whose partition is not vectorised."""
    count = samples.shape[axis]
    return np.sort(samples, axis).take([(count - 1) // 2, count // 2], axis).mean(axis)


_REDUCTIONS: list[tuple[Any, Any]] = [
    pair for xp in (np, jnp) for pair in ((xp.mean, np.mean), (xp.median, _median), (xp.std, np.std), (xp.var, np.var))
]


def read_statistic(function: Any, columns: list[Any], name: str, sample: np.ndarray) -> OfEach:
    """Prepare ``function`` for samples shaped like this one.

    It is given an array or, if it fails on that and the sample is a table, the columns by name.
    """
    if not callable(function):
        raise TypeError(f"{name} must be a function, such as np.median, not {function!r}.")

    def by_name(rows: Any) -> Any:
        return function(dict(zip(columns, rows.reshape(len(rows), -1).T)))

    errors = []
    for form in [function, by_name] if len(columns) == sample[0].size else [function]:
        try:
            return functools.partial(_one_number_each, _fastest(form, sample), name)
        except Exception as error:
            if isinstance(error, KeyError) and form is by_name:
                raise ValueError(f"{name} asks for the column {error}, but x has only {columns}.") from None
            errors.append(error)
    reason = str(errors[0]).partition("\n")[0].rstrip(".")
    raise TypeError(
        f"{name} fails on a float array of shape {sample.shape}: {reason}. Write it for any number of rows, and "
        "either without JAX, or with jax.numpy alone and jnp.where in place of an if or a boolean index."
    ) from errors[0]


def _one_number_each(statistic: OfEach, name: str, samples: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        values = statistic(samples)
    if values.size != len(samples) or values.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must return one real number (a scalar), not an array of shape {values.shape[1:]} and "
            f"type {values.dtype}. Ask for one interval for each component."
        )
    return values.ravel().astype(float)


def _fastest(function: Callable[..., Any], sample: np.ndarray) -> OfEach:
    """Reduce whole batches in NumPy; or else compile the function; or else call it on each sample."""
    if reduction := next((found for given, found in _REDUCTIONS if given is function), None):
        return lambda samples: reduction(samples.reshape(len(samples), -1), 1)
    shuffled = np.random.default_rng(0).permutation(sample)
    is_numpy = _runs_without_jax(function, probe := shuffled.copy())
    if np.array_equal(probe, shuffled) or not is_numpy:  # x.sort() works in place in NumPy, and does nothing in JAX
        try:
            traced = trace(lambda rows: jnp.asarray(function(rows)), jax.ShapeDtypeStruct(sample.shape, float))
            return lambda samples: map_blocks(functools.partial(_on_each, traced), samples, batch_size(sample))
        except Exception:
            if not is_numpy:
                raise
    return lambda samples: np.array([function(rows) for rows in samples.copy()])


def _runs_without_jax(function: Callable[..., Any], sample: np.ndarray) -> bool:
    """Uncompiled JAX must stay out of the loop over resamples, where it would compile for each shape that it met."""

    def call() -> None:
        with np.errstate(all="ignore"):
            function(sample)

    try:
        return not jax.make_jaxpr(call)().eqns
    except (TypeError, IndexError, AttributeError):
        return False


@compiled
def _on_each(function: Traced, samples: jax.Array) -> jax.Array:
    """One sample at a time, since a statistic of all pairs of rows needs far more room than its sample does."""
    program = jax.make_jaxpr(lambda rows: function(rows))(samples[0])
    return jax.lax.map(lambda rows: run_jaxpr(program, [rows], _with_numpy_sort)[0], samples)


def _with_numpy_sort(equation: Any, inputs: list[Any]) -> list[Any]:
    """XLA's sort, on which quantiles and trimmed means are built, takes dozens of times as long as NumPy's."""
    if equation.primitive.name == "jit":
        return run_jaxpr(equation.params["jaxpr"], inputs, _with_numpy_sort)
    if equation.primitive.name != "sort" or len(inputs) > 1 or inputs[0].size < _LEAST_FOR_NUMPY_SORT:
        return apply_equation(equation, inputs)
    values = jnp.moveaxis(inputs[0], equation.params["dimension"], -1)
    ordered = buffer_callback(_sort, jax.ShapeDtypeStruct(values.shape, values.dtype))(values)
    return [jnp.moveaxis(ordered, -1, equation.params["dimension"])]


def _sort(context: Any, output: Any, values: Any) -> None:
    np.asarray(output)[...] = np.sort(np.asarray(values))


def require_within_floats(statistic: OfEach, name: str, sample: np.ndarray, value: float, others: np.ndarray) -> None:
    """Refuse a value that underflow or overflow has spoilt, as it does the squares of data about 1e-300.

    That shows when a statistic follows a power of the units at ordinary magnitudes, and not at the sample's own.
    """
    exponents = np.frexp(np.abs(sample).max(0))[1]
    steps = np.where(np.abs(exponents) > 100, exponents // 64, 0)
    if not steps.any():
        return
    with np.errstate(all="ignore"):
        first, second, third = (np.log(abs(statistic(np.ldexp(sample, -k * steps)[None])[0])) for k in (64, 63, 62))
        is_power = abs(first - 2 * second + third) < 1e-9
        agrees = abs(first + 64 * (second - first) - np.log(abs(value))) < 1e-7
    if is_power and not (agrees and np.isfinite(others).all()):
        raise ValueError(
            f"{name} is {value:.4g} on x. To judge by its value in other units, it seems to underflow or "
            "overflow there or on a resample. Rescale x to numbers nearer 1, and scale the interval back."
        )
