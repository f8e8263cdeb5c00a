"""The law of a row: a distribution, a model with its prior or its posterior draws, or pilot data."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from likeliest._data.rows import Columns, Rows, Shape, join, length, take
from likeliest._jax.seeds import key_bits
from likeliest._laws.evaluate import (
    PRIOR_BLOCK,
    block_sizes,
    draw_given,
    draw_parameters,
    draw_rows,
    one_row_each,
    row_width,
)
from likeliest._laws.family import Family, available, pick_rows
from likeliest._laws.protocol import CannotSimulate, LogDensity, Parameters, Sampler
from likeliest._laws.renaming import match_columns
from likeliest._numerics.blocks import pad_rows


@dataclass(frozen=True, eq=False)
class Law:
    """A law as it stood when it was read."""

    columns: Mapping[str, Shape]
    """The name and shape of everything that one row holds, covariates included."""
    log_density: LogDensity
    """NaN if the law has none, or has parameters that have not been averaged over."""
    sampler: Callable[[], Sampler]
    """Gives the sampler of independent rows, or raises :class:`CannotSimulate` with the reason."""
    covariates: tuple[str, ...] = ()
    """The columns that are conditioned on."""
    distribution: Any = None
    """The NumPyro distribution that the law amounts to, if that is known, for methods that need its form."""
    lacks_constant: bool = False
    """Whether the density may not integrate to 1."""
    versions: Callable[[Columns], Any] | None = None
    """If the density is a Monte Carlo average: each row's log density in all, again, and without each batch."""
    family: Family | None = None
    """For a model, how it depends on its parameters and what is known of them."""
    pilot: Rows | None = None
    """For the empirical law of a sample, that sample."""
    why_no_density: str = ""
    caveats: tuple[str, ...] = ()
    """What any result that rests on the law must say."""

    @classmethod
    def of_family(cls, family: Family, columns: Mapping[str, Shape], covariates: tuple[str, ...]) -> "Law":
        """Each independent row has its own draw of the parameters."""

        def sampler() -> Sampler:
            return Partial(_draw_marginally, available(family.row_sampler), available(family.prior_sampler))

        lacks_constant, why = (
            bool(family.reading.unnormalised),
            family.density if isinstance(family.density, str) else "",
        )
        law = cls(columns, Partial(_undefined), sampler, covariates, None, lacks_constant, None, family, None, why)
        return law if family.parameters else law.given({})

    @classmethod
    def of_pilot(cls, rows: Rows) -> "Law":
        rows = rows.repeated()
        columns = {name: column.shape[1:] for name, column in rows.columns.items()}
        sampler, why = Partial(_resample, rows.columns), "A pilot sample has no density."
        return cls(columns, Partial(_undefined), lambda: sampler, pilot=rows, why_no_density=why)

    @property
    def parameters(self) -> dict[str, jax.ShapeDtypeStruct]:
        """Those that all the rows of a sample share, and that are uncertain."""
        return self.family.parameters if self.family else {}

    @property
    def model(self) -> Family:
        """The family, where the law is known to have one."""
        assert self.family is not None
        return self.family

    @property
    def why_no_draws(self) -> str:
        try:
            self.sampler()
        except CannotSimulate as error:
            return str(error)
        return ""

    def require_density(self) -> "Law":
        if self.why_no_density:
            raise ValueError(self.why_no_density)
        return self

    def require_constant(self, name: str, remedy: str) -> None:
        if self.lacks_constant:
            raise ValueError(
                f"{name} lacks its normalising constant, as an Unnormalized law or a model with a factor or a scale "
                f"does. {remedy}"
            )

    def given(self, parameters: Parameters) -> "Law":
        """The law at one value of the parameters."""
        if self.family is None:
            return self
        family, parameters = self.family, self.family.fixed | parameters
        return dataclasses.replace(
            self,
            log_density=Partial(_undefined) if self.why_no_density else Partial(_apply, family.density, parameters),
            sampler=lambda: Partial(_apply, available(family.row_sampler), parameters),
            family=dataclasses.replace(family, parameters={}, draws=None, reference=None, fixed=parameters),
        )

    def knowing(self, draws: Parameters, reference: Columns | None = None) -> "Law":
        """The law whose parameters have these posterior draws, given ``reference`` if that is known."""
        family = dataclasses.replace(self.model, draws=draws, reference=reference, prior_sampler=Partial(_pick, draws))
        return Law.of_family(family, self.columns, self.covariates)

    def renamed(self, columns: Mapping[str, Shape], where: str, other: str = "the hypothesis") -> "Law":
        """The same law of another law's columns. ``where`` and ``other`` name the two in the error if they differ."""
        if columns == self.columns:
            return self
        renaming, family = match_columns(self.columns, columns, where, other), self.family
        if family:
            density, sampler = renaming.reading(family.density), renaming.writing(family.row_sampler)
            family = dataclasses.replace(family, density=density, row_sampler=sampler)
        return dataclasses.replace(
            self,
            columns=columns,
            log_density=renaming.reading(self.log_density),
            sampler=lambda: renaming.writing(self.sampler()),
            versions=self.versions and renaming.reading(Partial(self.versions)),
            family=family,
            pilot=self.pilot and dataclasses.replace(self.pilot, columns=renaming.to_wanted(self.pilot.columns)),
        )

    def draw_parameters(self, count: int, rng: np.random.Generator) -> Parameters:
        """From the prior or posterior; nothing if the law has none."""
        if not self.parameters:
            return {}
        sampler = available(self.model.prior_sampler)
        return take(join([draw_parameters(sampler, key_bits(rng)) for _ in range(0, count, PRIOR_BLOCK)]), slice(count))

    def stream(
        self,
        count: int,
        size: int,
        rng: np.random.Generator,
        parameters: Parameters | None = None,
        covariates: Columns | None = None,
    ) -> Iterator[Columns]:
        """The rows of ``count`` samples of ``size``, in blocks of one length, the last of which has rows to spare.

        Each sample has its entry of ``parameters``; without them each row has its own draw. ``covariates`` are those
        of every row.
        """
        block = block_sizes(row_width(self.columns))[1]
        for start in range(0, count * size, block):
            given = {name: pad_rows(c[start : start + block], block) for name, c in (covariates or {}).items()}
            if self.pilot:
                yield take(self.pilot.columns, self.pilot.resampled_pieces((block,), rng))
            elif parameters:
                own = take(parameters, np.minimum(np.arange(start, start + block) // size, count - 1))
                yield draw_given(available(self.model.row_sampler), own, key_bits(rng), given)
            else:
                yield draw_rows(self.sampler(), key_bits(rng), given, size=block)

    def draw(
        self,
        count: int,
        size: int,
        rng: np.random.Generator,
        parameters: Parameters | None = None,
        covariates: Columns | None = None,
    ) -> Rows:
        """The samples of :meth:`stream`; those of a smaller count are the first of them."""
        drawn = join(list(self.stream(count, size, rng, parameters, covariates)))
        return Rows.simulated({name: drawn[name][: count * size] for name in self.columns}, count)

    def draw_like(self, rows: Columns, parameters: Parameters, rng: np.random.Generator) -> Columns:
        """A fresh row with each row's covariates, at each entry of ``parameters``."""
        drawn = join(list(self.stream(length(rows), 1, rng, parameters, rows)))
        return take(drawn, slice(length(rows)))

    def some_rows(self, size_class: int = 0) -> Columns:
        """A block of independent rows that no seed affects; nothing if the law has no sampler."""
        size = block_sizes(row_width(self.columns))[size_class]
        if self.pilot:
            return take(self.pilot.columns, np.linspace(0, self.pilot.size - 1, size).round().astype(int))
        try:
            return jax.device_get(draw_rows(self.sampler(), np.zeros(2, np.uint32), {}, size=size))
        except CannotSimulate:
            return {}


def _apply(function: Any, *arguments: Any) -> Any:
    return function(*arguments)


def _undefined(rows: Columns) -> jax.Array:
    return jnp.full(length(rows), jnp.nan)


def _pick(draws: Parameters, key: jax.Array) -> Parameters:
    return pick_rows(draws, key, ())


def _resample(columns: Columns, key: jax.Array, size: int, covariates: Columns) -> Columns:
    return pick_rows(columns, key, (size,))


def _draw_marginally(sampler: Any, prior: Any, key: jax.Array, size: int, covariates: Columns) -> Columns:
    parameter_key, row_key = jax.random.split(key)
    return one_row_each(sampler, jax.vmap(prior)(jax.random.split(parameter_key, size)), row_key, covariates)
