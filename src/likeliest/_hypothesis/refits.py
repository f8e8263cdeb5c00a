"""A model's posterior given each of many samples, and what each says about further rows, in compiled batches."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from likeliest._hypothesis.joint import posterior_given, size_class
from likeliest._inference import importance
from likeliest._inference.modes import find_modes
from likeliest._inference.posterior import best_attempt, read_settings
from likeliest._inference.target import Target, in_blocks, values_at
from likeliest._laws.evaluate import finite_log_density
from likeliest._laws.family import Family, RowDensity
from likeliest._laws.protocol import Parameters, Rows
from likeliest._runtime.kernel import kernel, materialise

LEAST_ESS = 400
_TILE = 8
_ROWS_IN_A_CALL = 2**13


class Draws(NamedTuple):
    """For each sample, values of the parameters on the second axis, with log weights that sum to 1."""

    parameters: Parameters
    log_weights: Any

    def only(self, chosen: Any) -> "Draws":
        return jax.tree.map(lambda values: values[chosen], self)


class Fits(NamedTuple):
    draws: Draws
    ess: np.ndarray
    log_evidence: np.ndarray


def _each(function: Callable[[Any], Any], batch: Any) -> Any:
    """On a CPU one sample at a time stays in the cache, and stops as soon as it is done."""
    return jax.lax.map(function, batch) if jax.default_backend() == "cpu" else jax.vmap(function)(batch)


def _over_tiles(step: Callable[[Array, Rows, Array, Any], Any], rows: Rows, count: Array, start: Any) -> Any:
    """Fold over the first ``count`` rows. The count is data, so that all the sizes of one class share the code."""

    def body(index: Array, carry: Any) -> Any:
        tile = {name: jax.lax.dynamic_slice_in_dim(column, index * _TILE, _TILE) for name, column in rows.items()}
        return step(index * _TILE, tile, index * _TILE + jnp.arange(_TILE) < count, carry)

    return jax.lax.fori_loop(0, -(-count // _TILE), body, start)


def _matrix(density: RowDensity, parameters: Parameters, tile: Rows) -> Array:
    """As (rows, values). An undefined density gives a value of the parameters no weight."""
    matrix = jax.vmap(lambda one: finite_log_density(Partial(density, one), tile), out_axes=1)(parameters)
    return jnp.where(jnp.isnan(matrix), -jnp.inf, matrix)


def _add_rows(matrix: Array, is_real: Array) -> Array:
    return sum(list(jnp.where(is_real[:, None], matrix, 0.0)))  # type: ignore[return-value]


@kernel
def _fit(
    prior: Target,
    density: RowDensity,
    start: importance.Proposal,
    nodes: Array,
    count: Array,
    rows: Rows,
    *,
    names: tuple[str, ...],
) -> Any:
    def parameters_at(points: Array) -> tuple[Parameters, Array]:
        found = prior.map(prior.evaluate, points)
        return {name: found.values[name] for name in names}, found.log_prior + found.log_likelihood

    def of_sample(own: Rows) -> tuple[Draws, Array, Array]:
        def log_density(points: Array) -> Array:
            parameters, log_prior = parameters_at(points)

            def step(_: Array, tile: Rows, is_real: Array, total: Array) -> Array:
                return total + _add_rows(_matrix(density, parameters, tile), is_real)

            return _over_tiles(step, own, count, log_prior)

        found = importance.sample(log_density, start, nodes)
        return Draws(parameters_at(found.points)[0], found.log_weights), found.ess, found.log_evidence

    return _each(of_sample, rows)


@kernel
def _by_row(density: RowDensity, count: Array, rows: Rows, draws: Draws, *, of_logs: bool) -> Array:
    def of_sample(sample: tuple[Rows, Draws]) -> Array:
        own, (parameters, log_weights) = sample
        weights = jnp.exp(log_weights)

        def step(start: Array, tile: Rows, _: Array, found: Array) -> Array:
            matrix = materialise(
                lambda: jnp.where(weights > 0, _matrix(density, parameters, tile), -jnp.inf), count > 0
            )
            if of_logs:
                values = jnp.where(matrix > -jnp.inf, matrix, 0) @ weights
            else:
                top = matrix.max(1).clip(-1e300, 1e300)
                values = top + jnp.log(jnp.exp(matrix - top[:, None]) @ weights)
            return jax.lax.dynamic_update_slice_in_dim(found, values, start, 0)

        return _over_tiles(step, own, count, jnp.zeros(len(next(iter(own.values())))))

    return _each(of_sample, (rows, draws))


@kernel
def _by_value(density: RowDensity, count: Array, rows: Rows, draws: Draws) -> Array:
    def of_sample(sample: tuple[Rows, Draws]) -> Array:
        def step(_: Array, tile: Rows, is_real: Array, sums: Array) -> Array:
            matrix = _matrix(density, sample[1].parameters, tile)
            return sums + jnp.stack([_add_rows(matrix, is_real), _add_rows(matrix * matrix, is_real)])

        return _over_tiles(step, sample[0], count, jnp.zeros((2, len(sample[1].log_weights))))

    return _each(of_sample, (rows, draws))


def _in_calls(function: Callable[..., Any], samples: Rows, *others: Any) -> Any:
    """``function(count, rows, *others)`` on samples of shape (samples, count, ...), padded to one of a few shapes."""
    total, count = next(iter(samples.values())).shape[:2]
    rows = np.minimum(np.arange(size_class(count)), count - 1)
    step, results = max(_ROWS_IN_A_CALL // len(rows), 1), []
    for start in range(0, total, step):
        chosen = np.minimum(np.arange(start, start + step), total - 1)
        own = {name: column[chosen[:, None], rows] for name, column in samples.items()}
        results.append(function(count, own, *jax.tree.map(lambda values, chosen=chosen: values[chosen], others)))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:total], *results)


def log_predictive(family: Family, draws: Draws, samples: Rows, of_logs: bool = False) -> np.ndarray:
    """For each row, the log of its mean density over its sample's draws; or with ``of_logs`` its mean log density."""
    found = _in_calls(functools.partial(_by_row, family.density, of_logs=of_logs), samples, draws)
    return found[:, : next(iter(samples.values())).shape[1]]


def log_density_sums(family: Family, draws: Draws, samples: Rows) -> np.ndarray:
    """The sums over each sample of the log density and of its square, as (2, samples, values)."""
    return _in_calls(functools.partial(_by_value, family.density), samples, draws).swapaxes(0, 1)


class Refitter:
    """Fits samples that are like the ``pilots``, whose modes show where to start."""

    def __init__(self, family: Family, pilots: Rows) -> None:
        self.family, rng = family, np.random.default_rng(0)
        each = [{name: column[i] for name, column in pilots.items()} for i in range(len(next(iter(pilots.values()))))]
        self.prior = posterior_given(family, each[0], use_rows=False).target
        self.is_vectorised = self.prior.dimension <= importance.MOST_DIMENSIONS
        self.num_draws = 1024
        if self.is_vectorised:
            self.start = importance.covering([find_modes(posterior_given(family, rows), rng) for rows in each])
            self._each = 1024 if self.prior.dimension <= 8 else 2048
            self.num_draws = self._each * len(self.start.means)

    def quickly(self, samples: Rows, rng: np.random.Generator) -> Fits:
        """By importance sampling, which has failed wherever the effective sample size is small."""
        count = len(next(iter(samples.values())))
        if not self.is_vectorised:
            shape = count, self.num_draws
            blank = {name: np.zeros(shape + kind.shape) for name, kind in self.family.parameters.items()}
            return Fits(Draws(blank, np.zeros(shape)), np.zeros(count), np.zeros(count))
        nodes = np.array([importance.standard_nodes(self._each, self.prior.dimension, rng) for _ in self.start.means])
        fit = functools.partial(
            _fit, self.prior, self.family.density, self.start, nodes, names=tuple(self.family.parameters)
        )
        return Fits(*_in_calls(fit, samples))

    def by_mcmc(self, rows: Rows, rng: np.random.Generator) -> tuple[Draws, bool]:
        """One sample's posterior as :meth:`Hypothesis.fit` finds it, and whether that converged."""
        attempt = best_attempt(posterior_given(self.family, rows), read_settings("auto", 500, 1000, 4, 1, False), rng)
        points = attempt.run.points.swapaxes(0, 1).reshape(-1, attempt.run.points.shape[-1])
        kept = np.linspace(0, len(points) - 1, self.num_draws).astype(int)
        values = in_blocks(values_at, attempt.posterior.target, points[kept], 1024)
        draws = Draws({name: values[name] for name in self.family.parameters}, np.full(len(kept), -math.log(len(kept))))
        return draws, not attempt.diagnosis.problems
