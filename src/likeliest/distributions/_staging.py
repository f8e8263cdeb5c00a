"""Work on a user's function that runs at once if its numbers are known, and otherwise joins the caller's trace."""

import copy
import functools
import math
from collections.abc import Callable
from inspect import getfullargspec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from likeliest._data.rows import Shape
from likeliest._jax.compiling import compiled
from likeliest._jax.precision import require_float64
from likeliest._jax.private import eagerly, is_traced
from likeliest._jax.seeds import as_key
from likeliest._jax.traced import trace

Function = Callable[[Array], Any]
_MOST_NUMBERS = 10**9
# A set-up runs once, so optimising it would cost more than it saves. JAX 0.10's older emitters compile far sooner.
QUICK_TO_COMPILE = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1} | (
    {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
)


class CannotTrace(TypeError):
    """A user's function needs the value of its argument."""


class FunctionLaw(dist.Distribution):
    """A law given by a user's function, which every call reads afresh."""

    pytree_data_fields: tuple[str, ...] = ("_function", "_support")
    _function: Function
    _support: Any

    @property
    def support(self) -> Any:
        return self._support

    def _snapshot(self) -> Any:
        """The function as a pytree."""
        if _is_snapshot(self._function):
            return self._function
        return trace(lambda x: jnp.asarray(self._function(x), float), jax.ShapeDtypeStruct(self.shape(), float))

    def tree_flatten(self) -> Any:
        # As a static field the function would go stale in JAX's caches, and hide the tracers that it closes over.
        frozen = copy.copy(self)
        frozen._function = self._snapshot()
        return dist.Distribution.tree_flatten(frozen)

    def bulk_sampler(self) -> Callable[[Array, Shape], Array]:
        """``sample`` as a pytree, with its set-up done."""
        raise NotImplementedError

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        draws = self.bulk_sampler()(key, read_sample_shape(self, sample_shape))
        return draws.astype(int) if self.support.is_discrete else draws


def _is_snapshot(part: Any) -> bool:
    return hasattr(part, "calls_python")


def read_sample_shape(law: dist.Distribution, sample_shape: Shape) -> Shape:
    """A tuple, for draws that can fit in memory."""
    count = math.prod(map(int, law.shape(tuple(sample_shape))))
    if count > _MOST_NUMBERS:
        raise ValueError(f"sample_shape asks for {count:,} numbers, but the limit is {_MOST_NUMBERS:,}. Draw in parts.")
    return tuple(sample_shape)


def read_function(name: str, function: Any, shape: Shape, is_discrete: bool) -> tuple[Function, Shape]:
    """A user's function as one that takes floats, and the shape of its result."""
    require_float64()
    if not callable(function) or isinstance(function, dist.Distribution):
        raise TypeError(f"{name} must be a function of one observation, not {type(function).__name__}.")
    try:
        return function, jax.eval_shape(lambda x: jnp.asarray(function(x)), jax.ShapeDtypeStruct(shape, float)).shape
    except (TypeError, IndexError) as error:
        if is_discrete:  # it may index a table with the value
            return read_function(name, functools.partial(_at_integers, function), shape, False)
        if not isinstance(error, jax.errors.JAXTypeError):
            raise
        raise CannotTrace(
            f"{name} cannot be compiled. Write it with jax.numpy and jax.scipy in place of NumPy, SciPy and math, "
            "and with jnp.where in place of if."
        ) from error


def _at_integers(function: Function, x: Array) -> Any:
    return function(x.clip(-(2.0**62), 2.0**62).astype(int))


def as_floats(value: Any, shape: Shape) -> Any:
    """An array of floats of this shape, which is not made a tracer unless it is one."""
    xp = jnp if is_traced(value) else np
    return xp.broadcast_to(xp.asarray(value, float), shape)


def staged(function: Callable[..., Any]) -> Callable[..., Any]:
    """As :func:`compiled`, but its code is also kept when it is called under ``grad`` or ``vmap``."""
    outermost, nested = compiled(function), jax.jit(function, static_argnames=getfullargspec(function).kwonlyargs)
    return lambda *args, **static: (nested if is_traced(args) else outermost)(*args, **static)


def set_up(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile ``function(*args, thorough)``. Known arguments are worked on thoroughly, once for each content.

    Traced arguments may change at every step of a chain, so they get a lighter search.
    """
    light = jax.jit(functools.partial(function, thorough=False))

    @functools.lru_cache(maxsize=32)
    def thorough(structure: Any, *types: tuple[np.dtype, Shape]) -> Any:
        run = jax.jit(functools.partial(function, thorough=True), compiler_options=QUICK_TO_COMPILE)

        @functools.lru_cache(maxsize=16)
        def remembered(*contents: bytes) -> Any:
            arrays = (np.frombuffer(data, dtype).reshape(shape) for data, (dtype, shape) in zip(contents, types))
            with eagerly():
                return jax.device_get(run(*structure.unflatten(arrays)))

        return remembered

    def call(*args: Any) -> Any:
        if is_traced(args):
            return light(*args)
        arrays = list(map(np.asarray, jax.tree.leaves(args)))
        run = thorough(jax.tree.structure(args), *((array.dtype, array.shape) for array in arrays))
        if any(part.calls_python for part in jax.tree.leaves(args, _is_snapshot) if _is_snapshot(part)):
            run.cache_clear()  # what Python reads may have changed
        return run(*(array.tobytes() for array in arrays))

    return call


def over_batches(function: Function, shape: Shape, x: Array) -> Any:
    """Map a function of an array of ``shape`` over the leading axes of ``x``, and over those that it broadcasts to."""
    if x.shape == shape:
        return function(x)
    if x.ndim > len(shape):
        return jax.vmap(functools.partial(over_batches, function, shape))(x)
    axis = next(axis for axis in range(x.ndim) if x.shape[axis] != shape[axis])
    found = jax.vmap(lambda x: over_batches(function, shape, jnp.expand_dims(x, axis)), axis, axis)(x)
    return jax.tree.map(lambda y: y.squeeze(axis + 1), found)


@jax.custom_jvp
def with_gradient_of(value: Array, again: Array) -> Array:
    """``value``. The compiler drops the work on ``again``, which equals it, unless a gradient is asked for."""
    return value


with_gradient_of.defjvp(lambda primals, tangents: (with_gradient_of(*primals), tangents[1]))


def fast_key(key: Array) -> Array:
    """A key of the library's own generator, from a typed or legacy key of any other."""
    return as_key(jax.random.bits(key, (2,), np.uint32))
