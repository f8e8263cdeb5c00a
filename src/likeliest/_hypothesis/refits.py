"""A model's posterior given each of many samples, in compiled batches."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from likeliest._hypothesis.joint import Prior
from likeliest._hypothesis.weighted import Draws, for_each, in_calls, power_sums
from likeliest._jax.compiling import compiled
from likeliest._laws.family import Family, RowDensity
from likeliest._laws.protocol import Parameters, Rows
from likeliest._mcmc import importance
from likeliest._mcmc.modes import find_modes
from likeliest._mcmc.posterior import best_attempt, read_settings
from likeliest._mcmc.target import Target, in_blocks, values_at

LEAST_ESS = 400


class Fits(NamedTuple):
    draws: Draws
    ess: np.ndarray
    log_evidence: np.ndarray


@compiled
def _fit(
    prior: Target,
    density: RowDensity,
    start: importance.Proposal,
    nodes: Array,
    counts: Array,
    rows: Rows,
    *,
    names: tuple[str, ...],
) -> Any:
    def parameters_at(points: Array) -> tuple[Parameters, Array]:
        found = prior.map(prior.evaluate, points)
        return {name: found.values[name] for name in names}, found.log_prior + found.log_likelihood

    def of_sample(count: Array, own: Rows) -> tuple[Draws, Array, Array]:
        def log_density(points: Array) -> Array:
            parameters, log_prior = parameters_at(points)
            return log_prior + power_sums(density, parameters, count, own, 1)[0]

        found = importance.sample(log_density, start, nodes)
        return Draws(parameters_at(found.points)[0], found.log_weights), found.ess, found.log_evidence

    return for_each(of_sample, counts, rows)


class Refitter:
    """Fits samples that are like the ``pilots``, whose modes show where to start."""

    def __init__(self, family: Family, pilots: Rows) -> None:
        self.family, rng = family, np.random.default_rng(0)
        each = [{name: column[i] for name, column in pilots.items()} for i in range(len(next(iter(pilots.values()))))]
        self.prior = Prior(family, each[0])
        dimension = self.prior.target.dimension
        is_small = dimension <= importance.MOST_DIMENSIONS
        self.start = (
            importance.covering([find_modes(self.prior.given(rows), rng) for rows in each]) if is_small else None
        )
        """Without one, only MCMC can be trusted."""
        self._each = 1024 if dimension <= 8 else 2048
        self.num_draws = self._each * (len(self.start.means) if self.start else 1)

    def quickly(self, samples: Rows, rng: np.random.Generator) -> Fits:
        """By importance sampling, which has failed wherever the effective sample size is small."""
        count = len(next(iter(samples.values())))
        if not self.start:
            shape = count, self.num_draws
            blank = {name: np.zeros(shape + kind.shape) for name, kind in self.family.parameters.items()}
            return Fits(Draws(blank, np.zeros(shape)), np.zeros(count), np.zeros(count))
        nodes = np.array(
            [importance.standard_nodes(self._each, self.prior.target.dimension, rng) for _ in self.start.means]
        )
        fit = functools.partial(
            _fit, self.prior.target, self.family.density, self.start, nodes, names=tuple(self.family.parameters)
        )
        return Fits(*in_calls(fit, samples))

    def by_mcmc(self, rows: Rows, rng: np.random.Generator) -> tuple[Draws, bool]:
        """One sample's posterior as :meth:`Hypothesis.fit` finds it, and whether that converged."""
        attempt = best_attempt(self.prior.given(rows), read_settings("auto", 500, 1000, 4, 1, False), rng)
        points = attempt.run.points.swapaxes(0, 1).reshape(-1, attempt.run.points.shape[-1])
        kept = np.linspace(0, len(points) - 1, self.num_draws).astype(int)
        values = in_blocks(values_at, attempt.posterior.target, points[kept], 1024)
        draws = Draws({name: values[name] for name in self.family.parameters}, np.full(len(kept), -math.log(len(kept))))
        return draws, not attempt.diagnosis.problems
