"""Samplers of the families whose NumPyro ``sample`` is missing, inexact, slow, or needs integer parameters."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax

from likeliest._jax.variates import open_uniform, until_accepted
from likeliest._laws import saddle
from likeliest._laws.families import torus_cells
from likeliest._laws.supports import bounds, is_discrete
from likeliest._laws.tails import TRUNCATED, bisect, log_mass, log_tails

Shape = tuple[int, ...]
_INVERT_BELOW = 10
_MOST_REDRAWS = 100


def _poisson_by_inversion(key: Array, rate: Array) -> Array:
    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        k, count, left, mass = state
        for _ in range(4):
            left = left - mass
            k, count = k + 1, count + (left > 0)
            mass = mass * rate / k
        return k, count, left, mass

    start: tuple[Array, ...] = (
        jnp.zeros(()),
        jnp.zeros(rate.shape),
        jax.random.uniform(key, rate.shape),
        jnp.exp(-rate),
    )
    return lax.while_loop(lambda state: (state[2] > 0).any() & (state[0] < 48), step, start)[1]


@jax.jit  # so that a model is not slowed by tracing it again in each call
def _poisson_counts(key: Array, rate: Array) -> Array:
    """Poisson draws. JAX's own work in float32, which distorts them for rates from about a million."""
    is_large = (rate >= _INVERT_BELOW) & (rate < jnp.inf)

    def propose(key: Array, rate: Array) -> Array:
        """Transformed rejection with squeeze (Hormann, 1993)."""
        b = 0.931 + 2.53 * jnp.sqrt(rate)
        a = -0.059 + 0.02483 * b
        u, v = open_uniform(key, (2, *rate.shape))
        edge = 0.5 - jnp.abs(u - 0.5)
        count = jnp.floor((2 * a / edge + b) * (u - 0.5) + rate + 0.43)
        squeezed = (edge >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        height = jnp.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / edge**2 + b))
        accepted = squeezed | ((count >= 0) & (height <= saddle.poisson(rate, count)))
        return jnp.where(accepted, count, jnp.nan)

    small_key, large_key = jax.random.split(key)
    small = _poisson_by_inversion(small_key, jnp.where(rate < _INVERT_BELOW, rate, 0.0))
    large = lax.cond(is_large.any(), lambda: until_accepted(propose, large_key, is_large, rate), lambda: rate * jnp.nan)
    return jnp.where(rate < _INVERT_BELOW, small, large)


def _poisson(d: Any, key: Array, shape: Shape) -> Array:
    return _poisson_counts(key, jnp.broadcast_to(jnp.asarray(d.rate, dtype=float), shape))


def _gamma_poisson(d: Any, key: Array, shape: Shape) -> Array:
    rate_key, count_key = jax.random.split(key)
    return _poisson_counts(count_key, jax.random.gamma(rate_key, d.concentration, shape) / d.rate)


def _beta(d: Any, key: Array, shape: Shape) -> Array:
    above, below = (
        jax.random.loggamma(k, a, shape) for k, a in zip(jax.random.split(key), (d.concentration1, d.concentration0))
    )
    return jax.nn.sigmoid(above - below)


def _binomial(d: Any, key: Array, shape: Shape) -> Array:
    return jax.random.binomial(key, d.total_count, d.probs, shape)


def _beta_binomial(d: Any, key: Array, shape: Shape) -> Array:
    chance_key, count_key = jax.random.split(key)
    return jax.random.binomial(count_key, d.total_count, _beta(d, chance_key, shape))


def _beta_negative_binomial(d: Any, key: Array, shape: Shape) -> Array:
    *keys, count_key = jax.random.split(key, 4)
    size, above, below = (
        jax.random.gamma(k, a, shape) for k, a in zip(keys, (d.n, d.concentration1, d.concentration0))
    )
    return _poisson_counts(count_key, size * above / below)


def _discrete_uniform(d: Any, key: Array, shape: Shape) -> Array:
    return jax.random.randint(key, shape, jnp.asarray(d.low, dtype=int), jnp.asarray(d.high, dtype=int) + 1)


def _multinomial(d: Any, key: Array, shape: Shape) -> Array:
    """One binomial for each class. NumPyro draws each trial, at a cost that grows with the total."""
    chance_key, count_key = jax.random.split(key)
    is_urn = isinstance(d, dist.DirichletMultinomial)
    chances = jax.random.dirichlet(chance_key, d.concentration, shape[:-1]) if is_urn else d.probs
    total = jnp.broadcast_to(jnp.asarray(d.total_count, float), shape[:-1])
    return jax.random.multinomial(count_key, total, jnp.broadcast_to(chances, shape))


def _student(d: Any, key: Array, shape: Shape) -> Array:
    normal_key, spread_key = jax.random.split(key)
    half_df, normal = jnp.minimum(d.df, 1e30) / 2, jax.random.normal(normal_key, shape)
    spread = jnp.sqrt(half_df / jax.random.gamma(spread_key, half_df, shape[: len(shape) - d.event_dim]))
    if isinstance(d, dist.StudentT):
        return d.loc + d.scale * spread * normal
    return d.loc + spread[..., None] * jnp.einsum("...ij,...j->...i", d.scale_tril, normal)


def _truncated(d: Any, key: Array, shape: Shape) -> Array:
    """NumPyro's inverse CDF where it has one and the interval holds enough mass; else a search in logs."""
    base, start, chance = d.base_dist, getattr(d, "low", None), open_uniform(key, shape)
    low, high = (jnp.broadcast_to(end, shape).astype(float) for end in bounds(d.support))
    total = log_mass(base, start, getattr(d, "high", None))
    quick = jnp.nan if isinstance(base, dist.Gamma | dist.StudentT) else d.icdf(chance)
    is_done = (total > -10) & (quick > low) & (quick < high)
    ends = jnp.where(is_done, quick, low), jnp.where(is_done, quick, high)
    return bisect(lambda x: log_mass(base, start, x) >= total + jnp.log(chance), *ends)


def _bounded_power(d: Any, key: Array, shape: Shape) -> Array:
    power = jnp.where(d.alpha == -1, 1e-100, d.alpha + 1)
    fall = jnp.log1p(open_uniform(key, shape) * jnp.expm1(-jnp.abs(power) * jnp.log(d.high / d.low)))
    return jnp.clip(jnp.where(power > 0, d.high, d.low) * jnp.exp(fall / power), d.low, d.high)


def _hurdle(d: Any, key: Array, shape: Shape) -> Array:
    """A count of 0 is drawn again. Where nearly all are 0, the rest are found by adding up their probabilities."""
    gate_key, chance_key, key = jax.random.split(key, 3)

    def draw(attempt: Any) -> Array:
        own_key, sample_shape = jax.random.fold_in(key, attempt), shape[: len(shape) - len(d.batch_shape)]
        return jnp.asarray(d.base_dist.sample(own_key, sample_shape), float)

    def redraw(state: tuple[Any, Array]) -> tuple[Any, Array]:
        return state[0] + 1, jnp.where(state[1] == 0, draw(state[0]), state[1])

    def add_up(state: tuple[Array, Array]) -> tuple[Array, Array]:
        count, left = state[0] + (state[1] > 0), state[1]
        mass = jnp.exp(d.base_dist.log_prob(count) - jax.nn.log1mexp(-d.base_dist.log_prob(0.0)))
        return count, jnp.where((mass < 1e-18) & (left < 1e-6), 0.0, left - mass)  # rounding can leave a remainder

    if is_discrete(d.base_dist):
        start = 0, jnp.zeros(shape)
        x = lax.while_loop(lambda state: (state[0] < _MOST_REDRAWS) & (state[1] == 0).any(), redraw, start)[1]
        left = jnp.where(x == 0, open_uniform(chance_key, shape), 0.0)
        x = lax.while_loop(lambda state: (state[1] > 0).any(), add_up, (x, left))[0]
    else:
        x = draw(0)
    return jnp.where(jax.random.bernoulli(gate_key, d.gate, shape), 0.0, x)


def _polya_gamma(d: Any, key: Array, shape: Shape) -> Array:
    """The first terms of an endless sum of exponentials, and the mean of the rest."""
    weights = 1 / (2 * (jnp.pi * jnp.arange(0.5, 64)) ** 2)
    x = jax.random.exponential(key, (*shape, len(weights))) @ weights + (0.25 - weights.sum())
    return jnp.minimum(x, d.truncation_point)


def _copula(d: Any, key: Array, shape: Shape) -> Array:
    z = d.base_dist.expand(shape[:-1]).sample(key)
    ends = (jnp.broadcast_to(end, shape).astype(float) for end in bounds(d.support))
    return bisect(lambda x: log_tails(d.marginal_dist, x)[0] >= jax.scipy.special.log_ndtr(z), *ends)


def _wrapped(angle: Array) -> Array:
    return jnp.where(jnp.abs(angle) > jnp.pi, (angle + jnp.pi) % (2 * jnp.pi) - jnp.pi, angle)


def _von_mises(d: Any, key: Array, shape: Shape) -> Array:
    is_normal = d.concentration > 1e7  # NumPyro's draws then fall on a coarse grid
    turn = dist.VonMises(0.0, jnp.where(is_normal, 1.0, jnp.broadcast_to(d.concentration, shape))).sample(key)
    return _wrapped(d.loc + jnp.where(is_normal, jax.random.normal(key, shape) / jnp.sqrt(d.concentration), turn))


def _sine_model(d: Any, key: Array, shape: Shape) -> Array:
    cell_key, side_key, key = jax.random.split(key, 3)
    (middles, width, log_masses), shape = torus_cells(d), shape[:-1]
    masses = jax.nn.softmax(log_masses)
    filled = jnp.clip((open_uniform(cell_key, (*shape, 1)) - (masses.cumsum(-1) - masses)) / (masses + 1e-300), 0, 1)
    phi = (middles[..., 0] + width[..., 0] * (filled.sum(-1) - 0.5)) * jax.random.rademacher(side_key, shape)
    pull = d.correlation * jnp.sin(phi)
    given = dist.VonMises(jnp.arctan2(pull, d.psi_concentration), jnp.hypot(pull, d.psi_concentration))
    return _wrapped(jnp.stack([d.phi_loc + phi, d.psi_loc + _von_mises(given, key, shape)], -1))


def _dagum(d: Any, key: Array, shape: Shape) -> Array:
    return d.scale * jnp.expm1(-jnp.log(open_uniform(key, shape)) / d.concentration) ** (-1 / d.sharpness)


def _kumaraswamy(d: Any, key: Array, shape: Shape) -> Array:
    return jnp.exp(jax.nn.log1mexp(-jnp.log(open_uniform(key, shape)) / d.concentration0) / d.concentration1)


SAMPLERS: dict[type, Callable[[Any, Array, Shape], Array]] = {
    dist.Beta: _beta,
    dist.BetaBinomial: _beta_binomial,
    dist.BetaNegativeBinomial: _beta_negative_binomial,
    dist.Dagum: _dagum,
    dist.DiscreteUniform: _discrete_uniform,
    dist.DoublyTruncatedPowerLaw: _bounded_power,
    dist.GammaPoisson: _gamma_poisson,
    dist.GaussianCopulaBeta: _copula,
    dist.HurdleProbs: _hurdle,
    dist.Kumaraswamy: _kumaraswamy,
    dist.Poisson: _poisson,
    dist.SineBivariateVonMises: _sine_model,
    dist.TruncatedPolyaGamma: _polya_gamma,
    dist.VonMises: _von_mises,
    **dict.fromkeys([dist.BinomialProbs, dist.BinomialLogits], _binomial),
    **dict.fromkeys([dist.MultinomialProbs, dist.MultinomialLogits, dist.DirichletMultinomial], _multinomial),
    **dict.fromkeys([dist.StudentT, dist.MultivariateStudentT], _student),
    **dict.fromkeys(TRUNCATED, _truncated),
}
