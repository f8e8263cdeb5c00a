"""Every class of NumPyro distribution, with its density as textbooks write it, to be worked out in many digits.

A family is a constructor, its density (not the log) as a function of x and the parameters, and parameters both
ordinary and extreme. A family of vectors or matrices has one parameter, which the tests also nudge.
"""

import math

import mpmath
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions.transforms import AffineTransform

mp = mpmath.mp.clone()
mp.dps = 60
exp, log, sqrt, pi, inf, Gamma, Beta, choose = mp.exp, mp.log, mp.sqrt, mp.pi, mp.inf, mp.gamma, mp.beta, mp.binomial
normal, Phi, matrix = mp.npdf, mp.ncdf, mp.matrix


def sigmoid(x):
    return 1 / (1 + exp(-x))


def gamma(x, a, rate):
    return rate**a * x ** (a - 1) * exp(-rate * x) / Gamma(a)


def beta(x, a, b):
    return x ** (a - 1) * (1 - x) ** (b - 1) / Beta(a, b)


def student(x, df):
    return normal(x) if df == inf else (1 + x**2 / df) ** (-(df + 1) / 2) / sqrt(df) / Beta(0.5, df / 2)


def student_above(x, df):
    tail = mp.betainc(df / 2, 0.5, 0, df / (df + x**2), regularized=True) / 2
    return tail if x > 0 else 1 - tail


def asymmetric_laplace(x, k):
    return exp(x / k if x < 0 else -x * k) / (k + 1 / k)


def poisson(x, rate):
    return rate**x * exp(-rate) / mp.factorial(x)


def binomial(x, n, p, q):
    return choose(n, x) * p**x * q ** (n - x)


def negative_binomial(x, size, odds):
    return choose(x + size - 1, x) * (odds / (1 + odds)) ** x / (1 + odds) ** size


def inflated(x, gate, density):
    return gate * (x == 0) + (1 - gate) * density


def hurdle(x, gate, density, at_zero=0):
    return gate if x == 0 else (1 - gate) * density(x) / (1 - at_zero)


def ordered_logistic(x, predictor):
    cuts = [-inf, 0, 1, inf]
    low, high = cuts[int(x)] - predictor, cuts[int(x) + 1] - predictor
    return sigmoid(high) - sigmoid(low) if predictor > 0 else sigmoid(-low) - sigmoid(-high)


def truncated_gamma(x, a, low, high):
    return gamma(x, a, 1) / mp.gammainc(a, low, high, regularized=True)


def polya_gamma(x):
    def whole(power):
        return lambda x: mp.fsum(
            (-1) ** n * (2 * n + 1) ** power * exp(-((2 * n + 1) ** 2) * pi**2 * x / 2) for n in range(200)
        )

    return 2 * pi * whole(1)(x) / (1 - 4 / pi * whole(-1)(2.5))


def _mixing(p):
    return dist.Categorical(np.array([p, 1 - p]))


SCALAR = [
    (lambda k: dist.AsymmetricLaplace(0, 1, k), asymmetric_laplace, [(1.5,), (30,)]),
    (
        lambda q: dist.AsymmetricLaplaceQuantile(0, 1, q),
        lambda x, q: q * (1 - q) * exp(-x * (q - (x < 0))),
        [(0.3,), (0.01,)],
    ),
    (dist.BernoulliLogits, lambda x, t: sigmoid((2 * x - 1) * t), [(0.4,), (-800,)]),
    (dist.BernoulliProbs, lambda x, p: p if x else 1 - p, [(0.3,), (1e-300,)]),
    (dist.Beta, beta, [(2, 3), (0.5, 1), (3e14, 7e14), (2, 1e15)]),
    (
        dist.BetaBinomial,
        lambda x, a, b, n: choose(n, x) * Beta(a + x, b + n - x) / Beta(a, b),
        [(2, 3, 7), (3e14, 7e14, 10), (2, 3, 1e13), (1e-9, 2e-9, 5), (3e13, 7e13, 1e13)],
    ),
    (
        dist.BetaNegativeBinomial,
        lambda x, a, b, n: choose(n + x - 1, x) * Beta(a + x, b + n) / Beta(a, b),
        [(2, 9, 4), (3e14, 7e14, 10), (3, 1e14, 1e14)],
    ),
    (dist.BetaProportion, lambda x, m, c: beta(x, m * c, (1 - m) * c), [(0.4, 5), (0.25, 1e14)]),
    (
        dist.BinomialLogits,
        lambda x, t, n: binomial(x, n, sigmoid(t), sigmoid(-t)),
        [(1, 70), (-900, 5), (50, 5), (-30, 1e14)],
    ),
    (dist.BinomialProbs, lambda x, p, n: binomial(x, n, p, 1 - p), [(0.3, 7), (0.3, 1e14), (1e-15, 3e15)]),
    (
        lambda t: dist.CategoricalLogits(np.array([0, t, 1.0])),
        lambda x, t: exp([0, t, 1][int(x)]) / (1 + exp(t) + exp(1)),
        [(0.5,), (-900,)],
    ),
    (_mixing, lambda x, p: 1 - p if x else p, [(0.3,), (1e-300,)]),
    (dist.Cauchy, lambda x, m, s: student((x - m) / s, 1) / s, [(1, 2), (0, 1e-100)]),
    (dist.Chi2, lambda x, df: gamma(x, df / 2, mp.mpf(0.5)), [(3,), (1e15,)]),
    (
        lambda p, a: dist.Dagum(p, a, 1),
        lambda x, p, a: a * p * x ** (a * p - 1) / (x**a + 1) ** (p + 1),
        [(2, 3), (1e15, 3)],
    ),
    (dist.DiscreteUniform, lambda x, a, b: 1 / (b - a + 1), [(-1, 3), (1e15, 1e15 + 9)]),
    (
        dist.DoublyTruncatedPowerLaw,
        lambda x, a, low, high: x**a / (log(high / low) if a == -1 else (high ** (a + 1) - low ** (a + 1)) / (a + 1)),
        [(-3, 2, 8), (-1, 2, 8), (-1 + 1e-13, 2, 8), (-2000, 2, 8), (2000, 2, 8)],
    ),
    (dist.Exponential, lambda x, rate: gamma(x, 1, rate), [(2,), (1e200,)]),
    (lambda m: dist.FoldedDistribution(dist.Normal(m)), lambda x, m: normal(x, m) + normal(-x, m), [(1,), (-1e3,)]),
    (dist.Gamma, gamma, [(3, 2), (0.3, 1e-30), (9.99, 1), (10, 1), (1e14, 1e14), (1e18, 3)]),
    (dist.GammaPoisson, lambda x, a, rate: negative_binomial(x, a, 1 / rate), [(3, 2), (1e15, 1e14), (1e14, 3)]),
    (dist.GeometricLogits, lambda x, t: sigmoid(t) * sigmoid(-t) ** x, [(-1,), (-25,), (800,)]),
    (dist.GeometricProbs, lambda x, p: p * (1 - p) ** x, [(0.3,), (1e-12,)]),
    (dist.Gompertz, lambda x, c, r: c * r * exp(r * x - c * mp.expm1(r * x)), [(2, 0.5), (1e15, 1), (1e-30, 1)]),
    (dist.Gumbel, lambda x, m, s: exp((m - x) / s - exp((m - x) / s)) / s, [(1, 2), (0, 1e100)]),
    (dist.HalfCauchy, lambda x, s: 2 * student(x / s, 1) / s, [(2,), (1e100,)]),
    (dist.HalfNormal, lambda x, s: 2 * normal(x, 0, s), [(2,), (1e-200,)]),
    (dist.HurdleGamma, lambda x, g, a, r: hurdle(x, g, lambda x: gamma(x, a, r)), [(0.3, 2, 3), (1e-30, 1e14, 1e14)]),
    (
        lambda t, rate: dist.HurdleLogits(dist.Poisson(rate), t),
        lambda x, t, rate: hurdle(x, sigmoid(t), lambda x: poisson(x, rate), exp(-rate)),
        [(0.3, 2), (-900, 1e-20)],
    ),
    (dist.HurdleLogNormal, lambda x, g, m: hurdle(x, g, lambda x: normal(log(x), m) / x), [(0.3, 1), (0.3, 200)]),
    (
        dist.HurdleNegativeBinomial2,
        lambda x, g, m, a: hurdle(x, g, lambda x: negative_binomial(x, a, m / a), negative_binomial(0, a, m / a)),
        [(0.3, 5, 2), (0.3, 5, 1e15), (0.3, 1e-14, 1e-14)],
    ),
    (
        dist.HurdlePoisson,
        lambda x, g, rate: hurdle(x, g, lambda x: poisson(x, rate), exp(-rate)),
        [(0.3, 2), (0.3, 0.02), (0.3, 1e-20)],
    ),
    (dist.InverseGamma, lambda x, a, r: gamma(1 / x, a, r) / x**2, [(3, 2), (1e14, 1e14)]),
    (dist.Kumaraswamy, lambda x, a, b: a * b * x ** (a - 1) * (1 - x**a) ** (b - 1), [(2, 3), (2, 1e16)]),
    (dist.Laplace, lambda x, m, s: exp(-abs(x - m) / s) / (2 * s), [(1, 2), (0, 1e-200)]),
    (
        lambda low: dist.TruncatedNormal(low=low),
        lambda x, low: normal(x) / Phi(-low),
        [(-0.5,), (4,), (21,), (40,), (1000,)],
    ),
    (
        lambda df, low: dist.TruncatedDistribution(dist.StudentT(df), low=low),
        lambda x, df, low: student(x, df) / (Phi(-low) if df > 1e12 else student_above(low, df)),
        [(4, 0), (4, -1), (4, 1e90), (2e5, 5), (1e15, 3)],
    ),
    (
        lambda low: dist.TruncatedCauchy(low=low),
        lambda x, low: student(x, 1) / student_above(low, 1),
        [(0.5,), (1e20,)],
    ),
    (
        lambda a, low: dist.TruncatedGamma(a, low=low),
        lambda x, a, low: truncated_gamma(x, a, low, inf),
        [(3, 1), (3, 0), (3, 2000)],
    ),
    (lambda s: dist.Levy(0, s), lambda x, s: gamma(1 / x, mp.mpf(0.5), s / 2) / x**2, [(2,), (1e-100,)]),
    (dist.Logistic, lambda x, m, s: sigmoid((x - m) / s) * sigmoid((m - x) / s) / s, [(1, 2), (0, 1e-100)]),
    (dist.LogNormal, lambda x, m, s: normal(log(x), m, s) / x, [(1, 0.5), (-300, 1e-3)]),
    (dist.LogUniform, lambda x, a, b: 1 / (x * log(b / a)), [(0.1, 7), (1e-200, 1e-195)]),
    (dist.LowerTruncatedPowerLaw, lambda x, a, low: -(a + 1) / low * (x / low) ** a, [(-3, 2), (-1e6, 1e100)]),
    (
        lambda p, b: dist.MixtureGeneral(_mixing(p), [dist.Exponential(), dist.Gamma(b)]),
        lambda x, p, b: p * exp(-x) + (1 - p) * gamma(x, b, 1),
        [(0.3, 4), (1e-300, 1e14)],
    ),
    (
        lambda p, m: dist.MixtureSameFamily(_mixing(p), dist.Normal(np.array([0, m]))),
        lambda x, p, m: p * normal(x) + (1 - p) * normal(x, m),
        [(0.3, 2), (1e-300, 1e3)],
    ),
    (
        dist.NegativeBinomial2,
        lambda x, m, a: negative_binomial(x, a, m / a),
        [(6, 4), (5, 1e14), (5, 1e16), (5, 1e30), (1e13, 3)],
    ),
    (dist.NegativeBinomialLogits, lambda x, a, t: negative_binomial(x, a, exp(t)), [(4, 0.4), (1e15, -33), (3, -900)]),
    (
        dist.NegativeBinomialProbs,
        lambda x, a, p: negative_binomial(x, a, p / (1 - p)),
        [(4, 0.6), (1e15, 1e-14), (3, 1 - 1e-11)],
    ),
    (dist.Normal, normal, [(1, 2), (0, 1e200)]),
    (lambda t: dist.OrderedLogistic(t, np.array([0.0, 1])), ordered_logistic, [(0.3,), (-40,), (900,)]),
    (dist.Pareto, lambda x, s, a: a * s**a / x ** (a + 1), [(0.3, 2), (1e100, 1e6)]),
    (dist.Poisson, poisson, [(3,), (10,), (1e-300,), (1e14,)]),
    (
        dist.RelaxedBernoulliLogits,
        lambda x, t, a: t * exp(a) * (x * (1 - x)) ** (-t - 1) / (exp(a) * x**-t + (1 - x) ** -t) ** 2,
        [(1.5, 0.3), (1e4, -900)],
    ),
    (
        lambda high: dist.TruncatedDistribution(dist.Logistic(), high=high),
        lambda x, high: sigmoid(x) * sigmoid(-x) / sigmoid(high),
        [(1,), (-2000,)],
    ),
    (
        lambda high: dist.TruncatedDistribution(dist.Laplace(), high=high),
        lambda x, high: exp(x - high),
        [(-1,), (-30,), (-2000,)],
    ),
    (
        lambda a, high: dist.TruncatedGamma(a, high=high),
        lambda x, a, high: truncated_gamma(x, a, 0, high),
        [(3, 2), (500, 2)],
    ),
    (dist.SoftLaplace, lambda x, m, s: 1 / (pi * s * mp.cosh((x - m) / s)), [(1, 2), (0, 1e-100)]),
    (dist.StudentT, student, [(3,), (0.5,), (1e15,), (1e16,), (math.inf,)]),
    (
        lambda m, s: dist.TransformedDistribution(dist.Exponential(), AffineTransform(m, s)),
        lambda x, m, s: exp((m - x) / s) / s,
        [(3, 2), (0, 1e-100)],
    ),
    (dist.TruncatedPolyaGamma, polya_gamma, [()]),
    (
        lambda low, high: dist.TruncatedNormal(low=low, high=high),
        lambda x, low, high: normal(x) / (Phi(-low) - Phi(-high) if low > 0 else Phi(high) - Phi(low)),
        [(-1, 2), (100, 101), (-101, -100), (1e-13, 2e-13)],
    ),
    (
        lambda low, high: dist.TruncatedDistribution(dist.SoftLaplace(0, 1), low=low, high=high),
        lambda x, low, high: 1 / (2 * mp.cosh(x) * (mp.atan(exp(-low)) - mp.atan(exp(-high)))),
        [(-1, 2), (900, 901)],
    ),
    (
        lambda a, low, high: dist.TruncatedGamma(a, low=low, high=high),
        truncated_gamma,
        [(3, 1, 4), (3, 2000, 2001), (500, 1, 2)],
    ),
    (dist.Uniform, lambda x, a, b: 1 / (b - a), [(-1, 3), (1e200, 2e200)]),
    (dist.VonMises, lambda x, m, k: exp(k * mp.cos(x - m)) / (2 * pi * mp.besseli(0, k)), [(1, 2), (0, 1e15)]),
    (dist.Weibull, lambda x, s, k: k / s * (x / s) ** (k - 1) * exp(-((x / s) ** k)), [(2, 1.5), (1e100, 1e6)]),
    (
        lambda t, rate: dist.ZeroInflatedLogits(dist.Poisson(rate), t),
        lambda x, t, rate: sigmoid(t) * (x == 0) + sigmoid(-t) * poisson(x, rate),
        [(0.3, 2), (-900, 1000), (900, 2)],
    ),
    (dist.ZeroInflatedPoisson, lambda x, g, rate: inflated(x, g, poisson(x, rate)), [(0.3, 2), (0, 1000)]),
    (
        lambda g, m, a: dist.ZeroInflatedNegativeBinomial2(m, a, gate=g),
        lambda x, g, m, a: inflated(x, g, negative_binomial(x, a, m / a)),
        [(0.3, 5, 2), (0.3, 5, 1e16)],
    ),
]


def multinormal(x, covariance):
    x, covariance = matrix(list(x)), matrix(covariance.tolist())
    return exp(-(x.T * covariance**-1 * x)[0] / 2) / sqrt(mp.det(2 * pi * covariance))


def multistudent(x, df):
    distance = (matrix(x).T * (matrix(ROOT.tolist()) * matrix(ROOT.tolist()).T) ** -1 * matrix(x))[0]
    constant = Gamma(df / 2 + 1) / Gamma(df / 2) / (df * pi) / np.prod(np.diag(ROOT))
    return constant * (1 + distance / df) ** (-df / 2 - 1)


def dirichlet(x, a):
    x = [part / mp.fsum(x) for part in x]
    return Gamma(mp.fsum(a)) * mp.fprod(part ** (own - 1) / Gamma(own) for part, own in zip(x, a))


def multinomial(x, p):
    return mp.factorial(mp.fsum(x)) * mp.fprod((own / mp.fsum(p)) ** k / mp.factorial(k) for k, own in zip(x, p))


def dirichlet_multinomial(x, a):
    total = mp.fsum(x)
    return mp.fprod(choose(k + own - 1, k) for k, own in zip(x, a)) / choose(total + mp.fsum(a) - 1, total)


def wishart(x, df, scale):
    trace = sum((scale**-1 * x)[i, i] for i in range(2))
    constant = 2**df * mp.det(scale) ** (df / 2) * sqrt(pi) * Gamma(df / 2) * Gamma((df - 1) / 2)
    return mp.det(x) ** ((df - 3) / 2) * exp(-trace / 2) / constant


def direct_wishart(x, df):
    return wishart(matrix(x), df, matrix(ROOT.tolist()) * matrix(ROOT.tolist()).T)


def inverse_wishart(x, df):
    x = matrix(x)
    return wishart(x**-1, df, (matrix(ROOT.tolist()) * matrix(ROOT.tolist()).T) ** -1) / mp.det(x) ** 3


def of_cholesky(density):
    return lambda x, df: density(matrix(x) * matrix(x).T, df) * 4 * x[0][0] ** 2 * x[1][1]


def lkj(r, eta):
    """In three dimensions, from the three correlations."""
    determinant = 1 - r[0] ** 2 - r[1] ** 2 - r[2] ** 2 + 2 * r[0] * r[1] * r[2]
    return determinant ** (eta - 1) * Gamma(eta + 1) ** 2 / (pi**1.5 * Gamma(eta) * Gamma(eta + 0.5))


def lkj_cholesky(x, eta):
    diagonal = sqrt(1 - x[1][0] ** 2)
    return lkj([x[1][0], x[2][0], x[1][0] * x[2][0] + diagonal * x[2][1]], eta) * diagonal


def copula(x, r, cdf, pdf):
    z = [sqrt(2) * mp.erfinv(2 * cdf(part) - 1) for part in x]
    return multinormal(z, np.array([[1, r], [r, 1]])) * mp.fprod(pdf(part) / normal(own) for part, own in zip(x, z))


def sine_model(x, k):
    """With Singh's series for the constant; for a huge k, the normal limit."""
    link = 3 * k if k < 1e6 else k / 2
    height = exp(k * (mp.cos(x[0]) + mp.cos(x[1])) + link * mp.sin(x[0]) * mp.sin(x[1]))
    if k > 1e6:
        return height / exp(2 * k) * sqrt(k**2 - link**2) / (2 * pi)
    terms = (choose(2 * m, m) * (link / (2 * k)) ** (2 * m) * mp.besseli(m, k) ** 2 for m in range(30 + int(3 * k)))
    return height / (4 * pi**2 * mp.fsum(terms))


def projected_normal(x, centre):
    along, power = mp.fdot(x, centre), len(x) - 1
    ray = mp.factorial(power) * exp(along**2 / 4) * mp.pcfd(-power - 1, -along)
    return ray * exp(-mp.fdot(centre, centre) / 2) / (2 * pi) ** (mp.mpf(len(x)) / 2)


def steps(x, keep, scale):
    return mp.fprod(normal(now, keep * before, scale) for before, now in zip([0, *x], x))


ROOT = np.array([[1.5, 0], [0.5, 0.75]])
SHARES = np.array([0.25, 0.25, 0.5])
CHAIN = np.array([[0.0, 1, 0], [1, 0, 1], [0, 1, 0]])
CIRCLE = np.array([[2, 0.5, 0.5], [0.5, 2, 0.5], [0.5, 0.5, 2]])


def _scaled(t, shares=SHARES):
    return [t * share for share in shares]


def _correlation(r):
    return np.array([[1, r], [r, 1]])


def _decay(x, time):
    return -x / 2, 1.0


ARRAYS = [
    (
        lambda t: dist.CAR(0.0, 0.5, t, CHAIN),
        lambda x, t: multinormal(x, np.linalg.inv(np.diag(CHAIN.sum(1)) - CHAIN / 2) / t),
        [2, 1e20],
    ),
    (lambda t: dist.CirculantNormal(np.zeros(3), t * CIRCLE[0]), lambda x, t: multinormal(x, t * CIRCLE), [2, 1e20]),
    (lambda t: dist.Dirichlet(t * SHARES), lambda x, t: dirichlet(x, _scaled(t)), [10, 1e15]),
    (
        lambda t: dist.DirichletMultinomial(np.array([t, 2 * t, 3.0]), 6),
        lambda x, t: dirichlet_multinomial(x, [t, 2 * t, mp.mpf(3)]),
        [2, 1e15],
    ),
    (
        lambda t: dist.EulerMaruyama(np.arange(3.0), _decay, dist.Normal(0, t)),
        lambda x, t: normal(x[0], 0, t) * steps(x, 0.5, 1) / normal(x[0]),
        [2, 1e-20],
    ),
    (lambda t: dist.Exponential(t).expand([2]), lambda x, t: t**2 * exp(-t * mp.fsum(x)), [2, 1e100]),
    (
        lambda t: dist.GaussianCopula(dist.Exponential(2), _correlation(t)),
        lambda x, t: copula(x, t, lambda x: -mp.expm1(-2 * x), lambda x: 2 * exp(-2 * x)),
        [0.5, 0.99],
    ),
    (
        lambda t: dist.GaussianCopulaBeta(2.0, 3.0, _correlation(t)),
        lambda x, t: copula(x, t, lambda x: mp.betainc(2, 3, 0, x, regularized=True), lambda x: beta(x, 2, 3)),
        [0.5, -0.99],
    ),
    (lambda t: dist.GaussianRandomWalk(t, 3), lambda x, t: steps(x, 1, t), [2, 1e-100]),
    (
        lambda t: dist.GaussianStateSpace(3, np.array([[0.5]]), scale_tril=np.array([[t]])),
        lambda x, t: steps([row[0] for row in x], 0.5, t),
        [2, 1e-100],
    ),
    (
        lambda t: dist.Poisson(t * SHARES).to_event(1),
        lambda x, t: mp.fprod(map(poisson, x, _scaled(t))),
        [10, 1e-30],
    ),
    (lambda t: dist.InverseWishart(t, scale_tril=ROOT), inverse_wishart, [5, 1e14]),
    (lambda t: dist.InverseWishartCholesky(t, scale_tril=ROOT), of_cholesky(inverse_wishart), [5, 1e14]),
    (lambda t: dist.LKJ(3, t), lambda x, t: lkj([x[1][0], x[2][0], x[2][1]], t), [2, 1e14]),
    (lambda t: dist.LKJCholesky(3, t), lkj_cholesky, [2, 1e14]),
    (
        lambda t: dist.LowRankMultivariateNormal(np.zeros(3), np.ones((3, 1)), np.full(3, t)),
        lambda x, t: multinormal(x, t * np.eye(3) + 1),
        [2, 1e-7],
    ),
    (
        lambda t: dist.Normal(0, np.full(2, t)).mask(np.array([True, False])),
        lambda x, t: normal(x[0], 0, t),
        [2, 1e-100],
    ),
    (
        lambda t: dist.MatrixNormal(np.zeros((2, 2)), t * np.eye(2), ROOT),
        lambda x, t: mp.fprod(multinormal(row, t**2 * (ROOT @ ROOT.T)) for row in x),
        [2, 1e20],
    ),
    (
        lambda t: dist.MultinomialLogits(np.array([0, t, 1.0]), 6),
        lambda x, t: multinomial(x, [mp.mpf(1), exp(t), exp(1)]),
        [0.5, -900],
    ),
    (
        lambda t: dist.MultinomialProbs(np.array([t, 0.5 - t, 0.5]), 10**13),
        lambda x, t: multinomial(x, [t, 0.5 - t, mp.mpf(0.5)]),
        [1e-12, 1e-30],
    ),
    (
        lambda t: dist.MultivariateNormal(np.zeros(2), scale_tril=t * ROOT),
        lambda x, t: multinormal(x, t**2 * (ROOT @ ROOT.T)),
        [2, 1e-100],
    ),
    (lambda t: dist.MultivariateStudentT(t, np.zeros(2), ROOT), multistudent, [4, 1e16]),
    (lambda t: dist.ProjectedNormal(np.array([t, 1.0])), lambda x, t: projected_normal(x, [t, 1]), [2, 50]),
    (lambda t: dist.ProjectedNormal(np.array([t, 1.0, 0])), lambda x, t: projected_normal(x, [t, 1, 0]), [2, 50]),
    (lambda t: dist.SineBivariateVonMises(0, 0, t, t, 3 * t if t < 1e6 else t / 2), sine_model, [1, 100, 1e12]),
    (
        lambda t: dist.SineSkewed(dist.VonMises(np.zeros(1), 2.0).to_event(1), np.array([t])),
        lambda x, t: exp(2 * mp.cos(x[0])) / (2 * pi * mp.besseli(0, 2)) * (1 + t * mp.sin(x[0])),
        [0.5, -0.99],
    ),
    (lambda t: dist.Wishart(t, scale_tril=ROOT), direct_wishart, [5, 1e14]),
    (lambda t: dist.WishartCholesky(t, scale_tril=ROOT), of_cholesky(direct_wishart), [5, 1e14]),
    (
        lambda t: dist.ZeroSumNormal(t, (3,)),
        lambda x, t: exp(-mp.fdot(x, x) / (2 * t**2)) / (2 * pi * t**2),
        [2, 1e-100, 1e20],
    ),
]
