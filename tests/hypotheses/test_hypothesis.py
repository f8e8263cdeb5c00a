import pickle
import runpy
import tracemalloc
from pathlib import Path

import arviz_stats
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, sample
from numpyro.infer import MCMC
from numpyro.infer.reparam import LocScaleReparam
from scipy import special, stats

import likeliest as lk

pytestmark = pytest.mark.filterwarnings("error::likeliest.ConvergenceWarning")
MODELS = Path(__file__).resolve().parents[2] / "models"


def unknown_mean(x=None, prior_sd=3.0, noise=1.0):
    sample("x", dist.Normal(sample("mean", dist.Normal(0, prior_sd)), noise), obs=x)


def mean_and_variance(x=None):
    sd = sample("variance", dist.InverseGamma(3, 4)) ** 0.5
    sample("x", dist.Normal(sample("mean", dist.Normal(0, 2 * sd)), sd), obs=x)


def gamma_poisson(x=None):
    rate = sample("rate", dist.Gamma(2, 0.5))
    with numpyro.plate("rows", len(x)):
        sample("x", dist.Poisson(rate), obs=x)


def beta_binomial(x=None):
    sample("x", dist.Binomial(10, sample("p", dist.Beta(2, 3))), obs=x)


def regression(z, y=None):
    beta = sample("beta", dist.Normal(0, 2).expand([2]))
    sample("y", dist.Normal(numpyro.deterministic("line", beta[0] + beta[1] * z), 0.7), obs=y)


def line_data(rng, n, slope):
    z = rng.normal(size=n)
    return pd.DataFrame({"z": z, "y": rng.normal(1 + slope * z, 0.7)})


def log_gamma_poisson(x):
    return (
        2 * np.log(0.5)
        + special.gammaln(2 + x.sum())
        - (2 + x.sum()) * np.log(0.5 + len(x))
        - special.gammaln(x + 1).sum()
    )


# Each model, a way to make data, and the closed form of its log evidence.
CONJUGATE = {
    "normal": (
        mean_and_variance,
        lambda rng, n, shift: pd.Series(rng.normal(1 + shift, 1.5, n)),
        lambda x: stats.multivariate_t(np.zeros(len(x)), 4 / 3 * (np.eye(len(x)) + 4), 6).logpdf(x),
    ),
    "gamma-Poisson": (gamma_poisson, lambda rng, n, shift: pd.Series(rng.poisson(4 + 2 * shift, n)), log_gamma_poisson),
    "beta-binomial": (
        beta_binomial,
        lambda rng, n, shift: pd.Series(rng.binomial(10, 0.4 + 0.2 * shift, n)),
        lambda x: (
            np.log(special.comb(10, x)).sum() + special.betaln(2 + x.sum(), 3 + (10 - x).sum()) - special.betaln(2, 3)
        ),
    ),
    "regression": (
        regression,
        line_data,
        lambda t: stats.multivariate_normal.logpdf(t.y, cov=4 + 4 * np.outer(t.z, t.z) + 0.49 * np.eye(len(t))),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("is_fitted", [False, True], ids=["prior", "posterior"])
@pytest.mark.parametrize("name", CONJUGATE)
def test_conjugate_closed_forms(name, is_fitted, rng):
    model, draw, log_evidence = CONJUGATE[name]
    reference, samples = draw(rng, 25, 0), [draw(rng, 30, 0), draw(rng, 30, 1)]
    hypothesis = lk.Hypothesis(model).fit(reference) if is_fitted else lk.Hypothesis(model)

    def exact(new):
        return log_evidence(pd.concat([reference, new])) - log_evidence(reference) if is_fitted else log_evidence(new)

    pointwise = np.array([[exact(x.iloc[[i]]) for i in range(30)] for x in samples])
    np.testing.assert_allclose(hypothesis.log_prob(samples[1]), pointwise[1], atol=0.01)
    of_rows, of_whole = regression_allowances(reference[: 25 * is_fitted], samples) if name == "regression" else (0, 0)
    np.testing.assert_allclose(lk.assign(samples, hypothesis).scores, pointwise.mean(1) + of_rows, atol=0.01)
    np.testing.assert_allclose(
        lk.assign(samples, hypothesis, "evidence").scores,
        np.array([exact(x) / 30 for x in samples]) + of_whole,
        atol=0.01,
    )


def regression_allowances(reference, samples):
    """Each sample's entropy for a row, less the mean over the samples: row by row, and of the sample as a whole."""
    known, *new = (np.column_stack([np.ones(len(table)), table.z]) for table in (reference, *samples))
    covariance = np.linalg.inv(np.eye(2) / 4 + known.T @ known / 0.49)
    spreads = [rows @ covariance @ rows.T + 0.49 * np.eye(len(rows)) for rows in new]
    entropies = np.array([[np.log(np.diag(own)).mean(), np.linalg.slogdet(own)[1] / len(own)] for own in spreads]) / 2
    return (entropies - entropies.mean(0)).T


def test_a_vague_prior_with_data_in_its_tail(rng):
    def model(x=None):
        unknown_mean(x, 1000.0, 0.5)

    samples = [rng.normal(2500, 0.5, 40), rng.normal(2510, 2, 40)]
    np.testing.assert_allclose(
        lk.assign(samples, model).scores, [stats.norm.logpdf(x, 0, 1000).mean() for x in samples], atol=0.01
    )
    exact = [stats.multivariate_normal.logpdf(x, cov=1e6 + 0.25 * np.eye(40)) / 40 for x in samples]
    np.testing.assert_allclose(lk.assign(samples, model, "evidence").scores, exact, atol=0.01)


def test_data_far_from_a_fitted_posterior_and_a_growing_reference(rng):
    samples = [rng.normal(2, 1, 20), rng.normal(30, 1, 20)]
    for n in (10, 3000):
        reference = rng.normal(2, 1, n)
        variance = 1 / (n + 1 / 9)
        scores = lk.assign(samples, lk.Hypothesis(unknown_mean).fit(reference)).scores
        exact = [stats.norm.logpdf(x, variance * reference.sum(), (1 + variance) ** 0.5).mean() for x in samples]
        np.testing.assert_allclose(scores, exact, atol=0.01)
    assert scores[0] == pytest.approx(lk.assign(samples, dist.Normal(2, 1)).scores[0], abs=0.02)


@pytest.mark.slow
def test_the_error_of_a_users_draws_is_counted_and_honest(rng):
    x, misses = [np.array([1.5, 2.5, 2.0]), np.zeros(3)], []
    for _ in range(60):
        summary = lk.assign(x, lk.Hypothesis(unknown_mean, {"mean": rng.normal(0, 0.5, 2000)}))
        misses.append(
            (summary.scores[0] - stats.norm.logpdf(x[0], 0, 1.25**0.5).mean())
            / summary._estimate.scores.monte_carlo_error[0, 0]
        )
    assert 0.7 < np.std(misses) < 1.6
    with pytest.warns(lk.ConvergenceWarning, match="Monte Carlo error"):
        far = lk.assign([[40.0, 40.0], [41.0, 41.0]], lk.Hypothesis(unknown_mean, {"mean": rng.normal(0, 1, 500)}))
    assert (far.summary().standard_error > 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["predictive", "posterior", "evidence"])
def test_no_criterion_prefers_a_size(criterion, rng):
    hypothesis = lk.Hypothesis(unknown_mean, {"mean": rng.normal(0, 0.3, 2000)})
    gaps = [
        np.diff(lk.assign([rng.normal(size=20), rng.normal(size=400)], hypothesis, criterion).scores)[0]
        for _ in range(50)
    ]
    assert abs(np.mean(gaps)) < 3 * stats.sem(gaps)


@pytest.mark.slow
def test_posterior_probabilities_are_calibrated(rng):
    hypothesis, stated, right = lk.Hypothesis(unknown_mean, {"mean": rng.normal(0, 1, 2000)}), [], []
    for seed in range(250):
        centres = rng.uniform(-4, 4, 3)
        stated.extend(
            lk.assign(rng.normal(centres[:, None], 1, (3, 30)), hypothesis, "posterior", seed=seed).probabilities
        )
        # The parameter is independent of the data, so it can be averaged over.
        right.extend(np.bincount(np.abs(centres - rng.normal(size=(500, 1))).argmin(1), minlength=3) / 500)
    bins = pd.DataFrame({"stated": stated, "right": right}).groupby(np.digitize(stated, [0.1, 0.3, 0.6, 0.85])).mean()
    np.testing.assert_allclose(bins.stated, bins.right, atol=0.05)


@pytest.mark.parametrize("criterion", ["predictive", "posterior", "evidence"])
def test_each_criterion_gives_the_whole_result(criterion, rng):
    x = rng.normal(size=30)
    result = lk.assign(
        {"a": x, "twin": x, "far": np.append(rng.normal(9, 3, 50), np.nan)}, unknown_mean, criterion, "omit"
    )
    summary = pickle.loads(pickle.dumps(result)).summary()
    assert (result.best, result.confidence_set(), summary.omitted["far"]) == ("a", ["a", "twin"], 1)
    assert summary.probability.sum() == pytest.approx(1) and summary.notna().all().all()
    assert len(result.plot().lines) == 3


def test_typicality_draws_one_parameter_for_each_sample(rng):
    samples = [rng.normal(4, 1, 20), rng.normal(1, 1, 500)]
    summary = lk.assign(samples, unknown_mean).summary()
    for x, row in zip(samples, summary.itertuples()):
        tail = np.mean(rng.noncentral_chisquare(len(x), len(x) * rng.normal(0, 3, 10**5) ** 2) > x @ x)
        assert row.typicality == pytest.approx(2 * min(tail, 1 - tail), abs=4 * row.typicality_error)


def test_draws_in_every_form_and_deterministic_sites(rng):
    table, new = line_data(rng, 40, 1), line_data(rng, 7, 1)
    mcmc = MCMC(lk.PCN(regression), num_warmup=100, num_samples=600, progress_bar=False)
    mcmc.run(jax.random.key(0), table.z.values, table.y.values)
    beta = np.asarray(mcmc.get_samples()["beta"])
    terms = stats.norm.logpdf(new.y.values, beta[:, :1] + beta[:, 1:] * new.z.values, 0.7)
    from_mcmc = lk.Hypothesis(regression, mcmc)
    for hypothesis in (
        from_mcmc,
        lk.Hypothesis(regression, from_mcmc.posterior),
        lk.Hypothesis(regression, mcmc.get_samples()),
    ):
        np.testing.assert_allclose(hypothesis.log_prob(new), special.logsumexp(terms, axis=0) - np.log(600), rtol=1e-10)


def test_reparameterised_models_and_a_discrete_latent_for_each_row(rng):
    def model(x=None):
        with handlers.reparam(config={"gap": LocScaleReparam(0)}):
            gap = sample("gap", dist.Normal(2.0, 1.0))
        with numpyro.plate("rows", len(x)):
            sample("x", dist.Normal(gap * sample("side", dist.Bernoulli(0.5))), obs=x)

    fitted = lk.Hypothesis(model).fit(rng.normal(4.0 * rng.integers(0, 2, 200)))
    gap = fitted.posterior.posterior["gap"].values.ravel()
    assert gap.mean() == pytest.approx(4, abs=0.3)
    assert fitted.log_prob(1.0) == pytest.approx(
        np.log((stats.norm.pdf(1) + stats.norm.pdf(1, gap).mean()) / 2), abs=0.01
    )


@pytest.mark.slow
def test_sampling_and_use_in_the_risk(rng):
    prior = lk.Hypothesis(unknown_mean)
    assert prior.sample(4000).std() == pytest.approx(1, rel=0.05)
    assert prior.sample(4000, shared=False).std() == pytest.approx(10**0.5, rel=0.05)
    candidates = [dist.Normal(0, 1), dist.Normal(0, 1.5)]
    assert lk.risk(prior, candidates, 10).value == pytest.approx(stats.f.sf(2.25, 10, 10), rel=0.02)
    sure = lk.Hypothesis(unknown_mean).fit(rng.normal(1, 1e-3, 2000))
    result = lk.risk(dist.Normal(), [dist.Normal(), sure], 10)
    assert result.value == pytest.approx(lk.risk(dist.Normal(), [dist.Normal(), dist.Normal(1)], 10).value, rel=0.1)

    table = line_data(rng, 60, 1)
    steep, flat = (lk.Hypothesis(regression, {"beta": np.array([[1.0, slope]])}, example=table) for slope in (1, 0.5))
    assert set(steep.sample(50).z) <= set(table.z)
    assert lk.risk(steep, [flat, steep], 5, rtol=0.5).best == [1]


def test_a_fit_that_has_not_converged_is_never_silent():
    with pytest.warns(lk.ConvergenceWarning):
        fitted = lk.Hypothesis(unknown_mean).fit([1.0, 2.0], num_samples=20)
    for hypothesis in (fitted, lk.Hypothesis(unknown_mean, fitted.posterior)):
        with pytest.warns(lk.ConvergenceWarning):
            assert "have not converged" in repr(lk.assign([[1.0, 2.0], [1.0, 3.0]], hypothesis))


def test_refitting_compiles_nothing_and_scoring_takes_little_memory(compilations, rng):
    prior = lk.Hypothesis(gamma_poisson)
    fitted = prior.fit(rng.poisson(3, 100))
    assert list(arviz_stats.summary(fitted.posterior).index) == ["rate"]
    with compilations() as seen:
        prior.fit(rng.poisson(9, 130))
    assert not seen
    hypothesis, samples = lk.Hypothesis(unknown_mean, {"mean": rng.normal(0, 0.1, 2000)}), rng.normal(size=(2, 10**5))
    tracemalloc.start()
    lk.assign(samples, hypothesis)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


def per_row_effect(x):
    with numpyro.plate("rows", len(x)):
        sample("x", dist.Normal(sample("effect", dist.Normal())), obs=x)


def flat(x):
    sample("x", dist.Normal(sample("mean", dist.ImproperUniform(dist.constraints.real, (), ()))), obs=x)


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        (lambda: lk.Hypothesis(unknown_mean, {"mu": np.zeros(9)}), "no draws of the site 'mean'"),
        (lambda: lk.Hypothesis(unknown_mean, {"mean": np.zeros((9, 2))}), r"'mean' have shape \(9, 2\)"),
        (lambda: per_row_effect, "'effect'.*latent for each observation"),
        (lambda: flat, "'mean'.*improper"),
        (lambda: lambda x: sample("x", dist.Normal(sample("a", dist.Normal()) * jnp.roll(x, 1)), obs=x), "other rows"),
        (lambda: lk.Hypothesis(regression).fit({"y": [1.0]}), "no column 'z'"),
        (lambda: lk.Hypothesis(unknown_mean).fit([1.0, np.nan]), "Reference has a missing value in row 1"),
        (lambda: lk.Hypothesis(lambda x: sample("x", dist.Normal(), obs=x)).fit([1.0]), "no parameters"),
    ],
)
def test_bad_hypotheses(hypothesis, message):
    with pytest.raises(ValueError, match=message):
        lk.assign([[0.0, 1.0], [2.0, 3.0]], hypothesis())


def test_an_improper_prior_can_be_fitted():
    assert lk.Hypothesis(flat).fit([1.0, 3.0]).log_prob(4.0) == pytest.approx(
        stats.norm.logpdf(4, 2, 1.5**0.5), abs=0.01
    )


GALLERY = {
    "fisher:unknown_mean": lambda rng, n, far: rng.normal(3 + 2 * far, 1, (n, 2)),
    "robust:location_scale": lambda rng, n, far: 850 + 200 * far + 60 * rng.standard_t(4, n),
    "counts:overdispersed": lambda rng, n, far: rng.negative_binomial(3, 0.1 if far else 0.5, n),
    "lifetimes:exponential": lambda rng, n, far: rng.exponential(400 if far else 50, n),
    "lifetimes:weibull": lambda rng, n, far: (60 if far else 20) * rng.weibull(2, n),
    "mixture:two_normals": lambda rng, n, far: rng.normal(rng.choice([-1.5, 1.5], n) * (not far), 0.4),
    "multivariate:normal": lambda rng, n, far: rng.multivariate_normal(
        [40, 190], [[9, -12 if far else 12], [-12 if far else 12, 25]], n
    ),
    "regression:linear": lambda rng, n, far: line_data(rng, n, -1 if far else 1).rename(columns={"z": "x"}),
    "gaussian_process:log_density": lambda rng, n, far: rng.beta(*((6, 2) if far else (2, 6)), n),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", GALLERY)
def test_the_gallery(name, rng):
    file, function = name.split(":")
    model, draw = runpy.run_path(str(MODELS / f"{file}.py"))[function], GALLERY[name]
    fitted = lk.Hypothesis(model).fit(draw(rng, 120, False))
    assert lk.assign({"other": draw(rng, 30, True), "same": draw(rng, 30, False)}, fitted).confidence_set() == ["same"]
    assert len(fitted.sample(5)) == 5 and "Use" in model.__doc__


def test_the_gallerys_fixed_model():
    model = runpy.run_path(str(MODELS / "fisher.py"))["known_mean"]
    assert lk.risk(model, [model, dist.Normal(2)], 5).value == pytest.approx(9.8993028e-03)


@pytest.mark.slow
def test_the_risks_interval_covers_the_error_of_averaging_over_the_prior():
    def model(x=None):
        numpyro.sample("x", dist.Normal(numpyro.sample("mean", dist.Normal(0, 2)), 1), obs=x)

    candidates = [dist.Normal(0.2, 1), dist.Normal(1.2, 1)]
    low, high = lk.risk(model, candidates, 100).interval
    assert low < lk.risk(dist.Normal(0, 5**0.5), candidates, 100).value < high < 2 * low
