"""Each family that NumPyro and SciPy share, and compounds of them, with parameters that stress the edges."""

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions.transforms import AffineTransform, ExpTransform, PowerTransform
from scipy import stats

Transformed = dist.TransformedDistribution

SCALAR = {
    "normal": (dist.Normal(1, 2), stats.norm(1, 2)),
    "student": (dist.StudentT(3, 1, 2), stats.t(3, 1, 2)),
    "cauchy": (dist.Cauchy(1, 2), stats.cauchy(1, 2)),
    "laplace": (dist.Laplace(1, 2), stats.laplace(1, 2)),
    "asymmetric laplace": (dist.AsymmetricLaplace(1, 2, 1.5), stats.laplace_asymmetric(1.5, 1, 2)),
    "soft laplace": (dist.SoftLaplace(1, 20), stats.hypsecant(1, 20)),
    "logistic": (dist.Logistic(1, 2), stats.logistic(1, 2)),
    "gumbel": (dist.Gumbel(1, 2), stats.gumbel_r(1, 2)),
    "exponential": (dist.Exponential(2), stats.expon(scale=0.5)),
    **{f"gamma {a}": (dist.Gamma(a, 2), stats.gamma(a, scale=0.5)) for a in (0.5, 1, 3)},
    **{f"chi2 {k}": (dist.Chi2(k), stats.chi2(k)) for k in (1, 2, 5)},
    "inverse gamma": (dist.InverseGamma(3, 2), stats.invgamma(3, scale=2)),
    "log-normal": (dist.LogNormal(1, 0.5), stats.lognorm(0.5, scale=np.e)),
    "log-uniform": (dist.LogUniform(0.1, 7), stats.loguniform(0.1, 7)),
    "half-normal": (dist.HalfNormal(2), stats.halfnorm(scale=2)),
    "half-cauchy": (dist.HalfCauchy(2), stats.halfcauchy(scale=2)),
    "folded": (dist.FoldedDistribution(dist.Normal(1, 20)), stats.foldnorm(0.05, scale=20)),
    **{f"weibull {k}": (dist.Weibull(2, k), stats.weibull_min(k, scale=2)) for k in (0.5, 1, 2)},
    "gompertz": (dist.Gompertz(2, 0.5), stats.gompertz(2, scale=2)),
    "pareto": (dist.Pareto(0.3, 2), stats.pareto(2, scale=0.3)),
    "power law": (dist.LowerTruncatedPowerLaw(-3.0, 2.0), stats.pareto(2, scale=2)),
    "bounded power law": (dist.DoublyTruncatedPowerLaw(-3.0, 2.0, 8.0), stats.truncpareto(2, 4, scale=2)),
    "levy": (dist.Levy(1, 2), stats.levy(1, 2)),
    "dagum": (dist.Dagum(2, 3, 1.5), stats.burr(3, 2, scale=1.5)),
    "uniform": (dist.Uniform(-1, 3), stats.uniform(-1, 4)),
    **{f"beta {a} {b}": (dist.Beta(a, b), stats.beta(a, b)) for a, b in [(0.5, 0.5), (1, 1), (1, 3), (2, 3)]},
    "beta proportion": (dist.BetaProportion(0.4, 5), stats.beta(2, 3)),
    "kumaraswamy": (dist.Kumaraswamy(1, 3), stats.beta(1, 3)),
    "von mises": (dist.VonMises(0, 2), stats.vonmises_line(2)),
    "left truncated": (dist.TruncatedNormal(1, 2, low=0), stats.truncnorm(-0.5, np.inf, 1, 2)),
    "right truncated": (dist.TruncatedNormal(1, 2, high=0), stats.truncnorm(-np.inf, -0.5, 1, 2)),
    "truncated": (dist.TruncatedNormal(low=-1, high=2), stats.truncnorm(-1, 2)),
    "truncated far out": (dist.TruncatedNormal(low=10, high=11), stats.truncnorm(10, 11)),
    "truncated cauchy": (dist.TruncatedCauchy(low=0), stats.halfcauchy()),
    "shifted": (Transformed(dist.Exponential(1), AffineTransform(3, 1)), stats.expon(3)),
    "reflected": (Transformed(dist.Exponential(1), AffineTransform(3, -2)), stats.weibull_max(1, 3, 2)),
    "stretched beta": (Transformed(dist.Beta(1, 3), AffineTransform(2, 4)), stats.beta(1, 3, 2, 4)),
    "exponentiated": (Transformed(dist.Normal(0, 1), ExpTransform()), stats.lognorm(1)),
    "rayleigh": (Transformed(dist.Exponential(0.5), PowerTransform(0.5)), stats.rayleigh()),
    **{f"bernoulli {p}": (dist.Bernoulli(p), stats.bernoulli(p)) for p in (0, 0.3, 1)},
    "bernoulli logits": (dist.Bernoulli(logits=np.log(3)), stats.bernoulli(0.75)),
    **{f"binomial {p}": (dist.Binomial(7, p), stats.binom(7, p)) for p in (0, 0.3, 1)},
    "binomial logits": (dist.Binomial(70, logits=np.log(3)), stats.binom(70, 0.75)),
    **{f"poisson {rate}": (dist.Poisson(rate), stats.poisson(rate)) for rate in (3, 9.9, 10, 40)},
    **{f"geometric {p}": (dist.Geometric(p), stats.geom(p, loc=-1)) for p in (0.3, 1)},
    "geometric logits": (dist.Geometric(logits=np.log(3)), stats.geom(0.75, loc=-1)),
    "negative binomial": (dist.NegativeBinomial2(6, 4), stats.nbinom(4, 0.4)),
    "negative binomial probs": (dist.NegativeBinomialProbs(4, 0.6), stats.nbinom(4, 0.4)),
    "negative binomial logits": (dist.NegativeBinomialLogits(4, np.log(1.5)), stats.nbinom(4, 0.4)),
    "beta-binomial": (dist.BetaBinomial(2, 3, 7), stats.betabinom(7, 2, 3)),
    "beta-negative-binomial": (dist.BetaNegativeBinomial(2, 5, 4), stats.betanbinom(4, 5, 2)),
    "discrete uniform": (dist.DiscreteUniform(-1, 3), stats.randint(-1, 4)),
    "categorical": (dist.Categorical(np.array([0.2, 0, 0.8])), stats.rv_discrete(values=([0, 1, 2], [0.2, 0, 0.8]))),
    "categorical logits": (dist.Categorical(logits=np.zeros(3)), stats.randint(0, 3)),
    "shifted poisson": (Transformed(dist.Poisson(3), AffineTransform(2, 1)), stats.poisson(3, loc=2)),
}

_COVARIANCE = np.array([[2.0, 0.6, 0.1], [0.6, 1.0, -0.3], [0.1, -0.3, 0.5]])
_CHANCES = np.array([0.2, 0.3, 0.5])
_WIDE = 0.5 * np.eye(20) + 0.5
MULTIVARIATE = {
    "normal": (dist.MultivariateNormal(_CHANCES, _COVARIANCE), stats.multivariate_normal(_CHANCES, _COVARIANCE)),
    "wide normal": (dist.MultivariateNormal(np.ones(20), _WIDE), stats.multivariate_normal(np.ones(20), _WIDE)),
    "batch": (dist.Normal(_CHANCES, 2), stats.multivariate_normal(_CHANCES, 4)),
    "low rank": (
        dist.LowRankMultivariateNormal(_CHANCES, np.ones((3, 1)), np.ones(3)),
        stats.multivariate_normal(_CHANCES, np.eye(3) + 1),
    ),
    "student": (
        dist.MultivariateStudentT(4, _CHANCES, np.linalg.cholesky(_COVARIANCE)),
        stats.multivariate_t(_CHANCES, _COVARIANCE, 4),
    ),
    "dirichlet": (dist.Dirichlet(10 * _CHANCES), stats.dirichlet(10 * _CHANCES)),
    "multinomial": (dist.Multinomial(6, _CHANCES), stats.multinomial(6, _CHANCES)),
    "wishart": (dist.Wishart(5, _COVARIANCE), stats.wishart(5, _COVARIANCE)),
    "inverse wishart": (dist.InverseWishart(5, _COVARIANCE), stats.invwishart(5, _COVARIANCE)),
    "matrix normal": (
        dist.MatrixNormal(np.zeros((2, 3)), np.eye(2), np.linalg.cholesky(_COVARIANCE)),
        stats.matrix_normal(np.zeros((2, 3)), np.eye(2), _COVARIANCE),
    ),
}


def scipy_log_density(peer, x):
    with np.errstate(all="ignore"):
        return (getattr(peer, "logpmf", None) or peer.logpdf)(x)
