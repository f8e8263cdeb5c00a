"""``jax.jit`` for the library's hot loops, with XLA's slow CPU operations swapped for fast ones."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from likeliest._jax import variates, vector_math
from likeliest._jax.jaxprs import CALLS, apply_equation, run_jaxpr, within
from likeliest._jax.private import eagerly, is_traced

_REPLACEMENTS: dict[str, Callable[..., jax.Array]] = {
    "log": vector_math.log,
    "log1p": vector_math.log1p,
    "lgamma": vector_math.log_gamma,
    "atan": vector_math.atan,
    "atan2": vector_math.atan2,
    "erf_inv": vector_math.erf_inv,
    "random_gamma": variates.gamma,
}
# Below this many elements a replacement costs more to compile than it saves.
_LEAST_SIZE = 1024
_OPTIONS = {"xla_cpu_prefer_vector_width": 512}
# Each holds about 2 MB and 30 memory maps, and a process may have only 65,530 of those.
_MOST_EXECUTABLES = 128
_CONTROL_FLOW = {"scan": ["jaxpr"], "while": ["cond_jaxpr", "body_jaxpr"], "cond": ["branches"]}
_LINEAR_ALGEBRA = {"cholesky", "eigh", "lu", "qr", "svd", "triangular_solve"}


def _is_matrix_batch(equation: core.JaxprEqn) -> bool:
    matrices: Any = equation.invars[0].aval if equation.primitive.name in _LINEAR_ALGEBRA else None
    return matrices is not None and math.prod(matrices.shape[:-2]) > 8


def _one_matrix_at_a_time(equation: core.JaxprEqn, inputs: Sequence[jax.Array]) -> list[jax.Array]:
    """JAX 0.10 splits a batch of matrices among the threads that wait for it, which deadlocks on two cores."""
    batch = inputs[0].shape[:-2]
    flat = [matrices.reshape(-1, *matrices.shape[-2:]) for matrices in inputs]
    outputs = jax.lax.map(lambda matrices: apply_equation(equation, matrices), flat)
    return [output.reshape(*batch, *output.shape[1:]) for output in outputs]


def _is_slow(equation: core.JaxprEqn) -> bool:
    if equation.primitive.name not in _REPLACEMENTS:
        return False
    output: Any = equation.outvars[0].aval
    if equation.primitive.name.startswith("atan"):
        return output.dtype.kind == "f"  # on 512-bit vectors, JAX 0.10's own gives 0 for half of the elements
    return output.dtype == np.float64 and math.prod(output.shape) >= _LEAST_SIZE


def _holds_slow(equation: core.JaxprEqn) -> bool:
    return any(_is_slow(step) or _is_matrix_batch(step) for step in within(equation))


def _rewrite(closed: Any) -> Any:
    if isinstance(closed, tuple):
        return tuple(map(_rewrite, closed))
    return jax.make_jaxpr(lambda *inputs: _run(closed, inputs))(*closed.in_avals)


def _run(closed: Any, arguments: Sequence[Any]) -> list[Any]:
    return run_jaxpr(closed, arguments, _step)


def _step(equation: core.JaxprEqn, inputs: list[Any]) -> list[Any]:
    name = equation.primitive.name
    if _is_slow(equation):
        options = {"log_space": equation.params["log_space"]} if name == "random_gamma" else {}
        return _run(jax.make_jaxpr(functools.partial(_REPLACEMENTS[name], **options))(*inputs), inputs)
    if _is_matrix_batch(equation):
        return _one_matrix_at_a_time(equation, inputs)
    if name in CALLS and _holds_slow(equation):
        return _run(equation.params[CALLS[name]], inputs)
    if name in _CONTROL_FLOW and _holds_slow(equation):
        return apply_equation(
            equation, inputs, **{part: _rewrite(equation.params[part]) for part in _CONTROL_FLOW[name]}
        )
    return apply_equation(equation, inputs)


@functools.lru_cache(maxsize=_MOST_EXECUTABLES)
def _executable(function: Callable[..., Any], signature: Hashable, **static: Any) -> Callable[..., Any]:
    """A ``jit`` for one signature alone, so that JAX frees its code when it leaves this cache."""

    @functools.wraps(function)
    def accelerated(*args: Any) -> Any:
        if jax.default_backend() != "cpu":
            return function(*args, **static)
        closed, output = jax.make_jaxpr(functools.partial(function, **static), return_shape=True)(*args)
        return jax.tree.unflatten(jax.tree.structure(output), _run(closed, jax.tree.leaves(args)))

    return jax.jit(accelerated, compiler_options=_OPTIONS)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile ``function``, whose keyword-only arguments are static. Only the code used most recently is kept.

    Given tracers, it is the plain function, and becomes a part of its caller's code.
    """

    @functools.wraps(function)
    def call(*args: Any, **static: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        if is_traced(leaves):
            return function(*args, **static)
        signature = structure, *(getattr(leaf, "shape", ()) for leaf in leaves)
        with eagerly():
            return _executable(function, signature, **static)(*args)

    return call


def materialise(compute: Callable[[], Any], always: jax.Array) -> Any:
    """Compute an array once and store it, where XLA would compute it again for each of its readers.

    ``always`` must be true in a way that the compiler cannot see. XLA drops optimisation barriers
    before it fuses on a CPU, but it never fuses across a conditional.
    """
    return jax.lax.cond(always, compute, lambda: jax.tree.map(jax.numpy.zeros_like, jax.eval_shape(compute)))
