import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import likeliest as lk
from likeliest._laws.coordinates import as_gaussian
from likeliest.distributions._box_muller import BoxMuller


def test_exercise_5_the_two_outputs_are_independent_standard_normals():
    first, second = np.asarray(BoxMuller().sample(jax.random.key(0), (20_000, 2))).T
    assert stats.kstest(first, "norm").pvalue > 0.01 and stats.kstest(second, "norm").pvalue > 0.01
    cells = np.histogram2d(stats.norm.cdf(first), stats.norm.cdf(second), 10, [[0, 1], [0, 1]])[0]
    assert stats.chisquare(cells.ravel()).pvalue > 0.01


def test_the_transform_is_the_exercises(monkeypatch):
    first, second = np.random.default_rng(0).random((2, 500))
    radius, angle = np.sqrt(-2 * np.log(first)), 2 * np.pi * second
    monkeypatch.setattr(jax.random, "uniform", lambda key, shape: np.stack([first, second]) - 2.0**-53)
    pairs = BoxMuller().sample(jax.random.key(0), (500, 2))
    np.testing.assert_allclose(pairs.T, [radius * np.cos(angle), radius * np.sin(angle)], atol=1e-14)


@pytest.mark.parametrize("extreme", [0.0, 1 - 2.0**-52])
def test_the_extreme_uniforms_give_finite_draws_and_each_pair_gives_two(monkeypatch, extreme):
    shapes = []
    monkeypatch.setattr(jax.random, "uniform", lambda key, shape: shapes.append(shape) or np.full(shape, extreme))
    draws = BoxMuller().sample(jax.random.key(0), (7,))
    assert shapes == [(2, 4)] and np.abs(draws).max() < 8.6


def test_in_a_plate_with_a_legacy_key():
    with numpyro.handlers.seed(rng_seed=jax.random.PRNGKey(0)), numpyro.plate("rows", 2001, dim=-2):
        draws = numpyro.sample("x", BoxMuller(np.array([0.0, 10.0]), 2.0))
    assert draws.shape == (2001, 2) and stats.kstest(((draws - np.array([0, 10])) / 2).ravel(), "norm").pvalue > 0.01


def test_the_library_knows_it_for_a_gaussian():
    assert as_gaussian(BoxMuller(np.zeros(3), 2.0)).root.tolist() == [2, 2, 2]
    found, truth = (lk.risk(n(0, 1), [n(0, 1), n(0.3, 1.5)], 20).value for n in (BoxMuller, dist.Normal))
    assert found == pytest.approx(truth, rel=1e-4)
