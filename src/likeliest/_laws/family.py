"""How a model depends on its parameters, once it has been read."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp

from likeliest._data.rows import Columns, Shape, length
from likeliest._jax.traced import Traced
from likeliest._laws.independence import as_one_row
from likeliest._laws.protocol import CannotSimulate, Parameters
from likeliest._laws.running import Reading

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RowDensity:
    """The log density of each row given the parameters, with its discrete latents summed out."""

    one_row: Traced
    latent_values: Columns
    """Every combination of the values of a row's latents, or nothing if it has none."""
    counted: tuple[str, ...] = field(metadata=_STATIC)
    observed: tuple[tuple[str, str], ...] = field(metadata=_STATIC)
    """Each observed site, and its column."""
    casts: tuple[tuple[str, type], ...] = field(metadata=_STATIC)
    """The columns that the model gets as integers or flags."""

    def __call__(self, parameters: Parameters, rows: Columns) -> jax.Array:
        return jax.vmap(functools.partial(self._of_row, parameters))(rows)

    def _of_row(self, parameters: Parameters, row: Columns) -> jax.Array:
        def joint(latents: Columns) -> jax.Array:
            terms, values = self.one_row(parameters, as_one_row(row | latents))
            total = functools.reduce(jnp.add, (terms[site].sum() for site in self.counted))
            for site, column in self.observed:
                if column in row and values[site].dtype.kind != "f":  # obs=x.astype(int) must not hide a fraction
                    total = jnp.where((values[site].ravel() == row[column].ravel()).all(), total, -jnp.inf)
            return total

        value = jax.nn.logsumexp(jax.vmap(joint)(self.latent_values)) if self.latent_values else joint({})
        for name, kind in self.casts:
            if name not in dict(self.observed).values():
                value = jnp.where((row[name] == row[name].astype(kind)).all(), value, jnp.nan)
        return value


def pick_rows(table: dict[str, Any], key: jax.Array, shape: Shape) -> dict[str, Any]:
    """Rows of a table, at random."""
    index = jax.random.randint(key, shape, 0, length(table))
    return {name: jnp.asarray(column)[index] for name, column in table.items()}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RowSampler:
    """Rows given the parameters and their covariates."""

    one_row: Traced
    blank: Columns
    """A row of zeros, with the row's latents."""
    columns: tuple[str, ...] = field(metadata=_STATIC)
    example: Columns = field(default_factory=dict)
    """Rows of covariates, to draw from when none are given."""

    def __call__(self, parameters: Parameters, key: jax.Array, size: int, covariates: Columns) -> Columns:
        return jax.vmap(functools.partial(self._draw_one, parameters))(jax.random.split(key, size), covariates)

    def _draw_one(self, parameters: Parameters, key: jax.Array, covariates: Columns) -> Columns:
        if self.example and not covariates:
            key, row_key = jax.random.split(key)
            covariates = pick_rows(self.example, row_key, ())
        row = self.one_row(key, parameters, as_one_row(self.blank | covariates))
        return {name: row[name][0] for name in self.columns}


@dataclass(frozen=True)
class Family:
    """What can be done with a model. Where something cannot, its place holds the reason."""

    parameters: dict[str, jax.ShapeDtypeStruct]
    density: Any
    """A :class:`RowDensity`, or one of other columns."""
    row_sampler: Any
    """A :class:`RowSampler`, or one of other columns."""
    prior_sampler: Callable[[jax.Array], Parameters] | str
    """A pytree, from a key to one draw of the parameters."""
    reading: Reading
    draws: Parameters | None = None
    """From the posterior. Without them the parameters have their prior."""
    reference: Columns | None = None
    """The rows that the draws were fitted to, if they are known."""

    fixed: Parameters = field(default_factory=dict)
    """The values of parameters that are no longer uncertain."""
    designs: list[Any] = field(default_factory=list)
    """Holds the model's design once that has been read, for all the laws that come from it."""

    @property
    def has_known_density(self) -> bool:
        """Whether the parameters' density is known, which it is not behind a user's own draws."""
        return self.draws is None or self.reference is not None

    @property
    def is_continuous(self) -> bool:
        return all(kind.dtype.kind == "f" for kind in self.parameters.values())


def available(sampler: Any) -> Any:
    """One of a family's samplers, or an error that gives the reason in its place."""
    if isinstance(sampler, str):
        raise CannotSimulate(sampler)
    return sampler
