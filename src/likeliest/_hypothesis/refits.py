"""A model's posterior given each of many samples, in compiled batches."""

import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from likeliest._data.rows import Columns, join, length, take
from likeliest._hypothesis.joint import Prior
from likeliest._hypothesis.weighted import Draws, for_each, in_calls, power_sums
from likeliest._jax.compiling import compiled
from likeliest._laws.family import Family, RowDensity
from likeliest._laws.law import Law
from likeliest._laws.protocol import Parameters
from likeliest._mcmc import importance
from likeliest._mcmc.modes import find_modes
from likeliest._mcmc.posterior import best_attempt, read_settings
from likeliest._mcmc.target import Target, in_blocks, values_at

LEAST_ESS = 400


class Weighing(NamedTuple):
    """What importance sampling found for each sample."""

    draws: Draws
    ess: np.ndarray
    log_evidence: np.ndarray


class Fits(NamedTuple):
    """A law's parameters in each replicate of a batch."""

    draws: Draws
    references: Columns | None = None
    """The rows that each replicate's draws were fitted to, as (replicates, size, ...)."""
    converged: Any = None

    @classmethod
    def known(cls, parameters: Parameters) -> "Fits":
        """One value for each replicate."""
        return cls(Draws(take(parameters, np.s_[:, None]), np.zeros((length(parameters), 1))))

    def only(self, chosen: Any) -> "Fits":
        return jax.tree.map(lambda values: values[chosen], self)

    def law(self, law: Law, index: int) -> Law:
        """What the law is in one replicate."""
        draws = self.draws.only([index])
        equal = take(draws.resampled(draws.log_weights.shape[1]).parameters, 0)
        return law.given(take(equal, 0)) if length(equal) == 1 else law.knowing(equal)


@compiled
def _fit(
    prior: Target,
    density: RowDensity,
    start: importance.Proposal,
    nodes: Array,
    counts: Array,
    rows: Columns,
    *,
    names: tuple[str, ...],
) -> Any:
    def parameters_at(points: Array) -> tuple[Parameters, Array]:
        found = prior.map(prior.evaluate, points)
        return {name: found.values[name] for name in names}, found.log_prior + found.log_likelihood

    def of_sample(count: Array, own: Columns) -> tuple[Draws, Array, Array]:
        def log_density(points: Array) -> Array:
            parameters, log_prior = parameters_at(points)
            return log_prior + power_sums(density, parameters, count, own, 1)[0]

        found = importance.sample(log_density, start, nodes)
        return Draws(parameters_at(found.points)[0], found.log_weights), found.ess, found.log_evidence

    return for_each(of_sample, counts, rows)


class Refitter:
    """Fits samples that are like the ``pilots``, whose modes show where to start."""

    def __init__(self, family: Family, pilots: Columns) -> None:
        self.family, rng = family, np.random.default_rng(0)
        each = [take(pilots, index) for index in range(length(pilots))]
        self.prior = Prior(family, each[0])
        dimension = self.prior.target.dimension
        is_small = dimension <= importance.MOST_DIMENSIONS
        self.start = (
            importance.covering([find_modes(self.prior.given(rows), rng) for rows in each]) if is_small else None
        )
        """Without one, only MCMC can be trusted."""
        self._each = 1024 if dimension <= 8 else 2048
        self.num_draws = self._each * (len(self.start.means) if self.start else 1)

    def quickly(self, samples: Columns, rng: np.random.Generator) -> Weighing:
        """By importance sampling, which has failed wherever the effective sample size is small."""
        count = length(samples)
        if not self.start:
            shape = count, self.num_draws
            blank = {name: np.zeros(shape + kind.shape) for name, kind in self.family.parameters.items()}
            return Weighing(Draws(blank, np.zeros(shape)), np.zeros(count), np.zeros(count))
        nodes = np.array(
            [importance.standard_nodes(self._each, self.prior.target.dimension, rng) for _ in self.start.means]
        )
        fit = functools.partial(
            _fit, self.prior.target, self.family.density, self.start, nodes, names=tuple(self.family.parameters)
        )
        return Weighing(*in_calls(fit, samples))

    def fit(self, references: Columns, wanted: slice, seed: list[int]) -> Fits:
        """A fit that importance sampling cannot manage is done again by MCMC, if its replicate is ``wanted``."""
        draws, ess, _ = self.quickly(references, np.random.default_rng(seed))
        converged = ess >= LEAST_ESS
        draws.log_weights[~converged] = -np.log(self.num_draws)
        for index in np.flatnonzero(~converged[wanted]) + wanted.start:
            own, converged[index] = self.by_mcmc(take(references, index), np.random.default_rng([index + 1, *seed]))
            for name, values in own.parameters.items():
                draws.parameters[name][index] = values
        return Fits(draws, references, converged)

    def by_mcmc(self, rows: Columns, rng: np.random.Generator) -> tuple[Draws, bool]:
        """One sample's posterior as :meth:`Hypothesis.fit` finds it, and whether that converged."""
        attempt = best_attempt(self.prior.given(rows), read_settings("auto", 500, 1000, 4, 1, False), rng)
        points = attempt.run.points.swapaxes(0, 1).reshape(-1, attempt.run.points.shape[-1])
        kept = np.linspace(0, len(points) - 1, self.num_draws).astype(int)
        values = in_blocks(values_at, attempt.posterior.target, points[kept], 1024)
        draws = Draws({name: values[name] for name in self.family.parameters}, np.full(len(kept), -math.log(len(kept))))
        return draws, not attempt.diagnosis.problems


def after_reference(family: Family, samples: Columns) -> Columns:
    """Each of a stack of samples, after any rows that the family has already been fitted to."""
    known = family.reference or {}
    copies = {name: np.broadcast_to(column, (length(samples), *column.shape)) for name, column in known.items()}
    return join([copies, samples], axis=1) if known else samples
