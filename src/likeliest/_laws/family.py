"""A model once it has been read: a law of one row for each value of its parameters."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from likeliest._jax.traced import Traced
from likeliest._laws.independence import as_one_row
from likeliest._laws.protocol import CannotSimulate, Law, Parameters, Rows, Sampler, Shape
from likeliest._laws.running import Reading

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RowDensity:
    """The log density of each row given the parameters, with its discrete latents summed out."""

    one_row: Traced
    latent_values: Rows
    """Every combination of the values of a row's latents, or nothing if it has none."""
    counted: tuple[str, ...] = field(metadata=_STATIC)
    observed: tuple[tuple[str, str], ...] = field(metadata=_STATIC)
    """Each observed site, and its column."""
    casts: tuple[tuple[str, type], ...] = field(metadata=_STATIC)
    """The columns that the model gets as integers or flags."""

    def __call__(self, parameters: Parameters, rows: Rows) -> jax.Array:
        return jax.vmap(functools.partial(self._of_row, parameters))(rows)

    def _of_row(self, parameters: Parameters, row: Rows) -> jax.Array:
        def joint(latents: Rows) -> jax.Array:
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


def pick_one(table: dict[str, Any], key: jax.Array) -> dict[str, Any]:
    """One row of a table, at random."""
    index = jax.random.randint(key, (), 0, len(next(iter(table.values()))))
    return {name: jnp.asarray(column)[index] for name, column in table.items()}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RowSampler:
    """Rows given the parameters and their covariates."""

    one_row: Traced
    blank: Rows
    """A row of zeros, with the row's latents."""
    columns: tuple[str, ...] = field(metadata=_STATIC)
    example: Rows = field(default_factory=dict)
    """Rows of covariates, to draw from when none are given."""

    def __call__(self, parameters: Parameters, key: jax.Array, size: int, covariates: Rows) -> Rows:
        return jax.vmap(functools.partial(self.draw_one, parameters))(jax.random.split(key, size), covariates)

    def draw_one(self, parameters: Parameters, key: jax.Array, covariates: Rows) -> Rows:
        if self.example and not covariates:
            key, row_key = jax.random.split(key)
            covariates = pick_one(self.example, row_key)
        row = self.one_row(key, parameters, as_one_row(self.blank | covariates))
        return {name: row[name][0] for name in self.columns}


@dataclass(frozen=True)
class Family:
    """What can be done with a model. Where something cannot, its place holds the reason."""

    columns: dict[str, Shape]
    covariates: tuple[str, ...]
    parameters: dict[str, jax.ShapeDtypeStruct]
    density: RowDensity | str
    row_sampler: RowSampler | str
    prior_sampler: Callable[[jax.Array], Parameters] | str
    """A pytree, from a key to one draw of the parameters."""
    reading: Reading

    @property
    def lacks_constant(self) -> bool:
        return bool(self.reading.unnormalised)

    def given(self, parameters: Parameters) -> Law:
        """The law at one value of the parameters."""

        def sampler() -> Sampler:
            return Partial(_apply, available(self.row_sampler), parameters)

        density = Partial(_undefined) if isinstance(self.density, str) else Partial(_apply, self.density, parameters)
        return Law(self.columns, density, sampler, self.covariates, lacks_constant=self.lacks_constant)


def available(sampler: Any) -> Any:
    """One of a family's samplers, or an error that gives the reason in its place."""
    if isinstance(sampler, str):
        raise CannotSimulate(sampler)
    return sampler


def _apply(function: Any, *arguments: Any) -> Any:
    return function(*arguments)


def _undefined(rows: Rows) -> jax.Array:
    return jnp.full(len(next(iter(rows.values()))), jnp.nan)
