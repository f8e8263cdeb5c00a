"""A model together with what a user has said of its parameters, before either has been read."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from likeliest._data.levels import unknown_level
from likeliest._data.rows import Columns, Shape, repeated
from likeliest._data.samples import column_name
from likeliest._laws.binding import UNBOUND, Binding, probe_rows
from likeliest._laws.family import RowSampler
from likeliest._laws.law import Law
from likeliest._laws.model import dependences, read_model
from likeliest._laws.running import arguments
from likeliest._mcmc.diagnostics import ConvergenceWarning


@dataclass(frozen=True, eq=False)
class Belief:
    """Without ``draws``, the parameters have the model's prior."""

    model: Any
    draws: Mapping[str, np.ndarray] | None = None
    """Posterior draws by site, one chain after another."""
    example: Columns | None = None
    is_fitted: bool = False
    """Whether the draws are from the model's posterior given ``example``."""
    column_order: Sequence[Hashable] = ()
    """The names of the columns that make up a vector, if the example was a table."""
    problems: tuple[str, ...] = ()
    """Why the draws may not have converged."""
    posterior: Any = None
    """The draws as an ArviZ DataTree."""
    binding: Binding = UNBOUND
    """The example's settings and levels."""

    @property
    def caveats(self) -> tuple[str, ...]:
        """What any result that rests on the belief must say."""
        if not self.problems:
            return ()
        return (f"The hypothesis's posterior draws have not converged: {'; '.join(self.problems)}.",)

    def read(self, tables: Sequence[Columns], names: Sequence[str], binding: Binding) -> Law:
        """The model's law of such rows, before it is :meth:`applied_to`. Draws fix the levels at the example's."""
        sources = [self.example] if self.example else []
        sources += [] if self.example and self.draws else tables
        levels = functools.partial(binding.values_in, sources)
        return read_model(binding.of(self.model), probe_rows(tables, names), levels)

    def refuse_new_levels(self, law: Law, tables: Sequence[Columns], names: Sequence[str]) -> None:
        """The reference says nothing of a group that it lacks."""
        if not (self.is_fitted and self.example):
            return
        levels = self.binding.levels
        for column in (name for name in law.covariates if name in levels or name in law.model.reading.sizing):
            seen = np.unique(self.example[column])
            for table, name in zip(tables, names):
                values = np.ravel(table[column][:])
                for row in np.flatnonzero(~np.isin(values, seen) & np.isfinite(values)):
                    level = dict(enumerate(levels.get(column, ()))).get(values[row], values[row].item())
                    raise unknown_level(level, row, column_name(column, name), "the reference")

    def counting(self, column: str) -> "Belief":
        """The same belief, with the example's rows repeated as its ``column`` says, for a model without that column."""
        if not self.example or column not in self.example:
            return self
        rows = repeated(self.example, self.example[column].ravel())
        # Draws whose reference cannot be written out are used as they are, like a user's own.
        example, is_fitted = rows or self.example, self.is_fitted and bool(rows)
        return Belief(self.model, self.draws, example, is_fitted, problems=self.problems, binding=self.binding)

    def applied_to(self, law: Law) -> Law:
        """The model's law, as read, with the example's covariates and the draws."""
        family = law.model
        given = self.example or {}
        example = {name: given[name].reshape(-1, *shape) for name, shape in law.columns.items() if name in given}
        if example and isinstance(family.row_sampler, RowSampler):
            covariates = {name: column for name, column in example.items() if name in law.covariates}
            sampler = dataclasses.replace(family.row_sampler, example=covariates)
            law = Law.of_family(dataclasses.replace(family, row_sampler=sampler), law.columns, law.covariates)
        if self.draws is None:
            return law
        draws = {name: self._draws_of(name, kind.shape).astype(kind.dtype) for name, kind in law.parameters.items()}
        self._refuse_unused_draws(law, self.draws)
        for caveat in self.caveats:
            warnings.warn(caveat, ConvergenceWarning, stacklevel=6)
        return dataclasses.replace(law.knowing(draws, example if self.is_fitted else None), caveats=self.caveats)

    def _refuse_unused_draws(self, law: Law, draws: Mapping[str, np.ndarray]) -> None:
        reading = law.model.reading
        for name in sorted(reading.optimised & draws.keys()):
            raise ValueError(
                f"{name!r} is a numpyro.param, which has one value and no posterior. "
                "Set it with numpyro.handlers.substitute(model, params), and leave it out of the draws."
            )
        absent = [name for name in arguments(reading.model) if name not in law.columns]
        if absent and not self.is_fitted:  # an argument that is left at its default can switch a term off
            sites = dependences(reading, law.parameters)
            unused = {name for name in law.parameters if not any(name in own for own in sites.values())}
            for name in sorted(draws.keys() - (sites.keys() - unused)):
                if not name.startswith("_"):  # NumPyro's guides add sites of their own
                    raise ValueError(
                        f"The posterior has draws of {name!r}, but without {', '.join(map(repr, absent))} "
                        f"{reading.name} makes no use of it. Add the column; or, if the draws were made without it, "
                        f"bind the argument, as in functools.partial(model, {absent[0]}=None)."
                    )
        if not law.parameters:
            raise ValueError("The model has no parameters, so it cannot take posterior draws. Leave them out.")

    def _draws_of(self, name: str, shape: Shape) -> np.ndarray:
        assert self.draws is not None
        if name not in self.draws:
            raise ValueError(
                f"The posterior has no draws of the site {name!r}, "
                f"only of {', '.join(map(repr, self.draws))}. Add them."
            )
        values = self.draws[name]
        if values.ndim != len(shape) + 1 or values.shape[1:] != shape or not len(values):
            chains = " If the first axis is chains, merge it with the draws." * (
                values.size % max(math.prod(shape), 1) == 0
            )
            raise ValueError(
                f"The posterior draws of {name!r} have shape {values.shape}, but the site has shape {shape}, "
                f"so they need shape {('draws', *shape)}.{chains}"
            )
        if not np.isfinite(values).all():
            raise ValueError(f"The posterior draws of {name!r} hold a NaN or an infinite value. Remove those draws.")
        return values
