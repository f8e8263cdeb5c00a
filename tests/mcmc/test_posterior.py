import json
import warnings

import arviz_plots
import arviz_stats
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import workloads
from numpyro import sample
from scipy import stats

import likeliest as lk

pytestmark = pytest.mark.filterwarnings("error::likeliest.ConvergenceWarning")


def draws_of(model, *data, **options):
    return lk.sample_posterior(model, *data, progress_bar=False, **options).posterior


def assert_moments(draws, mean, sd):
    values = np.asarray(draws).reshape(-1, *np.shape(mean))
    np.testing.assert_array_less(np.abs(values.mean(0) - mean) / sd, 0.1)
    np.testing.assert_allclose(values.std(0), np.broadcast_to(sd, np.shape(mean)), rtol=0.1)


def one_mean(y):
    sample("y", dist.Normal(sample("mean", dist.Normal(2, 1)), 1), obs=y)


def ar(K, T, y):
    lags = np.stack([y[K - k : T - k] for k in range(1, K + 1)], axis=1)
    mean = sample("alpha", dist.Normal(0, 10)) + lags @ sample("beta", dist.Normal(0, 10).expand([K]))
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfCauchy(2.5))), obs=y[K:])


def schools(J, y, sigma):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("school", J):
        sample("y", dist.Normal(sample("theta", dist.Normal(mu, tau)), sigma), obs=y)


def gaussian_process(N, x, k):
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    root = jnp.linalg.cholesky(alpha**2 * jnp.exp(-((x[:, None] - x) ** 2) / (2 * rho**2)) + 1e-10 * np.eye(N))
    f = numpyro.deterministic("f", root @ sample("z", dist.Normal().expand([N])))
    sample("k", dist.Poisson(jnp.exp(f)), obs=k)


def kid_iq(N, kid_score, mom_iq):
    beta = sample("beta", dist.ImproperUniform(dist.constraints.real, (), (2,)))
    sample("y", dist.Normal(beta[0] + beta[1] * mom_iq, sample("sigma", dist.HalfCauchy(2.5))), obs=kid_score)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("arK", ar),
        ("eight_schools_noncentered", schools),
        ("gp_pois_regr", gaussian_process),
        ("kidiq-kidscore_momiq", kid_iq),
    ],
)
def test_posteriordb(shared, name, model):
    case = json.loads((shared / f"data/posteriordb/{name}.json").read_text())
    posterior = draws_of(model, **{key: np.array(v) if isinstance(v, list) else v for key, v in case["data"].items()})
    for label, reference in case["reference"].items():
        site, _, index = label.rstrip("]").partition("[")
        assert_moments(
            posterior[site][:, :, int(index) - 1] if index else posterior[site], reference["mean"], reference["sd"]
        )


@pytest.mark.slow
def test_a_linear_inverse_problem_at_every_mesh():
    found = []
    for dim in (64, 2048):
        model = workloads.deconvolution(dim)
        gain = model.matrix.T @ np.linalg.inv(model.matrix @ model.matrix.T + model.noise**2 * np.eye(40))
        tree = lk.sample_posterior(model, kernel="pcn", progress_bar=False)
        assert_moments(tree.posterior["u"], gain @ model.readings, np.sqrt(1 - np.diag(gain @ model.matrix)))
        found.append([tree.sample_stats.acceptance_rate.mean(), tree.posterior.ess / tree.sample_stats.n_steps.mean()])
    np.testing.assert_allclose(*found, rtol=0.25)


def test_neals_funnel():
    def funnel():
        sample("x", dist.Normal(0, jnp.exp(sample("v", dist.Normal(0, 3)) / 2)).expand([9]))

    posterior = draws_of(funnel)
    assert_moments(posterior["v"], 0, 3)
    assert_moments(posterior["x"] / np.exp(posterior["v"] / 2), np.zeros(9), 1)


@pytest.mark.slow
def test_auto_turns_to_nuts_far_from_a_gaussian():
    def ring():
        x = sample("x", dist.Normal(0, 10).expand([2]))
        sample("r", dist.Normal(jnp.hypot(*x), 0.1), obs=5.0)

    posterior = draws_of(ring)
    assert posterior.kernel == "nuts"
    assert_moments(posterior["x"], np.zeros(2), 5 / 2**0.5)


@pytest.mark.slow
def test_a_hierarchy_that_the_data_pin_down():
    y = np.random.default_rng(0).normal(3, 2, 30)
    posterior = draws_of(schools, 30, y, 0.01)
    assert_moments(posterior["theta"], y, 0.01)
    assert posterior["tau"].mean() == pytest.approx(y.std(ddof=1), rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["auto", "pcn", "langevin", "nuts"])
def test_positive_bounded_and_simplex_priors(kernel):
    def model():
        sample("k", dist.Poisson(sample("rate", dist.Gamma(2, 1))), obs=np.array([3, 5]))
        sample("s", dist.Binomial(10, sample("p", dist.Beta(2, 2))), obs=7)
        sample("c", dist.Multinomial(9, sample("w", dist.Dirichlet(np.ones(3)))), obs=np.array([1, 3, 5]))
        sample("shifted", dist.TransformedDistribution(dist.Gamma(4, 1), dist.transforms.AffineTransform(30, 1)))

    posterior = draws_of(model, kernel=kernel)
    for name, law in {
        "rate": stats.gamma(10, 0, 1 / 3),
        "p": stats.beta(9, 5),
        "w": stats.beta([2, 4, 6], [10, 8, 6]),
        "shifted": stats.gamma(4, 30),
    }.items():
        assert_moments(posterior[name], law.mean(), law.std())


def test_separate_modes_get_their_weights():
    def model():
        sample("y", dist.Normal(sample("x", dist.Normal(0.3, 1)) ** 2, 0.1), obs=4.0)

    assert (draws_of(model)["x"] > 0).mean() == pytest.approx(1 / (1 + np.exp(-1.2)), abs=0.03)
    for kernel in "hmc", "pcn":
        with pytest.warns(lk.ConvergenceWarning, match="separate modes"):
            posterior = draws_of(model, kernel=kernel)
        assert (posterior.kernel, posterior.converged) == (kernel, 0)


@pytest.mark.slow
def test_a_likelihood_behind_a_callback():
    def model():
        x = sample("x", dist.Normal(0, 5).expand([2]))
        forward = jax.pure_callback(lambda x: np.array([x[0] + x[1], x[1]]), jax.ShapeDtypeStruct((2,), float), x)
        sample("y", dist.Normal(forward, 0.01), obs=np.array([3.0, 1.0]))

    posterior = draws_of(model, num_warmup=100)
    assert posterior.kernel == "pcn"
    assert_moments(posterior["x"], np.array([2, 1]), 0.01 * np.sqrt([2, 1]))
    with pytest.raises(ValueError, match="gradient"):
        draws_of(model, kernel="nuts")


def test_nan_proposals_are_rejected_and_counted():
    def model():
        numpyro.factor("f", 0 * jnp.sqrt(sample("x", dist.Normal())))

    tree = lk.sample_posterior(model, kernel="pcn", progress_bar=False)
    assert tree.sample_stats.nan_proposals.sum() > 0
    assert_moments(tree.posterior["x"], stats.halfnorm.mean(), stats.halfnorm.std())


def test_the_tree_goes_straight_into_arviz():
    y = np.random.default_rng(0).normal(size=8)
    tree = lk.sample_posterior(
        schools, 8, y, np.full(8, 3.0), num_samples=1200, thinning=2, log_likelihood=True, progress_bar=False
    )
    assert tree.posterior["theta"].sizes == {"chain": 4, "draw": 600, "school": 8}
    np.testing.assert_array_equal(tree.observed_data["y"], y)
    np.testing.assert_allclose(tree.log_likelihood["y"], stats.norm.logpdf(y, tree.posterior["theta"], 3))
    assert len(arviz_stats.summary(tree)) == 10
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert np.isfinite(arviz_stats.loo(tree).elpd)
        assert arviz_plots.plot_trace(tree, var_names=["mu"], backend="matplotlib") is not None


def test_new_data_and_globals_compile_nothing(compilations):
    centre = 2.0

    def model(y):
        sample("y", dist.Normal(sample("mean", dist.Normal(centre, 1)), 1), obs=y)

    first = draws_of(model, np.array([4.0]))
    np.testing.assert_array_equal(first["mean"], draws_of(model, np.array([4.0]))["mean"])
    centre = -6.0
    with compilations() as seen:
        assert_moments(draws_of(model, np.array([8.0]), seed=1)["mean"], 1, 0.5**0.5)
    assert not seen


def test_a_run_that_has_not_converged_says_so():
    with pytest.warns(lk.ConvergenceWarning, match="effective sample size"):
        assert not draws_of(one_mean, 4.0, num_samples=30).converged


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: sample("y", dist.Normal(), obs=1.0), {}, "no parameters"),
        (lambda: sample("k", dist.Poisson(3)), {}, "'k' is discrete"),
        (lambda: one_mean(jnp.nan), {}, "every starting point"),
        (lambda: one_mean(1.0), {"kernel": "gibbs"}, "kernel must be one of"),
        (lambda: one_mean(1.0), {"num_chains": 0}, "num_chains"),
    ],
)
def test_bad_input(model, options, message):
    with pytest.raises(ValueError, match=message):
        draws_of(model, **options)
