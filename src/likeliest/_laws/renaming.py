"""Between two laws' columns, which may differ in name or in axes of length 1."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
from jax.tree_util import Partial

from likeliest._data.rows import Columns, Shape


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Renaming:
    pairs: tuple[tuple[str, Shape, str, Shape], ...] = field(metadata={"static": True})
    """Each column's own name and shape, then those that are wanted."""

    def to_wanted(self, rows: Columns) -> Columns:
        return {name: rows[own].reshape(-1, *shape) for own, _, name, shape in self.pairs}

    def to_own(self, rows: Columns) -> Columns:
        return {own: rows[name].reshape(-1, *shape) for own, shape, name, _ in self.pairs}

    def reading(self, density: Any) -> Any:
        """A function whose last argument is rows, made to take the wanted columns; or the reason that there is none."""
        return density if isinstance(density, str) else Partial(_reading, self, density)

    def writing(self, sampler: Any) -> Any:
        """The same for a function that returns rows."""
        return sampler if isinstance(sampler, str) else Partial(_writing, self, sampler)


def _reading(renaming: Renaming, density: Any, *arguments: Any) -> jax.Array:
    return density(*arguments[:-1], renaming.to_own(arguments[-1]))


def _writing(renaming: Renaming, sampler: Any, *arguments: Any) -> Columns:
    return renaming.to_wanted(sampler(*arguments))


def match_columns(own: Mapping[str, Shape], wanted: Mapping[str, Shape], where: str, other: str) -> Renaming:
    """Columns are matched by name, unless each side has only one."""
    names = list(zip(own, wanted)) if len(own) == len(wanted) == 1 else [(name, name) for name in wanted if name in own]

    def squeezed(shape: Shape) -> list[int]:
        return [size for size in shape if size != 1]

    if not len(names) == len(own) == len(wanted) or any(squeezed(own[a]) != squeezed(wanted[b]) for a, b in names):
        shown = [
            f"shape {next(iter(side.values()))}" if len(side) == 1 else f"columns {dict(side)}"
            for side in (own, wanted)
        ]
        raise ValueError(
            f"{where} gives observations of {shown[0]}, but {other} describes {shown[1]}. Give all the laws one shape."
        )
    return Renaming(tuple((a, own[a], b, wanted[b]) for a, b in names))
