"""What must stay the same about a criterion for stored outcomes to be its own."""

import functools
import hashlib
import inspect
import sysconfig
from collections.abc import Iterator, Mapping, Set
from types import CodeType
from typing import Any

import numpy as np

from likeliest._simulation.rules import Rule

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_DEEPEST = 8


def describe(rule: Rule) -> str:
    """The criterion's name, with a hash of a user's function: its code and the values that it reads."""
    if rule.function is None:
        return rule.target
    digest = hashlib.sha256()
    for part in _parts(rule.function, set(), _DEEPEST):
        digest.update(part if isinstance(part, bytes) else f"{part};".encode())
    return f"{rule.target} {digest.hexdigest()[:16]}"


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _contents(function: Any) -> list[Any]:
    """A list that the function appends to is a log, and is left out."""
    codes = list(_codes(function.__code__))
    names = [name for code in codes for name in code.co_names]
    read = [*inspect.getclosurevars(function).nonlocals.values(), *(function.__globals__.get(name) for name in names)]
    read = [value for value in read if not (isinstance(value, list) and "append" in names)]
    steps = [(code.co_code, [own for own in code.co_consts if not isinstance(own, CodeType)]) for code in codes]
    return [steps, names, function.__defaults__, function.__kwdefaults__, read]


def _parts(value: Any, seen: set[int], depth: int) -> Iterator[Any]:
    inner: Any = ()
    if isinstance(value, bytes | str | int | float | complex | None):
        yield value
    elif hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        yield array.tobytes() if array.dtype != object else repr(array.tolist())
    elif isinstance(value, Set):
        yield sorted(map(repr, value))
    elif isinstance(value, Mapping | list | tuple):
        inner = value.items() if isinstance(value, Mapping) else value
    elif isinstance(value, functools.partial):
        inner = value.func, value.args, value.keywords
    elif inspect.ismethod(value):
        inner = value.__func__, value.__self__
    elif id(value) not in seen:
        seen.add(id(value))
        is_own = inspect.isfunction(value) and not (
            value.__code__.co_filename.startswith(_INSTALLED) or value.__module__.startswith("likeliest.")
        )
        if is_own:
            inner = _contents(value)
        elif hasattr(value, "__name__"):
            yield value.__name__
            inner = [getattr(value, "__wrapped__", None)]
        else:
            yield type(value).__name__
            inner = getattr(value, "__dict__", None), type(value).__call__ if callable(value) else None
    for item in inner if depth else ():
        yield from _parts(item, seen, depth - 1)
