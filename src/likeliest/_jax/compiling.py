"""``jax.jit`` for the library's hot loops, with XLA's slow CPU operations swapped for fast ones."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from likeliest._jax import variates, vector_math
from likeliest._jax.traced import apply_equation, run_jaxpr

_REPLACEMENTS: dict[str, Callable[..., jax.Array]] = {
    "log": vector_math.log,
    "log1p": vector_math.log1p,
    "lgamma": vector_math.log_gamma,
    "pow": vector_math.power,
    "atan": vector_math.atan,
    "atan2": vector_math.atan2,
    "erf": vector_math.erf,
    "erf_inv": vector_math.erf_inv,
    "random_gamma": variates.gamma,
}
# Below this many elements a replacement costs more to compile than it saves.
_LEAST_SIZE = 1024
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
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
    if equation.primitive.name == "pow" and getattr(equation.invars[1], "val", None) in (-1, 0.5, 1, 2):
        return False  # XLA already turns these into one instruction
    output: Any = equation.outvars[0].aval
    if equation.primitive.name.startswith("atan"):
        return output.dtype.kind == "f"  # on 512-bit vectors, JAX 0.10's own gives 0 for half of the elements
    return output.dtype == np.float64 and math.prod(output.shape) >= _LEAST_SIZE


def _holds_slow(equation: core.JaxprEqn) -> bool:
    inner = (step for jaxpr in core.jaxprs_in_params(equation.params) for step in jaxpr.eqns)
    return _is_slow(equation) or _is_matrix_batch(equation) or any(map(_holds_slow, inner))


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
    if name in _CALLS and _holds_slow(equation):
        return _run(equation.params[_CALLS[name]], inputs)
    if name in _CONTROL_FLOW and _holds_slow(equation):
        return apply_equation(
            equation, inputs, **{part: _rewrite(equation.params[part]) for part in _CONTROL_FLOW[name]}
        )
    if name in ("checkpoint", "remat2") and _holds_slow(equation):
        return _run(
            jax.make_jaxpr(lambda *inputs: jax.core.eval_jaxpr(equation.params["jaxpr"], (), *inputs))(*inputs), inputs
        )
    return apply_equation(equation, inputs)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile ``function``, whose keyword-only arguments are static.

    The result is an outermost call: it may differentiate and vectorise inside, but nothing transforms it.
    """

    @functools.wraps(function)
    def accelerated(*args: Any, **static: Any) -> Any:
        if jax.default_backend() != "cpu":
            return function(*args, **static)
        closed, output = jax.make_jaxpr(functools.partial(function, **static), return_shape=True)(*args)
        return jax.tree.unflatten(jax.tree.structure(output), _run(closed, jax.tree.leaves(args)))

    code = function.__code__
    static_names = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    return jax.jit(accelerated, static_argnames=static_names, compiler_options={"xla_cpu_prefer_vector_width": 512})


def materialise(compute: Callable[[], Any], always: jax.Array) -> Any:
    """Compute an array once and store it, where XLA would compute it again for each of its readers.

    ``always`` must be true in a way that the compiler cannot see. XLA drops optimisation barriers
    before it fuses on a CPU, but it never fuses across a conditional.
    """
    return jax.lax.cond(always, compute, lambda: jax.tree.map(jax.numpy.zeros_like, jax.eval_shape(compute)))
