"""The cells of a study, and the criteria that are compared in them."""

import collections
import hashlib
import inspect
import itertools
import json
import math
import re
from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions.util import lazy_property

from likeliest._simulation.outcomes import Rule
from likeliest.criteria._criterion import Criterion
from likeliest.criteria._names import read_criterion

RESERVED = (
    *("criterion", "versus", "candidate", "risk", "standard_error", "low", "high", "picked", "coverage"),
    *("coverage_error", "difference", "difference_error", "unconverged", "assumed_ties", "num_replicates"),
)
_MOST_CELLS = 10**5


class Point(NamedTuple):
    """One cell: the labels that it goes by, and the arguments of the scenario function."""

    labels: dict[str, Any]
    arguments: dict[str, Any]

    @property
    def key(self) -> str:
        """The same for 10 and 10.0, and whatever the order of the axes."""
        plain = {n: int(v) if isinstance(v, float) and v.is_integer() else v for n, v in self.labels.items()}
        return json.dumps(plain, sort_keys=True)

    @property
    def entropy(self) -> tuple[int, ...]:
        return tuple(np.frombuffer(hashlib.sha256(self.key.encode()).digest()[:16], "<u4").tolist())

    def __str__(self) -> str:
        return ", ".join(f"{name}={label!r}" for name, label in self.labels.items())


def _label(value: Any) -> Any:
    """A number or text that stands for a value, and is the same in every run."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic | jax.Array) else value
    return value if isinstance(value, int | float | str) else _text(value)


def _text(value: Any) -> str:
    """Like ``repr``, but with no address, and nothing in the order of its hash."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic | jax.Array) else value
    if isinstance(value, dist.Distribution | dist.transforms.Transform):
        return f"{type(value).__name__}({', '.join(_text(getattr(value, name)) for name in _parameters(value))})"
    if isinstance(value, Set):
        return f"{{{', '.join(sorted(map(_text, value)))}}}"
    if type(value) is dict:
        return f"{{{', '.join(f'{_text(key)}: {_text(item)}' for key, item in value.items())}}}"
    if type(value) is list:
        return f"[{', '.join(map(_text, value))}]"
    if type(value) is tuple:
        return f"({', '.join(map(_text, value))}{',' * (len(value) == 1)})"
    text = getattr(value, "__name__", None) or re.sub(r" at 0x\w+", "", repr(value))
    return re.sub(r"(?<={)[^{}:]+(?=})", lambda members: ", ".join(sorted(members[0].split(", "))), text)


def _parameters(value: Any) -> list[str]:
    """The constructor's, in its order. If some are not kept under their own names, the other attributes follow."""
    taken = [name for name in inspect.signature(type(value)).parameters if name != "validate_args"]
    if not all(name in dir(value) for name in taken):
        taken += sorted(name for name in vars(value) if name not in taken and not name.startswith("_"))
    is_derived = [isinstance(inspect.getattr_static(type(value), name, None), lazy_property) for name in taken]
    return [name for name, derived in zip(taken, is_derived) if not derived and name in dir(value)]


def read_grid(grid: Any) -> tuple[dict[str, list[Any]], list[Point]]:
    """The labels along each axis, and every combination of them."""
    if not isinstance(grid, Mapping):
        raise TypeError(f"grid must be a mapping such as {{'n': [10, 40]}}, not {type(grid).__name__}.")
    if not grid:
        raise ValueError("The grid is empty. Give it at least one axis, as in {'n': [10, 40]}.")
    axes = {}
    for name, values in grid.items():
        if not isinstance(name, str) or name in RESERVED:
            raise ValueError(f"A grid axis cannot be named {name!r}. Use text other than {', '.join(RESERVED)}.")
        if isinstance(values, str | Set) or not isinstance(values, Iterable):
            raise TypeError(
                f"The grid's axis {name!r} must be a list of values, not {values!r:.60}. Write [value] for one."
            )
        pairs = values.items() if isinstance(values, Mapping) else ((value, value) for value in values)
        axes[name] = [
            (_label(label), value.item() if isinstance(value, np.generic) else value)
            for label, value in itertools.islice(pairs, _MOST_CELLS + 1)
        ]
        if not axes[name]:
            raise ValueError(f"The grid is empty: its axis {name!r} has no values. Give it at least one.")
        (label, count), *_ = collections.Counter(label for label, _ in axes[name]).most_common(1)
        if count > 1:
            raise ValueError(
                f"The grid's axis {name!r} has {label!r} twice. Drop one, or pass a mapping from names to values."
            )
    if math.prod(map(len, axes.values())) > _MOST_CELLS:
        raise ValueError(f"The grid has more than {_MOST_CELLS:,} cells. Split the study.")
    points = [Point(*(dict(zip(axes, side)) for side in zip(*cell))) for cell in itertools.product(*axes.values())]
    return {name: [label for label, _ in pairs] for name, pairs in axes.items()}, points


def read_criteria(criteria: Any) -> dict[str, Rule]:
    """The rules by name."""
    if isinstance(criteria, str | Criterion) or callable(criteria):
        criteria = [criteria]
    rules: dict[str, Rule] = {}
    for name, given in criteria.items() if isinstance(criteria, Mapping) else ((None, own) for own in criteria):
        function, target = (
            given if isinstance(given, tuple) else (given, "predictive") if callable(given) else (None, given)
        )
        criterion = read_criterion(target)
        if function is not None:
            try:
                inspect.signature(function).bind(None, None)
            except TypeError:
                raise TypeError(
                    f"A criterion's function must take (samples, hypothesis); {function!r} does not."
                ) from None
        name = str(
            name
            or (getattr(getattr(function, "func", function), "__name__", "function") if function else criterion.name)
        )
        if name in rules:
            raise ValueError(f"Two criteria are named {name!r}. Pass a mapping from names to criteria.")
        rules[name] = Rule(criterion, function)
    if not rules:
        raise ValueError("criteria is empty. Give at least one, such as 'predictive'.")
    return rules
