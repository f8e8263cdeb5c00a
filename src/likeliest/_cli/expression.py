"""Distributions written as text, such as ``Normal(734.5, 79)``. The text is parsed and never evaluated."""

import ast
import difflib
import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import numpyro.distributions as dist

_LONGEST = 100_000
_CONSTANTS = {"inf": math.inf, "pi": math.pi, "e": math.e}
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
_EXAMPLE = "Write a NumPyro distribution with numbers for its parameters, such as 'Normal(0, 1)'."


def _constructors() -> dict[str, Callable[..., Any]]:
    """NumPyro's distributions, the capitalised functions that build them, and its transforms."""
    found = {name: getattr(dist, name) for name in dist.__all__ if name[0].isupper()}
    return found | {name: getattr(dist.transforms, name) for name in dist.transforms.__all__ if name[0].isupper()}


def parse_distribution(text: str) -> dist.Distribution:
    """The distribution that ``text`` describes."""
    if len(text) > _LONGEST:
        raise ValueError(f"The distribution is longer than {_LONGEST:,} characters. Put it in a model file.")
    try:
        result = _build(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError, ArithmeticError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else error
        raise ValueError(f"Cannot read {text[:80]!r}: {reason}. {_EXAMPLE}") from None
    if not isinstance(result, dist.Distribution):
        raise ValueError(f"{text[:80]!r} is not a distribution. {_EXAMPLE}")
    return result


def _build(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.Name(id=name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            return -_number(operand) if isinstance(sign, ast.USub) else _number(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
            return _ARITHMETIC[type(op)](_number(left), _number(right))
        case ast.List(elts=items) | ast.Tuple(elts=items):
            values = [_build(item) for item in items]
            is_numeric = all(isinstance(value, int | float | np.ndarray) for value in values)
            return np.array(values, dtype=float) if is_numeric else values
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(value=ast.Name(id="dist"), attr=name)):
            return _call(name, node)
    raise ValueError(f"{ast.unparse(node)[:80]!r} is not allowed in a distribution. {_EXAMPLE}")


def _number(node: ast.expr) -> float:
    value = _build(node)
    if not isinstance(value, int | float):
        raise ValueError(f"Arithmetic works only on numbers, not on {ast.unparse(node)[:80]!r}.")
    return value


def _call(name: str, node: ast.Call) -> Any:
    constructors = _constructors()
    spellings = {known.casefold(): known for known in constructors}
    if name.casefold() not in spellings:
        near = difflib.get_close_matches(name.casefold(), spellings, n=1)
        hint = f"Did you mean {spellings[near[0]]}?" if near else _EXAMPLE
        raise ValueError(f"NumPyro has no distribution named {name!r}. {hint}")
    name = spellings[name.casefold()]
    arguments = [_build(argument) for argument in node.args]
    named = {str(keyword.arg): _build(keyword.value) for keyword in node.keywords}
    try:
        return constructors[name](*arguments, **named)
    except (TypeError, ValueError, AssertionError, AttributeError, IndexError) as error:
        expected = [p for p in inspect.signature(constructors[name]).parameters if p != "validate_args"]
        raise ValueError(
            f"Cannot build {ast.unparse(node)[:80]}: {str(error).rstrip('.') or 'bad parameters'}. "
            f"{name} takes {', '.join(expected)}."
        ) from None
