import os
import pickle
import subprocess
import sys

import arviz_base
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from numpyro.infer import MCMC
from scipy import stats

import likeliest as lk
from likeliest._mcmc.transitions import State, hamiltonian_step, pcn_step

COVARIANCE = np.array([[2.0, 0.9], [0.9, 1.0]])


def one_mean(y):
    sample("y", dist.Normal(sample("mean", dist.Normal(2, 1)), 1), obs=y)


def run(kernel, *data, key=0, fields=(), init_params=None, **options):
    mcmc = MCMC(kernel, **{"num_warmup": 300, "num_samples": 8000, "progress_bar": False} | options)
    mcmc.run(jax.random.PRNGKey(key), *data, extra_fields=fields, init_params=init_params)
    return mcmc


@pytest.mark.parametrize(
    "step",
    [
        lambda key, state, excess: pcn_step(key, state._replace(gradient=None), excess, 0.9),
        lambda key, state, excess: hamiltonian_step(key, state, excess, 0.8, 1),
        lambda key, state, excess: hamiltonian_step(key, state, excess, 0.5, 4),
    ],
    ids=["pcn", "langevin", "hamiltonian"],
)
def test_chains_started_from_the_target_stay_on_it(step):
    def excess(x):
        return (2 * x - jnp.exp(x) + x**2 / 2).sum()

    def chain(key, position):
        for index in range(3):
            position = step(
                jax.random.fold_in(key, index), State(position, *jax.value_and_grad(excess)(position)), excess
            )[0].position
        return position

    start = stats.loggamma.rvs(2, size=(100_000, 2), random_state=0)
    end = np.asarray(jax.jit(jax.vmap(chain))(jax.random.split(jax.random.key(0), len(start)), start))
    assert (end != start).mean() > 0.7
    assert stats.kstest(end[:, 0], stats.loggamma(2).cdf).pvalue > 1e-3


def test_with_delta_it_is_the_textbook_chain():
    mcmc = run(lk.PCN(one_mean, delta=0.1), 4.0, num_samples=40_000, fields=("accept_prob", "adapt_state.step_size"))
    x, fields = np.asarray(mcmc.get_samples()["mean"]), mcmc.get_extra_fields()
    assert (x.mean(), x.var()) == (pytest.approx(3, abs=0.04), pytest.approx(0.5, abs=0.04))
    np.testing.assert_allclose(np.sin(fields["adapt_state.step_size"]) ** 2, 0.2)
    moved = np.flatnonzero(np.diff(x))
    ratio = np.exp(stats.norm.logpdf(4, x[moved + 1]) - stats.norm.logpdf(4, x[moved]))
    np.testing.assert_allclose(fields["accept_prob"][moved + 1], np.minimum(ratio, 1), rtol=1e-9)


def test_without_data_the_proposal_is_an_autoregression_about_the_prior():
    mean = np.array([5.0, -3.0])
    mcmc = run(lk.PCN(lambda: sample("x", dist.MultivariateNormal(mean, COVARIANCE)), delta=0.3), num_samples=20_000)
    x = np.asarray(mcmc.get_samples()["x"]) - mean
    noise = x[1:] - np.sqrt(0.4) * x[:-1]
    np.testing.assert_allclose(np.cov(noise.T), 0.6 * COVARIANCE, atol=0.04)
    assert abs(np.corrcoef(noise[:, 0], x[:-1, 0])[0, 1]) < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("chain_method", ["sequential", "vectorized", jax.vmap])
def test_chain_methods_thinning_and_arviz(chain_method):
    def model(k):
        sample("k", dist.Poisson(sample("rate", dist.Gamma(2, 1))), obs=k)

    mcmc = run(
        lk.PCN(model),
        np.array([30, 50]),
        num_chains=2,
        chain_method=chain_method,
        thinning=2,
        fields=("potential_energy", "adapt_state.step_size"),
    )
    tree = arviz_base.from_numpyro(mcmc)
    assert tree.posterior["rate"].shape == (2, 4000)
    assert (float(tree.posterior["rate"].mean()), float(tree.posterior["rate"].std())) == pytest.approx(
        (82 / 3, 82**0.5 / 3), abs=0.2
    )
    assert (tree.sample_stats["step_size"].std("draw") < 1e-12).all()


@pytest.mark.slow
def test_parallel_chains():
    script = (
        "import likeliest as lk, jax, numpyro, numpyro.distributions as d\n"
        "model = lambda y: numpyro.sample('y', d.Normal(numpyro.sample('m', d.Normal(2, 1))), obs=y)\n"
        "mcmc = numpyro.infer.MCMC(lk.PCN(model), num_warmup=100, num_samples=3000, num_chains=2, progress_bar=False)\n"
        "mcmc.run(jax.random.key(0), 4.0)\n"
        "assert mcmc.chain_method == 'parallel' and abs(mcmc.get_samples()['m'].mean() - 3) < 0.05"
    )
    environment = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 0


@pytest.mark.slow
def test_resuming_new_data_pickling_and_starting_points():
    mcmc = run(lk.PCN(one_mean), 4.0, jit_model_args=True)
    mcmc.run(jax.random.key(1), 40.0)
    assert mcmc.get_samples()["mean"].mean() == pytest.approx(21, abs=0.05)
    mcmc = pickle.loads(pickle.dumps(run(lk.PCN(one_mean), 4.0)))
    mcmc.post_warmup_state = mcmc.last_state
    mcmc.run(mcmc.post_warmup_state.rng_key, 4.0)
    assert (mcmc.last_state.i, mcmc.get_samples()["mean"].mean()) == (16_300, pytest.approx(3, abs=0.05))
    mcmc = run(lk.PCN(one_mean, 1e-9), 4.0, num_warmup=0, num_samples=1, init_params={"mean": 7.0}, progress_bar=True)
    assert mcmc.get_samples()["mean"][0] == pytest.approx(7, abs=1e-3)


@pytest.mark.slow
def test_a_callback_needs_no_gradient():
    def model():
        x = sample("x", dist.Normal(2, 1))
        sample("y", dist.Normal(jax.pure_callback(np.asarray, jax.ShapeDtypeStruct((), float), x)), obs=4.0)

    mcmc = run(lk.PCN(model), num_warmup=50, num_samples=1500, num_chains=2, chain_method="vectorized")
    assert mcmc.get_samples()["x"].mean() == pytest.approx(3, abs=0.06)


@pytest.mark.parametrize("delta", [0, 0.51, -1, np.nan])
def test_delta_out_of_range(delta):
    with pytest.raises(ValueError, match="0 < delta <= 1/2"):
        lk.PCN(one_mean, delta=delta)


def test_nan_at_every_start():
    with pytest.raises(ValueError, match="every starting point"):
        run(lk.PCN(one_mean, delta=0.1), jnp.nan)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"num_chains": 2, "chain_method": "vectorized"}, {"progress_bar": True}])
def test_tuning_does_not_outlive_its_data(options):
    def model(y):
        sample("y", dist.Normal(sample("m", dist.Normal(0, 100)), sample("s", dist.HalfNormal(10))), obs=y)

    noise = np.random.default_rng(0).normal(size=1000)
    mcmc = run(lk.PCN(model), 0.01 * noise, jit_model_args=True, num_samples=3000, **options)
    mcmc.run(jax.random.key(1), 50 + noise)
    draws = mcmc.get_samples()["m"]
    assert (draws.mean(), draws.std()) == (pytest.approx(50 + noise.mean(), abs=0.005), pytest.approx(0.031, rel=0.1))


def test_fields_are_named_as_for_nuts():
    def model(y):
        m, s = sample("m", dist.Normal(5, 3)), sample("s", dist.LogNormal(1, 0.5))
        sample("y", dist.Normal(m + sample("unwanted", dist.Uniform(2, 3)), s), obs=y)

    mcmc = run(lk.PCN(model, 0.1), 4.0, num_samples=50, fields=("z.m", "z.s", "~z.unwanted", "num_steps"))
    draws, fields = mcmc.get_samples(), mcmc.get_extra_fields()
    assert set(draws) == {"m", "s"}
    np.testing.assert_array_equal(fields["z.m"], draws["m"])
    np.testing.assert_allclose(fields["z.s"], np.log(draws["s"]))
    resumed = run(lk.PCN(model, 1e-12), 4.0, num_warmup=0, num_samples=1, init_params=mcmc.last_state.z)
    assert resumed.get_samples()["s"][0] == pytest.approx(float(draws["s"][-1]), rel=1e-4)


@pytest.mark.slow
def test_data_that_the_caller_traces():
    def mean_of(y):
        return run(lk.PCN(one_mean), y).get_samples()["mean"].mean()

    np.testing.assert_allclose(jax.jit(jax.vmap(mean_of))(jnp.array([4.0, 0.0])), [3, 1], atol=0.07)
