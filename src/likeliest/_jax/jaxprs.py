"""Running the operations of a traced function one at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from jax.extend import core

Step = Callable[[core.JaxprEqn, list[Any]], Any]

CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
"""The operations that call a function once, and the parameter that holds it."""


def apply_equation(equation: core.JaxprEqn, inputs: Sequence[Any], **changed: Any) -> list[Any]:
    """Run one operation of a jaxpr on new inputs."""
    primitive = equation.primitive
    with equation.ctx.manager:
        outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params | changed))
    return outputs if primitive.multiple_results else [outputs]


def run_equations(equations: Iterable[core.JaxprEqn], values: dict[Any, Any], outputs: Any, step: Step) -> list[Any]:
    """The values of the ``outputs``, given the ``values`` of the inputs."""

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for equation in equations:
        values.update(zip(equation.outvars, step(equation, [read(atom) for atom in equation.invars])))
    return [read(atom) for atom in outputs]


def run_jaxpr(closed: Any, arguments: Sequence[Any], step: Step) -> list[Any]:
    """Run a jaxpr, with ``step`` in place of :func:`apply_equation`."""
    jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))
    return run_equations(jaxpr.eqns, values, jaxpr.outvars, step)


def within(equation: core.JaxprEqn) -> Iterator[core.JaxprEqn]:
    """An operation and all that it holds, at any depth."""
    yield equation
    for jaxpr in core.jaxprs_in_params(equation.params):
        for inner in jaxpr.eqns:
            yield from within(inner)
