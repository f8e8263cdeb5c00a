"""A user's statistic, evaluated on many resamples in batches of bounded size.

XLA's sort takes dozens of times as long as NumPy's vectorised one. So the compiled statistic stops at each
sort, hands its operand to NumPy, and goes on from the result. That serves whatever is built on a sort: medians,
quantiles, trimmed means, and any function of them.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from likeliest._jax.compiling import compiled, materialise
from likeliest._jax.traced import Traced, apply_equation, run_jaxpr, trace

_NUMBERS_AT_ONCE, _LARGEST_BATCH = 2**18, 1024
_MOST_STOPS = 8  # each one is compiled apart

Batch = Callable[[], Any]
"""A pytree that makes some samples, on the first axis of an array."""


def _median(samples: np.ndarray, axis: int) -> np.ndarray:
    count = samples.shape[axis]
    return np.sort(samples, axis).take([(count - 1) // 2, count // 2], axis).mean(axis)


# On a small sample these finish in NumPy long before XLA has compiled them, as it must for each size of sample.
_IN_NUMPY = ((jnp.mean, np.mean), (jnp.median, _median), (jnp.std, np.std), (jnp.var, np.var))
_SMALL_SAMPLE, _NUMBERS_IN_CACHE = 300, 2**15


@dataclass(frozen=True)
class Statistic:
    """A function from rows of one shape to a number, and how many samples it is given at once."""

    function: Any
    """A ``Traced`` function of one sample, or a NumPy reduction."""
    batch_size: int

    @property
    def is_compiled(self) -> bool:
        return isinstance(self.function, Traced)

    def __call__(self, batch_from: Callable[[int], Batch], count: int) -> np.ndarray:
        """The value on samples 0 to ``count - 1``, given the batch that starts at each number."""
        batches = map(batch_from, range(0, count, self.batch_size))
        if self.is_compiled:
            return np.concatenate(list(_compiled_values(self.function, batches)))[:count]
        with np.errstate(all="ignore"):
            return np.concatenate([self.function(batch().reshape(self.batch_size, -1), 1) for batch in batches])[:count]


def _compiled_values(function: Traced, batches: Iterator[Batch]) -> Iterator[np.ndarray]:
    buffers: list[np.ndarray] = []  # one for each sort, kept from batch to batch
    for batch in batches:
        for done in itertools.count():
            unsorted, values = _advance(function, batch, buffers[:done], True)
            if unsorted is None:
                break
            if done == len(buffers):
                buffers.append(_aligned_like(unsorted))
            buffers[done][...] = np.asarray(unsorted)
            buffers[done].sort()
        yield np.array(values)


def _aligned_like(array: jax.Array) -> np.ndarray:
    """JAX reads an array in place if it starts on a cache line, and otherwise copies it."""
    raw = np.empty(array.nbytes + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)


def read_statistic(function: Callable[..., Any], shape: tuple[int, ...], name: str) -> Statistic:
    """Prepare ``function`` for samples of this shape. ``name`` is what errors call it."""
    for original, reduction in _IN_NUMPY:
        if function is original and math.prod(shape) <= _SMALL_SAMPLE:
            return Statistic(reduction, _NUMBERS_IN_CACHE // math.prod(shape))
    outputs = []

    def scalar(rows: jax.Array) -> jax.Array:
        outputs.append(jnp.asarray(function(rows)))
        return outputs[0].ravel()[0].real.astype(float)

    try:
        traced = trace(scalar, jax.ShapeDtypeStruct(shape, float))
    except (TypeError, IndexError, ValueError, AttributeError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise TypeError(
            f"{name} cannot be compiled by JAX for a float array of shape {shape}: {reason}. "
            "Write it with jax.numpy (jnp.median, not np.median), for any number of rows, and with jnp.where or "
            "where= in place of an if or a boolean index."
        ) from error
    if outputs[0].size != 1 or outputs[0].dtype.kind == "c":
        raise ValueError(
            f"{name} must return one real number (a scalar), not an array of shape {outputs[0].shape} and type "
            f"{outputs[0].dtype}. Ask for one interval for each component."
        )
    largest = max(math.prod(shape), _largest_array(traced.program.equations))
    return Statistic(traced, min(max(_NUMBERS_AT_ONCE // largest, 1), _LARGEST_BATCH))


def _largest_array(equations: Sequence[Any]) -> int:
    """A statistic of all pairs of rows needs far more room than its sample does."""
    inner = (_largest_array(jaxpr.eqns) for step in equations for jaxpr in core.jaxprs_in_params(step.params))
    return max([1, *inner, *(getattr(variable.aval, "size", 1) for step in equations for variable in step.outvars)])


@compiled
def _advance(function: Traced, batch: Batch, ordered: list[jax.Array], always: jax.Array) -> tuple[Any, Any]:
    """Given the results of the first few sorts: the operand of the next one, or else the statistic's values."""
    known, waiting = iter(ordered), []

    def step(equation: core.JaxprEqn, inputs: list[Any]) -> list[Any]:
        if equation.primitive.name == "jit":
            return run_jaxpr(equation.params["jaxpr"], inputs, step)
        if equation.primitive.name == "sort" and len(inputs) == 1:
            axis = equation.params["dimension"]
            if (result := next(known, None)) is not None:
                return [jnp.moveaxis(result, -1, axis)]
            if len(ordered) < _MOST_STOPS:
                waiting.append(jnp.moveaxis(inputs[0], axis, -1))
        return apply_equation(equation, inputs)

    samples = materialise(lambda: batch(), always)
    (values,) = run_jaxpr(jax.make_jaxpr(jax.vmap(lambda rows: function(rows)))(samples), [samples], step)
    return (waiting[0], None) if waiting else (None, values)
