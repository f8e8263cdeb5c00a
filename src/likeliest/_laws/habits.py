"""Models that treat their columns as NumPy arrays, which the row that is traced is not.

Such a model sizes a plate by a column's levels, or indexes a NumPy array with a column.
"""

import copy
import functools
import types
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.primitives import Messenger

from likeliest._jax.private import is_traced
from likeliest._laws.running import Model, call_by_name, standing_for

Levels = Callable[[str], np.ndarray]
"""The sorted values that a column takes in all the data."""

_LIBRARIES = ("jax", "numpy", "numpyro", "scipy")


def accommodated(model: Model, columns: Collection[str], levels: Levels) -> Model:
    """The model with NumPy arrays that a column can index, and with ``columns`` that know their ``levels``."""
    inner = _indexable(model)

    def wrapper(**given: Any) -> None:
        call_by_name(inner, given | {name: _knowing(given[name], functools.partial(levels, name)) for name in columns})

    return standing_for(model, wrapper)


def _knowing(rows: Any, levels: Callable[[], np.ndarray]) -> Any:
    """A copy for which ``np.unique``, ``max`` and ``set`` answer for all the data; not so what is computed from it."""
    column: Any = jnp.copy(rows) if is_traced(rows) else np.array(rows).view(_Indexable)
    base: Any = type(column)

    class Known(base):
        __slots__ = ()

        def max(self, *args: Any, **options: Any) -> Any:
            return levels()[-1] if self is column else base.max(self, *args, **options)

        def __iter__(self) -> Any:
            return iter(levels()) if self is column else base.__iter__(self)

        def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Any:
            is_asked = function is np.unique and self is column and len(args) == 1 and not options
            return levels() if is_asked else function.__wrapped__(*args, **options)

    column.__class__ = Known
    return column


class _Indexable(np.ndarray):
    def __getitem__(self, index: Any) -> Any:
        return jnp.asarray(np.asarray(self))[index] if is_traced(index) else super().__getitem__(index)


def _indexable(value: Any, depth: int = 4) -> Any:
    """A copy in which NumPy arrays are :class:`_Indexable`: those that a function is given, reads or writes out."""
    within = functools.partial(_indexable, depth=depth - 1)
    if type(value) is np.ndarray:
        return value.view(_Indexable)
    if value is np:
        makers = {name: functools.partial(_make, vars(np)[name]) for name in ("array", "asarray")}
        return types.SimpleNamespace(**vars(np) | makers)
    if depth and type(value) is dict:
        return {key: within(item) for key, item in value.items()}
    if isinstance(value, functools.partial):
        return functools.partial(_indexable(value.func, depth), *map(within, value.args), **_indexable(value.keywords))
    if isinstance(value, Messenger):
        value = copy.copy(value)
        value.fn = _indexable(value.fn, depth)
    elif depth and isinstance(value, types.FunctionType) and str(value.__module__).split(".")[0] not in _LIBRARIES:
        read = {name: within(value.__globals__[name]) for name in _names(value.__code__) & value.__globals__.keys()}
        cells = tuple(types.CellType(within(cell.cell_contents)) for cell in value.__closure__ or ())
        defaults = tuple(map(within, value.__defaults__ or ()))
        function = types.FunctionType(value.__code__, value.__globals__ | read, None, defaults, cells)
        function.__kwdefaults__ = _indexable(value.__kwdefaults__)
        return functools.update_wrapper(function, value)
    return value


def _make(maker: Callable[..., np.ndarray], *args: Any, **options: Any) -> Any:
    if len(args) == 1 and not options and isinstance(args[0], jax.Array):  # a column is an array already
        return args[0]
    return maker(*args, **options).view(_Indexable)


def _names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))
