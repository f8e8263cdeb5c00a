"""Log densities of the families whose NumPyro formula is wrong at an edge, inaccurate or slow.

Each needs to be right only on the closed support; ``safe.log_density`` masks the rest.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax, nn
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import i0e, ndtr, ndtri

from likeliest._laws import saddle
from likeliest._laws.supports import is_discrete, only_where
from likeliest._laws.tails import TRUNCATED, log_mass, log_tails

Formula = Callable[[Any, Array], Array]
FORMULAS: dict[type, Formula] = {}
CENSORED = (dist.LeftCensoredDistribution, dist.RightCensoredDistribution, dist.IntervalCensoredDistribution)
_LARGEST_WRITTEN_OUT = 16
_TORUS_CELLS = 512
_LARGEST_LOGIT = 300.0


def formula_of(*families: type) -> Callable[[Formula], Formula]:
    """Use a function in place of these families' ``log_prob``."""

    def register(formula: Formula) -> Formula:
        FORMULAS.update(dict.fromkeys(families, formula))
        return formula

    return register


def _times(count: Array, log_chance: Array) -> Array:
    """A product in which no occurrences of an impossible event count for nothing."""
    return count * jnp.where((count == 0) & jnp.isinf(log_chance), 0.0, log_chance)


def _log_chances(d: Any, probs: str = "probs", logits: str = "logits") -> tuple[Array, Array]:
    """The log probabilities of success and failure, without NumPyro's clamping."""
    if logits in d.arg_constraints:
        return nn.log_sigmoid(getattr(d, logits)), nn.log_sigmoid(-getattr(d, logits))
    return jnp.log(getattr(d, probs)), jnp.log1p(-getattr(d, probs))


def log_class_chances(d: Any) -> Array:
    """The log probability of each class, without NumPyro's clamping."""
    if isinstance(d, dist.OrderedLogistic):
        gaps, zero = d.cutpoints - jnp.expand_dims(d.predictor, -1), jnp.zeros((*d.batch_shape, 1))
        widths = jnp.broadcast_to(nn.log1mexp(jnp.diff(d.cutpoints)), gaps[..., 1:].shape)
        gaps = gaps.reshape(*d.batch_shape, -1)
        below, above = jnp.append(nn.log_sigmoid(gaps), zero, -1), jnp.append(zero, nn.log_sigmoid(-gaps), -1)
        return below + above + jnp.concatenate([zero, widths.reshape(gaps[..., 1:].shape), zero], -1)
    return (
        nn.log_softmax(d.logits) if isinstance(d, dist.CategoricalLogits | dist.MultinomialLogits) else jnp.log(d.probs)
    )


@formula_of(dist.Gamma)
def _gamma(d: Any, x: Array) -> Array:
    return saddle.gamma(d.concentration, d.rate, x)


@formula_of(dist.InverseGamma)
def _inverse_gamma(d: Any, x: Array) -> Array:
    a = d.concentration  # raising it by 2 takes in the Jacobian
    return jnp.where(
        x > 0, saddle.gamma(a + 2, d.rate, 1 / x) + (jnp.log(a / d.rate) + jnp.log((a + 1) / d.rate)), -jnp.inf
    )


@formula_of(dist.LogNormal)
def _log_normal(d: Any, x: Array) -> Array:
    log_x = jnp.log(x)
    return jnp.where(x > 0, dist.Normal(d.loc, d.scale, validate_args=False).log_prob(log_x) - log_x, -jnp.inf)


@formula_of(dist.LogUniform)
def _log_uniform(d: Any, x: Array) -> Array:
    return -jnp.log(x) - jnp.log(jnp.log(d.high / d.low))


@formula_of(dist.Pareto)
def _pareto(d: Any, x: Array) -> Array:
    return jnp.log(d.alpha / d.scale) - (d.alpha + 1) * jnp.log(x / d.scale)


@formula_of(dist.Weibull)
def _weibull(d: Any, x: Array) -> Array:
    log_z = jnp.log(x / d.scale)
    return jnp.log(d.concentration / d.scale) + _times(d.concentration - 1, log_z) - jnp.exp(d.concentration * log_z)


@formula_of(dist.Levy)
def _levy(d: Any, x: Array) -> Array:
    z = x - d.loc
    return jnp.where(z > 0, 0.5 * (jnp.log(d.scale / (2 * jnp.pi)) - d.scale / z) - 1.5 * jnp.log(z), -jnp.inf)


@formula_of(dist.Dagum)
def _dagum(d: Any, x: Array) -> Array:
    log_z, power = jnp.log(x / d.scale), d.sharpness * d.concentration
    slope = jnp.where(log_z < 0, power - 1, -d.sharpness - 1)
    bend = nn.softplus(d.sharpness * jnp.where(log_z < 0, log_z, -log_z))
    return jnp.log(power / d.scale) + _times(slope, log_z) - (d.concentration + 1) * bend


@formula_of(dist.DoublyTruncatedPowerLaw)
def _bounded_power(d: Any, x: Array) -> Array:
    is_rising, span = d.alpha > -1, jnp.log(d.high / d.low)
    heavy_end, decay = jnp.where(is_rising, d.high, d.low), jnp.where(is_rising, d.alpha + 1, -d.alpha - 1)
    is_level = decay * span < 1e-6
    steep = jnp.where(is_level, 1.0, decay)
    log_area = jnp.where(is_level, jnp.log(span) - decay * span / 2, nn.log1mexp(steep * span) - jnp.log(steep))
    return _times(d.alpha, jnp.log(x / heavy_end)) - (jnp.log(heavy_end) + log_area)


@formula_of(dist.TruncatedPolyaGamma)
def _polya_gamma(d: Any, x: Array) -> Array:
    """NumPyro's series converges for small x only; its reflection in 1 / (2 pi) serves the rest."""
    scaled = 2 * jnp.pi * x
    larger = jnp.maximum(scaled, 1 / scaled)
    series = sum((-1) ** n * (2 * n + 1) * jnp.exp(-n * (n + 1) * jnp.pi * larger) for n in range(4))
    value = jnp.log(2 * jnp.pi * series) - jnp.pi * larger / 4 - 1.5 * jnp.log(jnp.minimum(scaled, 1))
    cut_off = 4 / math.pi * math.exp(-(math.pi**2) * d.truncation_point / 2)
    return jnp.where(x > 0, value - math.log1p(-cut_off), -jnp.inf)


@formula_of(dist.Beta)
def _beta(d: Any, x: Array) -> Array:
    return saddle.beta(d.concentration1, d.concentration0, x, 1 - x)


@formula_of(dist.Kumaraswamy)
def _kumaraswamy(d: Any, x: Array) -> Array:
    a, b, log_x = d.concentration1, d.concentration0, jnp.log(x)
    return jnp.log(a * b) + _times(a - 1, log_x) + _times(b - 1, nn.log1mexp(-a * log_x))


@formula_of(dist.Dirichlet)
def _dirichlet(d: Any, x: Array) -> Array:
    total = d.concentration.sum(-1)
    parts = saddle.gamma(d.concentration, total[..., None], x / x.sum(-1, keepdims=True))
    return parts.sum(-1) - saddle.gamma(total, total, 1.0)


@formula_of(*TRUNCATED)
def _truncated(d: Any, x: Array) -> Array:
    return d.base_dist.log_prob(x) - log_mass(d.base_dist, getattr(d, "low", None), getattr(d, "high", None))


@formula_of(dist.LeftCensoredDistribution, dist.RightCensoredDistribution)
def _censored(d: Any, x: Array) -> Array:
    tail = log_tails(d.base_dist, only_where(d.censored, x, d.base_dist))[isinstance(d, dist.RightCensoredDistribution)]
    return jnp.where(d.censored, tail, d.base_dist.log_prob(only_where(jnp.logical_not(d.censored), x, d.base_dist)))


@formula_of(dist.IntervalCensoredDistribution)
def _interval_censored(d: Any, x: Array) -> Array:
    left, right = jnp.asarray(d.left_censored, bool), jnp.asarray(d.right_censored, bool)
    low, high = jnp.where(left & ~right, -jnp.inf, x[..., 0]), jnp.where(right & ~left, jnp.inf, x[..., 1])
    is_exact, is_outside = (low == high) & ~left & ~right, left & right
    between = log_mass(d.base_dist, jnp.where(is_exact | is_outside, -jnp.inf, low), high)
    outside = jnp.logaddexp(log_tails(d.base_dist, low)[0], log_tails(d.base_dist, high)[1])
    value = jnp.where(
        is_exact, d.base_dist.log_prob(only_where(is_exact, low, d.base_dist)), jnp.where(is_outside, outside, between)
    )
    return jnp.where(low > high, -jnp.inf, value)


@formula_of(dist.ZeroInflatedProbs, dist.ZeroInflatedLogits)
def _zero_inflated(d: Any, x: Array) -> Array:
    shut, through = _log_chances(d, "gate", "gate_logits")
    value = through + d.base_dist.log_prob(x)
    return jnp.where(x == 0, jnp.logaddexp(shut, value), value)


@formula_of(dist.HurdleProbs)
def _hurdle(d: Any, x: Array) -> Array:
    shut, through = _log_chances(d, "gate", "gate_logits")
    if is_discrete(d.base_dist):
        through -= nn.log1mexp(-d.base_dist.log_prob(0.0))
    return jnp.where(x == 0, shut, through + d.base_dist.log_prob(jnp.where(x == 0, 1.0, x)))


@formula_of(dist.MixtureGeneral)
def _mixture(d: Any, x: Array) -> Array:
    parts = jnp.stack(jnp.broadcast_arrays(*(part.log_prob(x) for part in d.component_distributions)), -1)
    return nn.logsumexp(nn.log_softmax(d.mixing_distribution.logits) + parts, -1)


@formula_of(dist.GaussianCopula)
def _copula(d: Any, x: Array) -> Array:
    below, above = log_tails(d.marginal_dist, x)
    z = jnp.where(below < above, 1, -1) * ndtri(jnp.exp(jnp.where(below < above, below, above)))
    return d.base_dist.log_prob(z) + (d.marginal_dist.log_prob(x) + (z**2 + math.log(2 * math.pi)) / 2).sum(-1)


def _student(df: Array, size: int, distance: Any) -> Array:
    """The log density of a standard Student t in ``size`` dimensions, at a squared distance."""
    df = jnp.minimum(df, 1e100)
    constant = saddle.log_rise(df / 2, size / 2) - size / 2 * math.log(2 * math.pi)
    return constant - (df + size) / 2 * jnp.log1p(distance / df)


@formula_of(dist.StudentT)
def _scalar_student(d: Any, x: Array) -> Array:
    return _student(d.df, 1, ((x - d.loc) / d.scale) ** 2) - jnp.log(d.scale)


@formula_of(dist.MultivariateNormal, dist.MultivariateStudentT)
def _elliptical(d: Any, x: Array) -> Array:
    size = d.event_shape[0]
    # One small inverse is several times faster than a solve for each row, and written out it is faster again.
    whitener = solve_triangular(d.scale_tril, jnp.broadcast_to(jnp.eye(size), d.scale_tril.shape), lower=True)
    if size <= _LARGEST_WRITTEN_OUT:
        loc = d.loc + jnp.zeros(size)
        gaps = [x[..., j] - loc[..., j] for j in range(size)]
        distance = sum(sum(whitener[..., i, j] * gaps[j] for j in range(i + 1)) ** 2 for i in range(size))
    else:
        distance = jnp.square(jnp.einsum("...j,...ij->...i", x - d.loc, whitener)).sum(-1)
    log_scale = jnp.log(jnp.diagonal(d.scale_tril, axis1=-2, axis2=-1)).sum(-1)
    if isinstance(d, dist.MultivariateNormal):
        return -0.5 * distance - (log_scale + size / 2 * jnp.log(2 * jnp.pi))
    return _student(d.df, size, distance) - log_scale


@formula_of(dist.WishartCholesky, dist.InverseWishartCholesky)
def _wishart(d: Any, x: Array) -> Array:
    """By Bartlett's factor, which has the roots of chi-squares on its diagonal and normals below."""
    size, row = x.shape[-1], jnp.arange(x.shape[-1])
    scale, x = jnp.broadcast_arrays(d.scale_tril, x)
    is_inverse = isinstance(d, dist.InverseWishartCholesky)
    factor = solve_triangular(*((x, scale) if is_inverse else (scale, x)), lower=True)
    roots, scales = (jnp.diagonal(matrix, axis1=-2, axis2=-1) for matrix in (factor, scale))
    df = jnp.expand_dims(d.concentration, -1) - (row[::-1] if is_inverse else row)
    diagonal = saddle.gamma(df / 2, 0.5, roots**2) + jnp.log(2 * roots)
    stretch = is_inverse * (size + 1) * jnp.log(roots) - (row + 1) * jnp.log(scales)
    normals = jnp.square(jnp.tril(factor, -1)).sum((-2, -1)) + math.comb(size, 2) * math.log(2 * math.pi)
    return (diagonal + stretch).sum(-1) - normals / 2


@formula_of(dist.LKJCholesky)
def _lkj(d: Any, x: Array) -> Array:
    row, eta = jnp.arange(1, d.dimension), jnp.expand_dims(d.concentration, -1)
    # A diagonal near 1 has lost the digits that the rest of its row still holds.
    rest, diagonal = jnp.square(jnp.tril(x, -1)).sum(-1)[..., 1:], jnp.diagonal(x, axis1=-2, axis2=-1)[..., 1:]
    log_diagonal = jnp.where(rest < 1e-6, jnp.log1p(-jnp.minimum(rest, 0.5)) / 2, jnp.log(diagonal))
    shape = eta + (d.dimension - 1 - row) / 2
    constant = saddle.log_rise(shape, row / 2) + row / 2 * jnp.log(shape / jnp.pi)
    return ((2 * shape - 2) * log_diagonal + constant).sum(-1)


def _cosine_less_one(angle: Array) -> Array:
    return -2 * jnp.sin(angle / 2) ** 2


@formula_of(dist.VonMises)
def _von_mises(d: Any, x: Array) -> Array:
    return d.concentration * _cosine_less_one(x - d.loc) - jnp.log(2 * jnp.pi * i0e(d.concentration))


def torus_cells(d: Any) -> tuple[Array, Array, Array]:
    """The middles, width and unscaled log masses of cells that cover the first angle of a sine model, from 0 to pi."""
    first, second, link = (jnp.expand_dims(p, -1) for p in (d.phi_concentration, d.psi_concentration, d.correlation))
    start, width = jnp.zeros(first.shape), jnp.full(first.shape, jnp.pi / _TORUS_CELLS)
    for _ in range(4):  # close in on the one peak
        angles = start + width * (jnp.arange(_TORUS_CELLS) + 0.5)
        pull = (link * jnp.sin(angles)) ** 2
        given = jnp.sqrt(second**2 + pull)
        heights = first * _cosine_less_one(angles) + pull / (given + second) + jnp.log(2 * jnp.pi * i0e(given))
        cells = angles, width, heights + jnp.log(width)
        counts = heights > heights.max(-1, keepdims=True) - 40
        start = jnp.maximum(jnp.where(counts, angles, jnp.inf).min(-1, keepdims=True) - width, 0)
        stop = jnp.minimum(jnp.where(counts, angles, 0).max(-1, keepdims=True) + width, jnp.pi)
        width = (stop - start) / _TORUS_CELLS
    return cells


@formula_of(dist.SineBivariateVonMises)
def _sine_model(d: Any, x: Array) -> Array:
    phi, psi = x[..., 0] - d.phi_loc, x[..., 1] - d.psi_loc
    own = d.phi_concentration * _cosine_less_one(phi) + d.psi_concentration * _cosine_less_one(psi)
    return own + d.correlation * jnp.sin(phi) * jnp.sin(psi) - (nn.logsumexp(torus_cells(d)[2], -1) + math.log(2))


@formula_of(dist.ProjectedNormal)
def _projected_normal(d: Any, x: Array) -> Array:
    """The normal's mass along the ray through x, by a series where the ray points far away from its centre."""
    power, along = x.shape[-1] - 1, (d.concentration * x).sum(-1)
    if power not in (1, 2):
        raise NotImplementedError("It is known in two and three dimensions only.")
    is_far = along < -12
    t, far = jnp.where(is_far, 0.0, along), jnp.where(is_far, -along, 12.0)
    first = jnp.exp(-(t**2) / 2) / math.sqrt(2 * math.pi) + t * ndtr(t)
    terms = [(-0.5) ** j * math.factorial(power + 2 * j) / math.factorial(j) for j in reversed(range(14))]
    series = jnp.log(jnp.polyval(jnp.array(terms), far**-2) / far ** (power + 1) / math.sqrt(2 * math.pi)) - far**2 / 2
    ray = jnp.where(is_far, series, jnp.log(first if power == 1 else t * first + ndtr(t)))
    return ray - (jnp.square(d.concentration - along[..., None] * x).sum(-1) + power * math.log(2 * math.pi)) / 2


@formula_of(dist.Poisson)
def _poisson(d: Any, x: Array) -> Array:
    return saddle.poisson(d.rate, x)


@formula_of(dist.BernoulliProbs, dist.BernoulliLogits)
def _bernoulli(d: Any, x: Array) -> Array:
    if isinstance(d, dist.BernoulliLogits):
        return nn.log_sigmoid((2 * x - 1) * d.logits)
    return jnp.where(x == 1, *_log_chances(d))


def _of_trials(formula: Callable[[Array, Array], Array], d: Any, successes: Array, failures: Array) -> Array:
    """A formula of the chances of success and failure. What lies beyond the largest logit is added in logs."""
    if "logits" not in d.arg_constraints:
        return formula(d.probs, 1 - d.probs)
    logits = jnp.clip(d.logits, -_LARGEST_LOGIT, _LARGEST_LOGIT)
    excess, odds = d.logits - logits, jnp.exp(logits)
    beyond = _times(jnp.where(excess < 0, successes, -failures), excess)
    return formula(*_chances(odds, 1.0)) + beyond


def _chances(odds_for: Array | float, odds_against: Array | float) -> tuple[Array, Array]:
    return jnp.divide(odds_for, odds_for + odds_against), jnp.divide(odds_against, odds_for + odds_against)


@formula_of(dist.BinomialProbs, dist.BinomialLogits)
def _binomial(d: Any, x: Array) -> Array:
    return _of_trials(partial(saddle.binomial, x, d.total_count * 1.0), d, x, d.total_count - x)


@formula_of(dist.GeometricProbs, dist.GeometricLogits)
def _geometric(d: Any, x: Array) -> Array:
    success, failure = _log_chances(d)
    return success + _times(x, failure)


@formula_of(dist.GammaPoisson, dist.NegativeBinomialLogits)
def _negative_binomial(d: Any, x: Array) -> Array:
    formula = partial(saddle.negative_binomial, x, d.concentration)
    if isinstance(d, dist.NegativeBinomialLogits | dist.NegativeBinomialProbs):
        return _of_trials(formula, d, x, d.concentration)
    return formula(*_chances(1 / jnp.asarray(d.rate), 1.0))


@formula_of(dist.BetaBinomial)
def _beta_binomial(d: Any, x: Array) -> Array:
    """Two negative binomial counts, given their total. Any odds serve; those that make it likely do not cancel."""
    a, b, total = d.concentration1, d.concentration0, d.total_count
    chances = lax.stop_gradient(_chances(total + 1.0, a + b))
    parts = saddle.negative_binomial(x, a, *chances) + saddle.negative_binomial(total - x, b, *chances)
    return parts - saddle.negative_binomial(total, a + b, *chances)


@formula_of(dist.BetaNegativeBinomial)
def _beta_negative_binomial(d: Any, x: Array) -> Array:
    """Likelihood times prior over posterior, at the posterior's mean."""
    a, b = d.concentration1, d.concentration0
    chances = lax.stop_gradient(_chances(a + x, b + d.n))
    update = saddle.beta(a, b, *chances) - saddle.beta(a + x, b + d.n, *chances)
    return saddle.negative_binomial(x, d.n, *chances) + update


@formula_of(dist.CategoricalProbs, dist.CategoricalLogits)
def _categorical(d: Any, x: Array) -> Array:
    table = log_class_chances(d)
    shape = jnp.broadcast_shapes(jnp.shape(x), d.batch_shape)
    index = jnp.broadcast_to(x, shape).astype(int)[..., None]
    return jnp.take_along_axis(jnp.broadcast_to(table, (*shape, table.shape[-1])), index, -1, mode="clip")[..., 0]


@formula_of(dist.MultinomialProbs, dist.MultinomialLogits)
def _multinomial(d: Any, x: Array) -> Array:
    total, log_chances = jnp.asarray(d.total_count, float), log_class_chances(d)
    within = jnp.maximum(log_chances, -_LARGEST_LOGIT)
    parts = saddle.poisson(total[..., None] * jnp.exp(within), x) + _times(x, log_chances - within)
    return parts.sum(-1) - saddle.poisson(total, total)


@formula_of(dist.DirichletMultinomial)
def _dirichlet_multinomial(d: Any, x: Array) -> Array:
    """As the beta-binomial."""
    total, weight = jnp.asarray(d.total_count, float)[..., None], d.concentration.sum(-1, keepdims=True)
    chances = lax.stop_gradient(_chances(total + 1, weight))
    parts = saddle.negative_binomial(x, d.concentration, *chances)
    return parts.sum(-1) - saddle.negative_binomial(total, weight, *chances)[..., 0]
