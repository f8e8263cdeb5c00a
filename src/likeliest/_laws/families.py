"""Log densities of the families whose NumPyro formula is wrong at an edge, inaccurate or slow.

Each needs to be right only on the closed support; ``safe.log_density`` masks the rest.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, nn
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaincc, gammaln, i0e, log_ndtr, xlog1py, xlogy

Formula = Callable[[Any, Array], Array]
FORMULAS: dict[type, Formula] = {}
_LARGEST_WRITTEN_OUT = 16


def formula_of(*families: type) -> Callable[[Formula], Formula]:
    """Use a function in place of these families' ``log_prob``."""

    def register(formula: Formula) -> Formula:
        FORMULAS.update(dict.fromkeys(families, formula))
        return formula

    return register


def _times(count: Array, log_chance: Array) -> Array:
    """A product in which no occurrences of an impossible event count for nothing."""
    return count * jnp.where((count == 0) & jnp.isinf(log_chance), 0.0, log_chance)


def _log_beta(a: Array, b: Array) -> Array:
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def _log_choose(total: Array, count: Array) -> Array:
    return gammaln(total + 1.0) - gammaln(count + 1) - gammaln(total - count + 1)


def _log_chances(d: Any) -> tuple[Array, Array]:
    """The log probabilities of success and failure, without NumPyro's clamping."""
    if "logits" in d.arg_constraints:
        return nn.log_sigmoid(d.logits), nn.log_sigmoid(-d.logits)
    return jnp.log(d.probs), jnp.log1p(-d.probs)


def log_class_chances(d: Any) -> Array:
    """The log probability of each class, without NumPyro's clamping."""
    return (
        nn.log_softmax(d.logits) if isinstance(d, dist.CategoricalLogits | dist.MultinomialLogits) else jnp.log(d.probs)
    )


@formula_of(dist.Gamma)
def _gamma(d: Any, x: Array) -> Array:
    return xlogy(d.concentration - 1, x) - d.rate * x + (d.concentration * jnp.log(d.rate) - gammaln(d.concentration))


@formula_of(dist.InverseGamma)
def _inverse_gamma(d: Any, x: Array) -> Array:
    constant = d.concentration * jnp.log(d.rate) - gammaln(d.concentration)
    return jnp.where(x > 0, constant - (d.concentration + 1) * jnp.log(x) - d.rate / x, -jnp.inf)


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
    return (
        jnp.log(power / d.scale) + _times(power - 1, log_z) - (d.concentration + 1) * nn.softplus(d.sharpness * log_z)
    )


@formula_of(dist.Beta)
def _beta(d: Any, x: Array) -> Array:
    a, b = d.concentration1, d.concentration0
    return xlogy(a - 1, x) + xlog1py(b - 1, -x) - _log_beta(a, b)


@formula_of(dist.Kumaraswamy)
def _kumaraswamy(d: Any, x: Array) -> Array:
    a, b, log_x = d.concentration1, d.concentration0, jnp.log(x)
    return jnp.log(a * b) + _times(a - 1, log_x) + xlogy(b - 1, -jnp.expm1(a * log_x))


@formula_of(dist.Dirichlet)
def _dirichlet(d: Any, x: Array) -> Array:
    a = d.concentration
    return xlogy(a - 1, x).sum(-1) + (gammaln(a.sum(-1)) - gammaln(a).sum(-1))


def _log_normal_or_other_cdf(base: Any, x: Array) -> Array:
    return log_ndtr((x - base.loc) / base.scale) if isinstance(base, dist.Normal) else jnp.log(base.cdf(x))


@formula_of(dist.LeftTruncatedDistribution, dist.RightTruncatedDistribution, dist.TwoSidedTruncatedDistribution)
def _truncated(d: Any, x: Array) -> Array:
    base, low, high = d.base_dist, getattr(d, "low", -jnp.inf), getattr(d, "high", jnp.inf)
    # Every base is symmetric, so the mass can be taken from the lower tail, where the CDF keeps its digits.
    flip = low > base.loc
    ends = jnp.where(flip, 2 * base.loc - high, low), jnp.where(flip, 2 * base.loc - low, high)
    below, upto = (
        jnp.where(
            jnp.isinf(end), jnp.minimum(end, 0), _log_normal_or_other_cdf(base, jnp.where(jnp.isinf(end), 0, end))
        )
        for end in ends
    )
    return base.log_prob(x) - (upto + jnp.log(-jnp.expm1(below - upto)))


def _log_survival(base: Any, x: Array) -> Array:
    """1 - CDF has no digits left in the tail, so the families that are used for lifetimes have their own."""
    if isinstance(base, dist.Exponential):
        return -base.rate * x
    if isinstance(base, dist.Weibull):
        return -((x / base.scale) ** base.concentration)
    if isinstance(base, dist.Gompertz):
        return -base.concentration * jnp.expm1(base.rate * x)
    if isinstance(base, dist.Gamma):
        return jnp.log(gammaincc(base.concentration, base.rate * x))
    if isinstance(base, dist.Normal | dist.LogNormal):
        return log_ndtr((base.loc - (x if isinstance(base, dist.Normal) else jnp.log(x))) / base.scale)
    return jnp.log1p(-jnp.minimum(base.cdf(x), 1 - 2.0**-53))


@formula_of(dist.RightCensoredDistribution)
def _right_censored(d: Any, x: Array) -> Array:
    return jnp.where(d.censored, _log_survival(d.base_dist, x), d.base_dist.log_prob(x))


@formula_of(dist.MultivariateNormal, dist.MultivariateStudentT)
def _elliptical(d: Any, x: Array) -> Array:
    size = d.event_shape[0]
    # One small inverse is several times faster than a solve for each row, and written out it is faster again.
    whitener = solve_triangular(d.scale_tril, jnp.broadcast_to(jnp.eye(size), d.scale_tril.shape), lower=True)
    if size <= _LARGEST_WRITTEN_OUT:
        gaps = [x[..., j] - d.loc[..., j] for j in range(size)]
        distance = sum(sum(whitener[..., i, j] * gaps[j] for j in range(i + 1)) ** 2 for i in range(size))
    else:
        distance = jnp.square(jnp.einsum("...j,...ij->...i", x - d.loc, whitener)).sum(-1)
    log_scale = jnp.log(jnp.diagonal(d.scale_tril, axis1=-2, axis2=-1)).sum(-1)
    if isinstance(d, dist.MultivariateNormal):
        return -0.5 * distance - (log_scale + size / 2 * jnp.log(2 * jnp.pi))
    constant = gammaln((d.df + size) / 2) - gammaln(d.df / 2) - size / 2 * jnp.log(d.df * jnp.pi) - log_scale
    return constant - (d.df + size) / 2 * jnp.log1p(distance / d.df)


@formula_of(dist.VonMises)
def _von_mises(d: Any, x: Array) -> Array:
    return d.concentration * (jnp.cos(x - d.loc) - 1) - jnp.log(2 * jnp.pi * i0e(d.concentration))


@formula_of(dist.BernoulliProbs, dist.BernoulliLogits)
def _bernoulli(d: Any, x: Array) -> Array:
    if isinstance(d, dist.BernoulliLogits):
        return nn.log_sigmoid((2 * x - 1) * d.logits)
    return jnp.where(x == 1, *_log_chances(d))


@formula_of(dist.BinomialProbs, dist.BinomialLogits)
def _binomial(d: Any, x: Array) -> Array:
    success, failure = _log_chances(d)
    return _log_choose(d.total_count, x) + _times(x, success) + _times(d.total_count - x, failure)


@formula_of(dist.GeometricProbs, dist.GeometricLogits)
def _geometric(d: Any, x: Array) -> Array:
    success, failure = _log_chances(d)
    return success + _times(x, failure)


@formula_of(dist.GammaPoisson, dist.NegativeBinomialLogits)
def _negative_binomial(d: Any, x: Array) -> Array:
    size = d.concentration
    ways = gammaln(size + x) - gammaln(x + 1) - gammaln(size)
    return ways - size * jnp.log1p(1 / d.rate) - _times(x, jnp.log1p(d.rate))


@formula_of(dist.BetaBinomial)
def _beta_binomial(d: Any, x: Array) -> Array:
    a, b, total = d.concentration1, d.concentration0, d.total_count
    return _log_choose(total, x) + gammaln(x + a) + gammaln(total - x + b) - (gammaln(total + a + b) + _log_beta(a, b))


@formula_of(dist.BetaNegativeBinomial)
def _beta_negative_binomial(d: Any, x: Array) -> Array:
    a, b = d.concentration1, d.concentration0
    return gammaln(d.n + x) - gammaln(x + 1) + _log_beta(a + x, b + d.n) - (gammaln(d.n) + _log_beta(a, b))


@formula_of(dist.CategoricalProbs, dist.CategoricalLogits)
def _categorical(d: Any, x: Array) -> Array:
    table = log_class_chances(d)
    shape = jnp.broadcast_shapes(jnp.shape(x), d.batch_shape)
    index = jnp.broadcast_to(x, shape).astype(int)[..., None]
    return jnp.take_along_axis(jnp.broadcast_to(table, (*shape, table.shape[-1])), index, -1, mode="clip")[..., 0]


@formula_of(dist.MultinomialProbs, dist.MultinomialLogits)
def _multinomial(d: Any, x: Array) -> Array:
    return gammaln(d.total_count + 1.0) + (_times(x, log_class_chances(d)) - gammaln(x + 1)).sum(-1)


@formula_of(dist.DirichletMultinomial)
def _dirichlet_multinomial(d: Any, x: Array) -> Array:
    a, total = d.concentration, d.total_count
    constant = gammaln(total + 1.0) + gammaln(a.sum(-1)) - gammaln(total + a.sum(-1))
    return constant + (gammaln(x + a) - gammaln(a) - gammaln(x + 1)).sum(-1)
