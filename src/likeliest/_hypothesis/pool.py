"""Weighted values of a hypothesis's parameters, improved until averages over them are accurate.

The pool starts as plain draws from the prior or posterior. Those fail when the prior is vague or the
data lie in its tail, since few of them give the data any density. It then gains quasi-random points
from Gaussians fitted to the parameters given the data that were served worst, and all its points are
weighted as draws from one mixture (multiple importance sampling).
"""

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence

import jax
import numpy as np
from jax.tree_util import Partial
from scipy.special import logsumexp

from likeliest._data.rows import Columns, join, length, take, thinned
from likeliest._hypothesis.joint import Prior
from likeliest._hypothesis.predictive import BATCHES, CHUNK, Slab, batch_sums, predictive_density
from likeliest._hypothesis.weighted import FOR_INFLUENCE, Draws, log_density_sums, weighted_log_density
from likeliest._jax.compiling import compiled
from likeliest._jax.traced import Traced, trace
from likeliest._laws.evaluate import PRIOR_BLOCK
from likeliest._laws.law import Law
from likeliest._laws.protocol import Parameters
from likeliest._mcmc.gaussian import Gaussian, from_points, standard
from likeliest._mcmc.mixture import Mixture, quasi_random_points
from likeliest._mcmc.modes import find_modes
from likeliest._mcmc.target import Posterior, in_blocks, log_densities, values_at
from likeliest._numerics.atoms import jackknife_error

TOLERANCE = 0.003
"""The Monte Carlo error that is aimed at, in the log density of one observation."""

_PROBES, _FOR_A_LAW, _ROWS_AT_ONCE = 64, 2**14, 2**15
_POOR = 0.03  # an error from which a new Gaussian does more good than more points
_MOST_KEPT = 2**22
_NEW_AT_ONCE, _MOST_GAUSSIANS, _MOST_ROUNDS = 16, 256, 24


@compiled
def _points_of(locate: Traced, parameters: Parameters) -> jax.Array:
    return jax.vmap(locate)(parameters)


def _in_batches(values: np.ndarray) -> np.ndarray:
    """Consecutive runs, so that the batches of a Markov chain are nearly independent too."""
    values = np.concatenate([values] * -(-BATCHES // len(values)))
    return values[np.minimum(np.arange(-(-len(values) // BATCHES) * BATCHES), len(values) - 1)].reshape(
        BATCHES, -1, *values.shape[1:]
    )


class Pool:
    """Data come to it as units, with shape (units, rows in each, ...), whose rows share the parameters."""

    WORST_ROWS = 512
    """How many rows are enough to show where the pool is thin."""

    def __init__(self, law: Law, rng: np.random.Generator) -> None:
        self.law, self.family, self.rng = law, law.require_density().model, rng
        self.density, self.is_prior = self.family.density, self.family.draws is None
        self._dimension = sum(math.prod(kind.shape) for kind in law.parameters.values())
        self.draws = self.family.draws or self._from_prior()
        self._use_plain_draws()
        self.gaussians, self._each = list[Gaussian](), CHUNK // 4

    def affordable(self, rows: int) -> int:
        """The size up to which the pool may grow, to be used on this many rows."""
        return int(np.clip(10**9 // rows, 2**14, max(2**19 // max(self._dimension, 2), 2**15)))

    def _from_prior(self) -> Parameters:
        return self.law.draw_parameters(PRIOR_BLOCK, self.rng)

    def _use_plain_draws(self) -> None:
        count = length(self.draws)
        batched = {name: _in_batches(values) for name, values in self.draws.items()}
        size = next(iter(batched.values())).shape[1] * BATCHES
        is_real = np.arange(size) < count * -(-BATCHES // count)
        self._store(batched, np.where(is_real, 0.0, -np.inf).reshape(BATCHES, -1))

    def _store(self, parameters: Parameters, log_weights: np.ndarray) -> None:
        self._last: tuple[Columns | None, list[Draws]] = None, []
        self.size, spare = log_weights.size, -log_weights.shape[1] % CHUNK
        log_weights = np.pad(log_weights - logsumexp(log_weights), ((0, 0), (0, spare)), constant_values=-np.inf)
        padded = {name: np.concatenate([v, v[:, :1].repeat(spare, axis=1)], axis=1) for name, v in parameters.items()}
        with np.errstate(divide="ignore"):
            self.batch_weights = logsumexp(log_weights, axis=1)
        self.slabs = [
            jax.device_put(
                Slab({name: v[:, at : at + CHUNK] for name, v in padded.items()}, log_weights[:, at : at + CHUNK])
            )
            for at in range(0, log_weights.shape[1], CHUNK)
        ]

    def versions(self, units: Columns) -> np.ndarray:
        """The log average density of each unit, as (units, versions): in all, again, and without each batch."""
        with np.errstate(invalid="ignore", divide="ignore"):
            if next(iter(units.values())).shape[1] == 1:
                sums = batch_sums(self.density, self.slabs, {name: column[:, 0] for name, column in units.items()})
            else:
                totals = (draws.log_weights.T.reshape(BATCHES, CHUNK, -1) for draws in self._given_units(units))
                sums = functools.reduce(np.logaddexp, (logsumexp(total, axis=1) for total in totals))
            top = np.maximum(sums.max(0), -1e300)
            chosen = np.vstack([np.ones((2, BATCHES)), 1 - np.eye(BATCHES)])
            shares = np.einsum("vb,bu->uv", chosen, np.exp(sums - top))
            versions = top[:, None] + np.log(shares / (chosen @ np.exp(self.batch_weights)))
            # If one batch holds everything, the error is at least as large as its lead over the next.
            return np.where(
                shares > 0,
                versions,
                np.where(shares[:, :1] > 0, np.maximum(np.sort(sums, 0)[-2], top - 1e3)[:, None], versions),
            )

    def _given_units(self, units: Columns) -> Iterable[Draws]:
        """Each slab, with each unit's log likelihood added to the log weights. A small answer is kept."""
        count = length(units)

        def given(slab: Slab) -> Draws:
            draws = slab.for_samples(count)
            totals = np.where(draws.log_weights > -np.inf, log_density_sums(self.family, draws, units)[0], 0)
            return draws._replace(log_weights=draws.log_weights + totals)

        if count * self.size > _MOST_KEPT:
            return map(given, self.slabs)
        if self._last[0] is not units:
            self._last = units, list(map(given, self.slabs))
        return self._last[1]

    def influence(self, units: Columns, log_averages: np.ndarray) -> np.ndarray:
        """How much each row adds to its unit's log average: its mean log density given the whole unit."""
        found = np.zeros(next(iter(units.values())).shape[:2])
        for parameters, log_weights in self._given_units(units):
            draws = Draws(parameters, log_weights - np.maximum(log_averages, -1e300)[:, None])
            found += weighted_log_density(self.family, draws.resampled(FOR_INFLUENCE), units)
        return found

    def improve(self, units: Columns, most: int, tolerance: float = TOLERANCE) -> bool:
        """Work on the pool until these units are served well or it has ``most`` points; false if it did not change."""
        if not self.family.has_known_density:
            return False
        size, changed = next(iter(units.values())).shape[1], False
        tolerance, has_own = min(tolerance * size, _POOR), np.zeros(length(units), bool)
        for _ in range(_MOST_ROUNDS):
            errors = errors_of(self.versions(units))
            if (
                not (errors > tolerance).any()
                or (np.isinf(errors[errors > tolerance]) & has_own[errors > tolerance]).all()
            ):
                break
            if not self.family.is_continuous:
                if 2 * self.size > most:
                    break
                blocks = [self.draws, *(self._from_prior() for _ in range(self.size // PRIOR_BLOCK))]
                self.draws = join(blocks)
                self._use_plain_draws()
                changed = True
                continue
            is_first = not self.gaussians
            if is_first:
                self._prepare(take(units, 0))
            poor = np.flatnonzero((errors > _POOR) & ~has_own)
            if len(poor) and len(self.gaussians) < max(_MOST_GAUSSIANS // self._dimension, _NEW_AT_ONCE):
                poor = poor[np.argsort(-errors[poor], kind="stable")]
                for index in poor[:: -(-len(poor) // min(_NEW_AT_ONCE, 4 * len(self.gaussians)))]:
                    self.gaussians += self._fit(take(units, index))
                    has_own[index] = True
            elif not is_first:
                if 2 * self.size > most:
                    break
                self._each *= 4 if 4 * self.size <= most else 2
            self._mix()
            changed = True
        return changed

    def _with_known(self, *more: Columns) -> Posterior:
        """The posterior given the rows that the hypothesis was fitted to, if any, and these."""
        parts = [self.family.reference, *more] if self.family.reference else more
        return self._prior.given(join(parts)) if parts else self._prior

    def _prepare(self, shapes: Columns) -> None:
        """Find the plain draws' place in the sampler's coordinates, and the first Gaussian, which covers them."""
        self._prior = Prior(self.family, shapes)
        self._posterior = posterior = self._with_known()

        def locate(values: Parameters) -> jax.Array:
            return posterior.locate(lambda site: values[site["name"]])

        if self.is_prior:
            points = posterior.draw_from_prior(PRIOR_BLOCK, self.rng)
        else:
            points = np.nan_to_num(_points_of(trace(locate, self.family.parameters), self.draws)).clip(-1e6, 1e6)
        size = points.shape[1]
        self._plain = _in_batches(points[: len(points) // BATCHES * BATCHES])
        self.gaussians = [from_points(points, standard(size))]

    def _fit(self, rows: Columns) -> list[Gaussian]:
        try:
            return find_modes(self._with_known(rows), self.rng, near=self.gaussians[0]).gaussians[:4]
        except ValueError:  # the rows are impossible whatever the parameters
            return []

    def _mix(self) -> None:
        """Draw from every Gaussian, and weight all the points by the density over that of their mixture."""
        counts = np.array(
            [
                self._each * max(8, 2 ** (len(self.gaussians) // 4).bit_length()),
                *[self._each] * (len(self.gaussians) - 1),
            ]
        )
        batches = [
            np.vstack([quasi_random_points(g, n, self.rng) for g, n in zip(self.gaussians, counts)])
            for _ in range(BATCHES)
        ]
        points = np.concatenate([self._plain, batches], axis=1)
        flat, target = points.reshape(-1, points.shape[-1]), self._posterior.target
        log_density = log_densities(target, flat)
        proposed = Mixture(self.gaussians, counts / counts.sum()).log_density(flat) + np.log(BATCHES * counts.sum())
        # The plain draws' density is the posterior's, whose constant solves the bridge sampling equation.
        plain = log_density + np.log(self._plain.shape[1] * BATCHES)
        log_constant = (
            0.0
            if self.is_prior
            else np.median((log_density - proposed)[: self._plain.shape[1]]) + np.log(BATCHES * counts.sum())
        )
        for _ in range(0 if self.is_prior else 30):
            log_constant = logsumexp(log_density - np.logaddexp(plain - log_constant, proposed))
        log_weights = log_density - np.logaddexp(plain - log_constant, proposed)
        values = in_blocks(values_at, target, flat, 1024)
        usable = np.isfinite(log_weights) & (log_weights > log_weights.max() - 1e12)
        for name in self.family.parameters:  # far out, a scale can underflow to 0 or overflow
            value = np.abs(values[name].reshape(len(flat), -1))
            is_fixed_zero = (self.draws[name] == 0).all(0).ravel()
            usable &= ((value < 1e150) & ((value > 1e-150) | is_fixed_zero)).all(1)
        parameters = {
            name: values[name].reshape(*points.shape[:2], *kind.shape) for name, kind in self.family.parameters.items()
        }
        self._store(parameters, np.where(usable, log_weights, -np.inf).reshape(points.shape[:2]))


def errors_of(versions: np.ndarray) -> np.ndarray:
    """The Monte Carlo error of each value; infinite where no point gave it any density, and 0 where it is NaN."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(np.isneginf(versions[:, 0]), np.inf, np.nan_to_num(jackknife_error(versions)))


def as_units(rows: Columns) -> Columns:
    """Each row as a unit of its own."""
    return take(rows, np.s_[:, None])


def predictive_law(law: Law, seen: Sequence[Columns], rng: np.random.Generator, is_fine: bool = False) -> Law:
    """The law with any parameters averaged over, accurately where the rows that have been ``seen`` lie."""
    if not law.parameters or law.why_no_density:
        return law
    pool = Pool(law, rng)
    if probes := [thinned(rows, _PROBES) for rows in seen if rows]:
        most, tolerance = (16 * _FOR_A_LAW, TOLERANCE / 30) if is_fine else (_FOR_A_LAW, TOLERANCE)
        pool.improve(as_units(join(probes)), most, tolerance)
    slabs = jax.tree.map(lambda *parts: np.stack(parts), *pool.slabs)
    return dataclasses.replace(
        law,
        log_density=Partial(predictive_density, pool.density, slabs),
        versions=lambda rows: pool.versions(as_units(rows)),
        family=None,
    )


def log_predictive(pool: Pool, rows: Columns, improve: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """The predictive log density of each row and its error, with the pool improved where it serves them worst."""
    count, units = length(rows), as_units(rows)
    for remaining in reversed(range(3 if improve else 1)):
        chunks = (pool.versions(take(units, slice(at, at + _ROWS_AT_ONCE))) for at in range(0, count, _ROWS_AT_ONCE))
        values, errors = np.hstack([(versions[:, 0], errors_of(versions)) for versions in chunks])
        worst = take(units, np.argsort(-errors)[: pool.WORST_ROWS])
        if errors.max() <= TOLERANCE or not remaining or not pool.improve(worst, pool.affordable(count)):
            break
    return values, np.where(np.isfinite(values), errors, 0)
