"""Work on a user's function that runs at once if its numbers are known, and otherwise joins the caller's trace."""

import copy
import functools
from collections.abc import Callable, Hashable, Sequence
from inspect import getfullargspec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.extend.core import take_current_trace

from likeliest._jax.compiling import compiled
from likeliest._jax.precision import require_float64
from likeliest._jax.seeds import as_key
from likeliest._jax.traced import Traced, trace
from likeliest._laws.protocol import Shape

_TRACING_ERRORS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)
# A set-up runs once, so optimising it would cost more than it saves. JAX 0.10's older emitters compile far sooner.
QUICK_TO_COMPILE = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1} | (
    {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
)


class CannotTrace(TypeError):
    """A user's function needs the value of its argument."""


class FunctionLaw(dist.Distribution):
    """A law given by a user's function, which every call reads afresh."""

    pytree_data_fields: tuple[str, ...] = ("_function", "_support")
    _function: Callable[[Array], Any]
    _support: Any

    @property
    def support(self) -> Any:
        return self._support

    def tree_flatten(self) -> Any:
        # As a static field the function would go stale in JAX's caches, and hide the tracers that it closes over.
        frozen = copy.copy(self)
        if not isinstance(self._function, Traced):
            frozen._function = trace(self._function, self._example())
        return dist.Distribution.tree_flatten(frozen)

    def _example(self) -> jax.ShapeDtypeStruct:
        """What the function is called with."""
        raise NotImplementedError

    def bulk_sampler(self) -> Callable[[Array, Shape], Array]:
        """``sample`` as a pytree, with its set-up done."""
        raise NotImplementedError

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        draws = self.bulk_sampler()(key, tuple(sample_shape))
        return draws.astype(int) if self.support.is_discrete else draws


def read_function(name: str, function: Any, shape: Shape, is_discrete: bool) -> tuple[type, Shape]:
    """The type of argument that a user's function takes, and the shape of its result."""
    require_float64()
    if not callable(function) or isinstance(function, dist.Distribution):
        raise TypeError(f"{name} must be a function of one observation, not {type(function).__name__}.")

    def result_shape(kind: type) -> Shape:
        return jax.eval_shape(lambda x: jnp.asarray(function(x), float), jax.ShapeDtypeStruct(shape, kind)).shape

    try:
        try:
            return float, result_shape(float)
        except (TypeError, IndexError):
            if not is_discrete:
                raise
            return int, result_shape(int)  # it may index a table with the value
    except _TRACING_ERRORS as error:
        raise CannotTrace(
            f"{name} cannot be compiled. Write it with jax.numpy and jax.scipy in place of NumPy, SciPy and math, "
            "and with jnp.where in place of if."
        ) from error


def is_known(values: Any) -> bool:
    """Whether a pytree holds numbers only, and no tracers."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def as_floats(value: Any) -> Any:
    """An array of floats, which is not made a tracer unless it is one."""
    return np.asarray(value, float) if is_known(value) else value.astype(float)


def staged(function: Callable[..., Any]) -> Callable[..., Any]:
    """A :func:`kernel` that may also be called under JAX's transformations."""
    outermost, nested = compiled(function), jax.jit(function, static_argnames=getfullargspec(function).kwonlyargs)

    @functools.wraps(function)
    def call(*args: Any, **static: Any) -> Any:
        if not is_known(args):
            return nested(*args, **static)
        with take_current_trace():
            return outermost(*args, **static)

    return call


class _Content:
    """A pytree that is compared by its structure and numbers."""

    def __init__(self, tree: Any) -> None:
        leaves, structure = jax.tree.flatten(tree)
        self.tree = tree
        self.key: Hashable = structure, tuple((a.dtype, a.shape, a.tobytes()) for a in map(np.asarray, leaves))

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: Any) -> bool:
        return self.key == other.key


def set_up(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile ``function(*args, thorough)``. Known arguments are worked on thoroughly, once for each content.

    Traced arguments may change at every step of a chain, so they get a lighter search.
    """
    light = jax.jit(functools.partial(function, thorough=False))
    full = jax.jit(functools.partial(function, thorough=True), compiler_options=QUICK_TO_COMPILE)

    @functools.lru_cache(maxsize=32)
    def remembered(content: _Content) -> Any:
        with take_current_trace():
            return jax.device_get(full(*content.tree))

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if not is_known(args):
            return light(*args)
        parts = jax.tree.leaves(args, is_leaf=lambda part: isinstance(part, Traced))
        is_opaque = any(isinstance(part, Traced) and part.calls_python for part in parts)
        return (remembered.__wrapped__ if is_opaque else remembered)(_Content(args))

    return call


def over_batches(function: Callable[[Array], Any], shape: Shape, x: Array) -> Any:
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


@with_gradient_of.defjvp
def _gradient_of_second(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return with_gradient_of(*primals), tangents[1]


def fast_key(key: Array) -> Array:
    """A key of the library's own generator, from a typed or legacy key of any other."""
    return as_key(jax.random.bits(key, (2,), np.uint32))


def first_fault(*checks: Sequence[Any]) -> Array:
    """The number, from 1, of the first check that holds anywhere, or else 0, and four figures from that place.

    A check is a mask followed by the figures for its message.
    """
    rows = [
        jnp.stack(jnp.broadcast_arrays(number * mask, *figures, *[0.0] * (4 - len(figures))), -1, dtype=float)
        for number, (mask, *figures) in enumerate(checks, 1)
    ]
    table = lax.stop_gradient(jnp.concatenate([row.reshape(-1, 5) for row in rows]))
    return table[(table[:, 0] > 0).argmax()]


@functools.cache
def _raiser(error: type[Exception], messages: tuple[str, ...]) -> Callable[[Any], np.ndarray]:
    def raise_first(faults: Any) -> np.ndarray:
        for number, *figures in np.reshape(np.asarray(faults), (-1, 5)):
            if number:
                raise error(messages[int(number) - 1].format(*figures))
        return np.zeros(faults.shape)

    return raise_first


def refuse(error: Any, messages: tuple[str, ...], fault: Any, value: Any = None) -> Any:
    """``value``, unless there is a fault. Compiled code raises when it runs, and JAX wraps the error in its own."""
    raise_first = _raiser(error, messages)
    if is_known(fault):
        raise_first(fault)
        return value

    def report(fault: Array) -> Array:
        return jax.pure_callback(raise_first, jax.ShapeDtypeStruct((5,), float), fault, vmap_method="expand_dims")

    # Under vmap a conditional would always call Python; a loop does so only if some element needs it.
    cleared = lax.while_loop(lambda fault: fault[0] > 0, report, lax.stop_gradient(fault))
    return jnp.where(cleared[0] == 0, value, jnp.nan)
