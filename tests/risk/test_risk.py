import pickle
import tracemalloc

import mpmath
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpyro.distributions import Bernoulli, Exponential, Gamma, Normal, Poisson, StudentT
from risk_cases import COUNTS, GAMMAS, REFERENCE_PROBLEMS, fisher, unknown_mean
from scipy import integrate, special, stats

import likeliest as lk
from likeliest._risk.fisher import noncentral_chi_square

ZEROS, EYE = np.zeros(3), np.eye(3)
PILOT = np.random.default_rng(0).normal(size=4100)


def assert_right(result, truth, rtol=0.01):
    assert result.value == pytest.approx(truth, rel=rtol, abs=0)
    assert result.interval[0] <= truth * (1 + 1e-12) and truth * (1 - 1e-12) <= result.interval[1]
    assert result.meets_rtol


@pytest.mark.parametrize("index", range(len(REFERENCE_PROBLEMS)))
def test_reference_table(shared, index):
    row = pd.read_csv(shared / "reference/risks.csv", dtype={"n": str}).iloc[index]
    sizes = [int(size) for size in row.n.split(";")]
    problem = *REFERENCE_PROBLEMS[index], sizes if len(sizes) > 1 else sizes[0]
    result = lk.risk(*problem)
    assert result.value == pytest.approx(row.risk, rel=1e-6 if result.method == "exact" else 0.05, abs=0)


def test_the_papers_formula_in_the_reference_table(shared):
    rows = pd.read_csv(shared / "reference/risks.csv", dtype={"n": str}).dropna(subset="paper_formula")
    assert len(rows) > 3
    for index, row in rows.iterrows():
        sizes = [int(size) for size in row.n.split(";")]
        problem = *REFERENCE_PROBLEMS[index], sizes if len(sizes) > 1 else sizes[0]
        assert lk.risk(*problem).method == "exact"
        assert_right(lk.risk(*problem, method="saddlepoint"), row.risk)
        paper = lk.risk(*problem, method="asymptotic")
        assert (paper.value, paper.interval) == (pytest.approx(row.paper_formula, rel=1e-6, abs=0), (0, 1))


@pytest.mark.slow
@given(st.floats(1.02, 30), st.integers(1, 300), st.integers(1, 300), st.sampled_from([1, 1, 3, 50]))
def test_normals_of_different_scales_give_the_f_law(ratio, first, second, dimension):
    shape = np.zeros(dimension)
    log_truth = stats.f.logsf(ratio**2, first * dimension, second * dimension)
    result = lk.risk(Normal(shape), [Normal(shape, 0.7), Normal(shape, 0.7 * ratio)], [first, second])
    assume(log_truth > -200)
    assert_right(result, np.exp(log_truth))


@given(st.floats(0.2, 20), st.floats(1.01, 4), st.integers(1, 2000))
def test_gammas_give_the_beta_law(shape, ratio, n):
    truth = special.betainc(n * shape * ratio, n * shape, 0.5)
    assume(truth > 1e-60)
    assert_right(lk.risk(Exponential(), [Gamma(shape, 2), Gamma(shape * ratio, 2)], n), truth)


@given(st.floats(0.05, 50), st.floats(1.01, 2), st.integers(1, 60), st.integers(1, 60), st.booleans())
def test_counts_of_any_sizes_with_ties_to_the_first(rate, ratio, n, m, best_first):
    totals = np.arange(int(3 * m * rate * ratio) + 200)
    bound = totals * n // m if best_first else -(-totals * n // m) - 1
    truth = stats.poisson.pmf(totals, m * rate * ratio) @ stats.poisson.sf(bound, n * rate)
    order = slice(None, None, 1 if best_first else -1)
    assume(truth > 1e-60)
    assert_right(lk.risk(COUNTS[0], [Poisson(rate), Poisson(rate * ratio)][order], [n, m][order]), truth, rtol=2e-4)


@pytest.mark.parametrize(("dimension", "distance", "n"), [(1, 0.3, 1), (1, 12, 1), (2, 3, 5000), (50, 0.01, 10**6)])
def test_exact_against_a_poisson_mixture_of_beta_tails(dimension, distance, n):
    half, shift = n * dimension / 2, n * distance**2 / 2
    terms = np.arange(int(shift + 40 * np.sqrt(shift) + 40))
    if n == 5000:  # the tails underflow, so take each from its hypergeometric series
        a, k = half + terms[:, None], np.arange(400)
        series = special.logsumexp(np.cumsum(np.log((a + half + k) / (a + 1 + k) / 2), axis=1), axis=1)
        tails = (
            -(2 * half + terms) * np.log(2)
            - np.log(half + terms)
            - special.betaln(half + terms, half)
            + np.logaddexp(0, series)
        )
    else:
        tails = np.log(special.betainc(half + terms, half, 0.5))
    result = lk.risk(*fisher(dimension, 0, distance), n)
    assert result.log_value == pytest.approx(special.logsumexp(stats.poisson.logpmf(terms, shift) + tails), abs=1e-6)


@pytest.mark.parametrize(
    ("x", "k", "shift"), [(900, 1, 0), (1e-40, 3, 50), (4000, 5, 900), (2e5 + 9, 2e5, 0), (199_000, 2e5, 30)]
)
def test_noncentral_chi_square_far_out_and_with_many_degrees(x, k, shift):
    weights = [
        (j, mpmath.exp(-shift / 2) * mpmath.mpf(shift / 2) ** j / mpmath.factorial(j)) for j in range(2 * shift + 1)
    ]
    with mpmath.workdps(30):
        survival = sum(w * mpmath.gammainc(k / 2 + j, x / 2, regularized=True) for j, w in weights)
        density = sum(
            w * mpmath.exp((k / 2 + j - 1) * mpmath.log(x / 2) - x / 2 - mpmath.loggamma(k / 2 + j)) / 2
            for j, w in weights
        )
    found = noncentral_chi_square(*np.array([[x], [k], [shift]], float))
    np.testing.assert_allclose(
        np.ravel(found), [float(mpmath.log(density)), float(mpmath.log(survival))], rtol=0, atol=1e-8
    )


def test_fifty_candidates_of_unequal_sizes_by_two_methods(rng):
    problem = *fisher(2, *np.linspace(0, 3, 50)), rng.integers(1, 3000, 50)
    assert_right(lk.risk(*problem, method="saddlepoint"), lk.risk(*problem).value)


def test_asymptotic_for_several_samples_is_a_normal_orthant():
    distances, sizes = np.array([0.2, 0.5, 0.6]), np.array([40, 90, 20])
    variances = (0.5 + distances**2) / sizes
    right = stats.multivariate_normal.cdf((distances[1:] ** 2 - 0.04) / 2, cov=variances[0] + np.diag(variances[1:]))
    assert lk.risk(*fisher(1, *distances), sizes, method="asymptotic").value == pytest.approx(1 - right, rel=1e-4)


def test_consistency_holds_but_the_papers_ratio_does_not(rng):
    problem = fisher(1, 0, 2)
    exact, paper = (
        np.array([lk.risk(*problem, n, method).log_value for n in (5, 50, 500, 5000)])
        for method in ("exact", "asymptotic")
    )
    assert (exact < -0.5 * np.array([5, 50, 500, 5000])).all()  # summable, so the rule errs finitely often
    assert (np.diff(paper - exact) > 1).all()
    first, second = rng.normal(0, 1, 2000), rng.normal(0.7, 1, 2000)
    assert {lk.assign([second[:n], first[:n]], Normal()).best for n in range(500, 2001, 100)} == {1}


def test_ties_and_indifference():
    for hypothesis, left, right in [
        (Normal(), Normal(-1), Normal(1)),
        (dist.Laplace(), dist.Logistic(-1, 1), dist.Logistic(1, 1)),
        (Normal(), Normal(1, 1), Normal(0, 2**0.5)),
        (Exponential(), Gamma(0.3, 0.3), dist.Uniform(0, 2)),
        (COUNTS[0], Poisson(2), dist.Binomial(4, 0.5)),
    ]:
        result = lk.risk(hypothesis, {"left": left, "right": right}, 10)
        assert (result.value, result.log_value, result.interval, result.best) == (0, -np.inf, (0, 0), ["left", "right"])
    assert lk.risk(Normal(), [Normal(0, 1), Normal(0, 1 + 1e-7)], 10).best == [0]
    near = Normal(), [Normal(0), Normal(0.1), Normal(1)], 20
    assert lk.risk(*near, indifference=0.006).best == [0, 1]
    assert lk.risk(*near, indifference=0.006).value < 0.05 < 0.4 < lk.risk(*near, indifference=0.004).value


def test_scores_without_variance_and_candidates_outside_the_support():
    inside, leaky = dist.Beta(2, 2), dist.Uniform(0, 1.1)
    assert_right(lk.risk(dist.Uniform(0, 1), [leaky, inside], 10), 1.1**-10, rtol=1e-6)
    assert lk.risk(dist.Uniform(0, 1), [inside, leaky], 10).interval == (0, 0)
    assert_right(lk.risk(Normal(), [dist.Delta(0.5), Normal()], 30), stats.chi2.cdf(30 * 0.25, 30))
    result = lk.risk(Normal(), [dist.Cauchy(0, 0.1), Normal(2)], 1)
    assert (result.best, result.expected_scores[0]) == ([1], -np.inf)
    assert_right(
        result,
        integrate.quad(lambda x: stats.norm.pdf(x, 2) * 2 * np.arctan(abs(x) / 0.1) / np.pi, -8, 12, points=[0])[0],
    )


@pytest.mark.parametrize(("degrees", "n"), [(3, 2000), (5, 1000), (12, 2000)])
def test_heavy_tails_against_conditional_monte_carlo(degrees, n, rng):
    # Given all but its largest square, the best sample loses with a known probability (Asmussen and Kroese).
    squares = rng.standard_t(degrees, (2000, n - 1)) ** 2
    needed = np.maximum(rng.noncentral_chisquare(n, 25 * n, 2000) - squares.sum(1), squares.max(1))
    terms = 2 * n * stats.t.sf(np.sqrt(needed), degrees)
    result = lk.risk(Normal(), [StudentT(degrees), Normal(5)], n)
    assert result.meets_rtol
    assert result.value == pytest.approx(terms.mean(), abs=4 * stats.sem(terms) + 0.004 * terms.mean())


MULTIVARIATE_T = dist.MultivariateStudentT(5, ZEROS, EYE)
AGAINST_SIMULATION = {
    "kinks and a tie": (dist.Laplace(), [dist.Logistic(1, 1), dist.Logistic(-1, 1), Normal(2)], 5),
    "poles": (dist.Beta(0.5, 0.5), [dist.Beta(0.5, 0.5), dist.Beta(2, 2)], 3),
    "can be impossible": (Exponential(), [Gamma(3, 1), Normal(2, 1)], 10),
    "no variance exists": (Normal(), [StudentT(3, 0, 0.5), Normal(1, 1)], 30),
    "an atom and a density": (Normal(), [dist.HurdleGamma(0.3, 2.0, 2.0), Normal(1, 1)], 5),
    "counts off any lattice": (Poisson(1), [Poisson(1.3), Poisson(1)], 4),
    "many counts": (Poisson(3), [Poisson(3), Poisson(4)], 40),
    "pilots": (Normal(), [PILOT[:40], 0.7 + PILOT[40:100]], [20, 7]),
    "pilots that tie": (Normal(), [[0, 1, 2], [0, 1, 3]], 3),
    "a pilot and a law": (Normal(), [PILOT[100:], Normal(0.5)], 2),
    "independent coordinates": (dist.Laplace(ZEROS), [dist.Logistic(ZEROS, 0.6), StudentT(3, np.arange(3) / 4)], 5),
    "correlated normals": (
        dist.MultivariateNormal(ZEROS, EYE + 0.5),
        [Normal(ZEROS), dist.MultivariateNormal(ZEROS + 1, 2 - EYE + np.diag([2, 1.5, 1.2]))],
        3,
    ),
    "simplex": (dist.Dirichlet(ZEROS + 3), [dist.Dirichlet(ZEROS + 3), dist.Dirichlet(ZEROS + 2)], 10),
    "heavy-tailed vectors": (Normal(ZEROS), [MULTIVARIATE_T, Normal(ZEROS + 1.2)], 20),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", AGAINST_SIMULATION)
def test_saddlepoint_agrees_with_simulation(name):
    result = lk.risk(*AGAINST_SIMULATION[name])
    simulated = lk.risk(*AGAINST_SIMULATION[name], method="simulate", rtol=0.02, seed=1)
    assert (result.method, result.meets_rtol, simulated.meets_rtol) == ("saddlepoint", True, True)
    assert abs(result.value - simulated.value) < np.hypot(np.ptp(result.interval), np.ptp(simulated.interval))


@pytest.mark.slow
def test_the_interval_of_a_simulation_covers():
    truth = stats.f.sf(1.3**2, 10, 10)
    results = [lk.risk(Normal(), [Normal(), Normal(0, 1.3)], 10, "simulate", 0.1, seed=seed) for seed in range(200)]
    assert np.mean([r.interval[0] <= truth <= r.interval[1] for r in results]) >= 0.93


@pytest.mark.slow
def test_the_interval_from_a_pool_covers():
    # This law is N(0, I), written so that it cannot be split into coordinates.
    def disguised(scale):
        return dist.TransformedDistribution(Normal(ZEROS).to_event(1), dist.transforms.AffineTransform(0, scale))

    truth = stats.f.sf(1.8**2, 12, 12)
    results = [lk.risk(Normal(ZEROS), [disguised(1), disguised(1.8)], 4, rtol=0.2, seed=seed) for seed in range(30)]
    assert len({result.value for result in results}) == 30
    assert np.mean([r.interval[0] <= truth <= r.interval[1] for r in results]) >= 0.93
    rare = lk.risk(Normal(ZEROS), [disguised(1), disguised(300)], 2, rtol=0.2)
    assert_right(rare, stats.f.sf(300**2, 6, 6), rtol=0.2)


def test_a_simulation_without_errors_gives_a_bound_in_bounded_memory():
    lk.risk(*GAMMAS, 200, "simulate", max_draws=1000)
    tracemalloc.start()
    result = lk.risk(*GAMMAS, 200, "simulate", max_draws=10**7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.value, result.meets_rtol, result.num_replicates) == (0, False, 25_000)
    assert result.interval[1] == pytest.approx(3.69 / 25_000, rel=0.01)
    assert "Risk below" in repr(result) and "max_draws ran out" in repr(result)
    assert peak < 20e6


@pytest.mark.parametrize(
    ("n", "rival", "indifference"), [(1, unknown_mean, 0), (200, unknown_mean, 0), (20, Normal(0.7), 0.1)]
)
def test_bayes_risk(n, rival, indifference, rng):
    means = rng.normal(size=(2, 10**6))
    means[1] = means[1] if rival is unknown_mean else 0.7
    winner = rng.noncentral_chisquare(n, n * means**2).argmin(0)
    truth = np.mean(np.choose(winner, means**2) - (means**2).min(0) > 2 * indifference)
    result = lk.risk(Normal(), [unknown_mean, rival], n, indifference=indifference)
    assert result.value == pytest.approx(truth, abs=np.ptp(result.interval))
    assert result.expected_scores[0] == pytest.approx(-np.log(2 * np.pi) / 2 - 1, abs=0.03)
    assert result.best == ([0, 1] if rival is unknown_mean else [1])


def test_a_prior_whose_values_tie_by_symmetry():
    def either_side(x=None):
        numpyro.sample("x", Normal(2.0 * numpyro.sample("side", Bernoulli(0.5)) - 1), obs=x)

    assert lk.risk(Normal(), [either_side, either_side], 10, max_draws=10**7).value == 0


@pytest.mark.slow
def test_models_without_priors_are_the_laws_they_describe():
    def plated(y):
        with numpyro.plate("rows", len(y)):
            numpyro.sample("y", dist.MultivariateNormal(ZEROS, EYE), obs=y)

    result = lk.risk(plated, [plated, Normal(ZEROS + 0.5)], 10)
    assert (result.method, result.value) == ("exact", pytest.approx(lk.risk(*fisher(3, 0, 0.75**0.5), 10).value))

    def pair(scale):
        def model(u=None, v=None):
            numpyro.sample("v", Normal(numpyro.sample("u", Normal(0, scale), obs=u), scale), obs=v)

        return model

    assert_right(lk.risk(pair(1), [pair(1), pair(1.5)], 5), stats.f.sf(2.25, 10, 10), rtol=0.05)


def test_results_print_and_pickle():
    result = pickle.loads(pickle.dumps(lk.risk(Normal(), {"a": [0.0, 1.0], "b": [0.5, 2.0]}, {"b": 1, "a": 1})))
    assert result.value == pytest.approx(0.25)
    assert "conditional on the pilot samples" in repr(result) and "pilot" in result._repr_html_()


def with_covariate(z, y=None):
    numpyro.sample("y", Normal(z), obs=y)


def flat_prior(x=None):
    numpyro.sample("x", Normal(numpyro.sample("mean", dist.ImproperUniform(dist.constraints.real, (), ()))), obs=x)


TWO = [Normal(), Normal(0, 2)]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((TWO, 0), ValueError, "n must be a whole number of at least 1"),
        ((TWO, 2.5), ValueError, "whole number"),
        ((TWO, "9"), TypeError, "n must be a number"),
        ((TWO, [1, 2, 3]), ValueError, "3 sizes for 2 candidates"),
        ((TWO, {"a": 1, 1: 2}), ValueError, "the candidates are"),
        ((TWO, 10**12), ValueError, "at most"),
        ((TWO[:1], 5), ValueError, "At least two"),
        (([Normal(), Normal(ZEROS)], 5), ValueError, r"Candidate 1 gives observations of shape \(3,\)"),
        (([Normal(), stats.norm()], 5), TypeError, "Candidate 1 must be a NumPyro"),
        (([Normal(), [1.0, np.nan]], 5), ValueError, "Candidate 1 has a missing"),
        (([Normal(), with_covariate], 5), ValueError, "'z' is a covariate"),
        (([Normal(), flat_prior], 5), ValueError, "prior of 'mean'.*improper"),
        ((TWO, 5, "exact"), ValueError, "Fisher model"),
        ((TWO, 5, "best"), ValueError, "method must be one of"),
        (([Normal(), unknown_mean], 5, "saddlepoint"), ValueError, "priors"),
        (([dist.Cauchy(), StudentT(2)], 5), ValueError, r"condition \(5\)"),
        (([Normal(), dist.Cauchy()], 5, "asymptotic"), ValueError, r"Candidate 1 .*condition \(5\)"),
        (([Normal(), StudentT(4)], 5, "asymptotic"), ValueError, r"infinite variance.*condition \(14\)"),
        (([Normal(), dist.Delta(3.0)], 5, "asymptotic"), ValueError, r"no variance.*condition \(14\)"),
        ((TWO, 5, "auto", 0), ValueError, "rtol"),
        ((TWO, 5, "auto", 0.05, -1), ValueError, "indifference"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        lk.risk(Normal(), *arguments)
