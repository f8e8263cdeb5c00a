"""A model together with what is known about its parameters."""

import dataclasses
import math
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.tree_util import Partial

from likeliest._laws.family import Family, RowSampler, pick_one
from likeliest._laws.protocol import Law, Parameters, Rows, Shape
from likeliest._mcmc.diagnostics import ConvergenceWarning


@dataclass(frozen=True, eq=False)
class Belief:
    """Without ``draws``, the parameters have the model's prior."""

    model: Any
    draws: Mapping[str, np.ndarray] | None = None
    """Posterior draws by site, one chain after another."""
    example: Rows | None = None
    is_fitted: bool = False
    """Whether the draws are from the model's posterior given ``example``, whose density is then known."""
    column_order: Sequence[Hashable] = ()
    """The names of the columns that make up a vector, if the example was a table."""
    problems: tuple[str, ...] = ()
    """Why the draws may not have converged."""

    def law(self, family: Family) -> "Law | Uncertain":
        """What the belief amounts to, once its model has been read."""
        if self.example is not None and isinstance(family.row_sampler, RowSampler):
            covariates = {
                name: self.example[name].reshape(-1, *family.columns[name])
                for name in family.covariates
                if name in self.example
            }
            family = dataclasses.replace(
                family, row_sampler=dataclasses.replace(family.row_sampler, example=covariates)
            )
        for name in sorted(family.reading.optimised & set(self.draws or ())):
            raise ValueError(
                f"{name!r} is a numpyro.param, which has one value and no posterior. "
                "Set it with numpyro.handlers.substitute(model, params), and leave it out of the draws."
            )
        if self.draws is not None and not family.parameters:
            raise ValueError("The model has no parameters, so it cannot take posterior draws. Leave them out.")
        if not family.parameters and not isinstance(family.density, str):
            return family.given({})
        if self.draws is None:
            return Uncertain(family, self, None)
        draws = {name: self._draws_of(name, kind.shape).astype(kind.dtype) for name, kind in family.parameters.items()}
        counts = {name: len(values) for name, values in draws.items()}
        if len(set(counts.values())) > 1:
            raise ValueError(f"The sites have different numbers of posterior draws: {counts}. Pass draws from one run.")
        if self.problems:
            warnings.warn(self.caveats[0], ConvergenceWarning, stacklevel=5)
        return Uncertain(dataclasses.replace(family, prior_sampler=Partial(pick_one, draws)), self, draws)

    @property
    def caveats(self) -> tuple[str, ...]:
        """What any result that rests on the belief must say."""
        return (f"The hypothesis's posterior draws have not converged: {'; '.join(self.problems)}.",) * bool(
            self.problems
        )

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


@dataclass(frozen=True)
class Uncertain:
    """A model with parameters, once it has been read. The family's sampler of parameters follows the belief."""

    family: Family
    belief: Belief
    draws: Parameters | None

    @property
    def columns(self) -> dict[str, Shape]:
        return self.family.columns

    @property
    def covariates(self) -> tuple[str, ...]:
        return self.family.covariates

    @property
    def lacks_constant(self) -> bool:
        return self.family.lacks_constant


def scorable(law: Law | Uncertain) -> Law | Uncertain:
    """The law itself, unless it has no density."""
    if isinstance(law, Uncertain) and isinstance(law.family.density, str):
        raise ValueError(law.family.density)
    return law
