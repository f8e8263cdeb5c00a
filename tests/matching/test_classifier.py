"""Predictions and their refusals. Expected values come from closed forms, SciPy and scikit-learn."""

import dataclasses
import pickle

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

import likeliest as lk

MEANS = np.array([[1.0, 0.5, -1.0], [0.0, 1.0, 0.5]])
COVARIANCE = np.array([[2.0, 0.6, 0.1], [0.6, 1.0, -0.3], [0.1, -0.3, 1.5]])
GAUSSIANS = [dist.MultivariateNormal(mean, COVARIANCE) for mean in MEANS]
SLOPE = np.linalg.solve(COVARIANCE, MEANS[0] - MEANS[1])
DISTANCE = np.sqrt(SLOPE @ (MEANS[0] - MEANS[1]))
PAIR = [dist.Normal(0.0, 1.0), dist.Normal(2.0, 1.0)]
UNEQUAL = [dist.Normal(0.0, 1.0), dist.Normal(2.0, 2.0)]


def rising(x, y=None):
    numpyro.sample("y", dist.Normal(x, 1.0), obs=y)


def falling(x, y=None):
    numpyro.sample("y", dist.Normal(-x, 1.0), obs=y)


@pytest.mark.parametrize("q", [0.5, 0.1, 0.97])
def test_exercise_1a_the_bayes_rule_compares_u_with_the_prior_log_odds(q):
    x = np.random.default_rng(0).normal(size=(50_000, 3)) * 2
    u = x @ SLOPE - MEANS.sum(0) @ SLOPE / 2
    rule = lk.Classifier(GAUSSIANS, prior=[q, 1 - q])
    np.testing.assert_allclose(rule.discriminant(x), u, atol=1e-12)
    np.testing.assert_array_equal(rule.predict(x) == 0, u > np.log((1 - q) / q))


@pytest.mark.parametrize(("index", "sign"), [(0, 1), (1, -1)])
def test_exercise_1b_u_is_normal_with_the_mahalanobis_distance(index, sign):
    rule = lk.Classifier(GAUSSIANS)
    u = rule.discriminant(np.random.default_rng(1).multivariate_normal(MEANS[index], COVARIANCE, 50_000))
    assert rule.mahalanobis_distance == pytest.approx(DISTANCE, rel=1e-13)
    assert stats.kstest(u, stats.norm(sign * DISTANCE**2 / 2, DISTANCE).cdf).pvalue > 0.01


def test_exercise_1c_the_minimax_rule_compares_u_with_zero():
    rule, x = lk.Classifier.minimax(GAUSSIANS), np.random.default_rng(2).normal(size=(1000, 3))
    assert rule.prior.tolist() == [0.5, 0.5]
    assert not rule.is_randomized
    np.testing.assert_array_equal(rule.predict(x) == 0, rule.discriminant(x) >= 0)
    np.testing.assert_allclose(rule.errors(), stats.norm.cdf(-DISTANCE / 2), rtol=1e-13)
    assert all(lk.Classifier(GAUSSIANS, [q, 1 - q]).errors().max() > rule.errors().max() for q in (0.3, 0.49, 0.6))


@pytest.mark.parametrize("model", [LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis])
def test_agrees_with_scikit_learn(model):
    rng = np.random.default_rng(3)
    classes = rng.integers(3, size=3000)
    x = rng.normal(size=(3000, 3)) * (1 + classes[:, None] / 3) + classes[:, None]
    peer = model(store_covariance=True).fit(x, np.array(["a", "b", "c"])[classes])
    laws = map(dist.MultivariateNormal, peer.means_, np.broadcast_to(peer.covariance_, (3, 3, 3)))
    rule = lk.Classifier(dict(zip("abc", laws)), peer.priors_)
    np.testing.assert_array_equal(rule.predict(x), peer.predict(x))
    np.testing.assert_allclose(rule.predict_proba(x), peer.predict_proba(x), atol=1e-10)


@given(st.integers(0, 2**32), st.integers(2, 4), st.booleans())
def test_the_choice_has_the_least_expected_loss(seed, count, is_linear):
    rng = np.random.default_rng(seed)
    means, scales = rng.normal(size=count), np.ones(count) if is_linear else rng.uniform(0.5, 2, count)
    prior, loss, x = rng.dirichlet(np.ones(count)), rng.uniform(size=(count, count)), rng.normal(size=200) * 2
    rule = lk.Classifier(list(map(dist.Normal, means, scales)), prior, loss)
    posterior = softmax(stats.norm.logpdf(x[:, None], means, scales) + np.log(prior), axis=1)
    np.testing.assert_allclose(rule.predict_proba(x), posterior, rtol=1e-9)
    np.testing.assert_array_equal(rule.predict(x), (posterior @ loss).argmin(1))


def test_prior_and_loss_are_matched_by_label():
    laws, loss = dict(zip("ab", PAIR)), {"b": {"b": 0, "a": 7}, "a": {"a": 0, "b": 1}}
    expected = lk.Classifier(laws, [0.8, 0.2], [[0, 1], [7, 0]])
    for prior, costs in [({"b": 0.2, "a": 0.8}, loss), (pd.Series({"b": 0.2, "a": 0.8}), pd.DataFrame(loss).T)]:
        rule = lk.Classifier(laws, prior, costs)
        pd.testing.assert_series_equal(rule.errors(), expected.errors())
        assert rule.loss.loc["b", "a"] == 7


@pytest.mark.parametrize("labels", [("a", 1), (("x", 1), ("y", 2)), (None, 2.5), (True, False), (7, 3)])
def test_labels_come_back_as_they_were_given(labels):
    rule = lk.Classifier(dict(zip(labels, PAIR)))
    assert rule.predict([5.0, -5.0]).tolist() == [labels[1], labels[0]]
    assert rule.predict(5.0) is labels[1]
    assert rule.predict_proba([0.0]).columns.tolist() == rule.errors().index.tolist() == list(labels)


@pytest.mark.parametrize("laws", [PAIR, UNEQUAL])
def test_forms_of_observations(laws):
    rule, x = lk.Classifier(laws), np.array([0.0, 3.0, 4.0])
    series = pd.Series(x, index=[9, 2, 5])
    for form in (x.tolist(), x[:, None], jnp.asarray(x), x.astype(np.float32), series.astype("Int64"), {"v": x}):
        assert rule.predict(form).tolist() == [0, 1, 1]
    assert rule.predict([3.0]).shape == (1,)
    assert rule.predict_proba(series.to_frame()).index.tolist() == [9, 2, 5]


def test_one_vector_gives_one_label():
    rule = lk.Classifier(dict(zip("ab", GAUSSIANS)))
    assert rule.predict(MEANS[1]) == rule.predict(pd.DataFrame(MEANS).iloc[1]) == "b"
    assert rule.predict(pd.DataFrame(MEANS)).tolist() == ["a", "b"]
    assert rule.discriminant(MEANS[0]) == pytest.approx(DISTANCE**2 / 2)


def test_tables_go_by_name_and_covariates_are_conditioned_on():
    table = pd.DataFrame({"y": [1.0, -1.0, 2.0], "note": list("abc"), "x": [1.0, 1.0, -2.0]})
    rule = lk.Classifier({"up": rising, "down": falling})
    assert rule.predict(table).tolist() == ["up", "down", "down"]
    assert rule.predict({"x": 1, "y": -1}) == rule.predict(table.iloc[1]) == "down"
    np.testing.assert_allclose(rule.predict_proba(table)["up"], 1 / (1 + np.exp(-2 * table.x * table.y)))
    with pytest.raises(ValueError, match="example=sample"):
        rule.errors()
    rates = lk.Classifier([lk.Hypothesis(m, example=table) for m in (rising, falling)]).error_rates(num_draws=20_000)
    assert (abs(rates.errors - stats.norm.sf(table.x.abs()).mean()) < 4 * rates.standard_errors).all()


def test_ties_go_to_the_first_listed():
    for order in (1, -1):
        assert lk.Classifier([dist.Normal(0.1, 0.3), dist.Normal(0.7, 0.3)][::order]).predict(0.4) == 0
        assert lk.Classifier([dist.Laplace(0.1, 0.3), dist.Laplace(0.7, 0.3)][::order]).predict(0.4) == 0
    assert lk.Classifier([PAIR[1], PAIR[0], PAIR[0]]).predict(-1.0) == 1


def test_far_off_data():
    offsets = np.array([-1000, 0.4999999, 0.5000001, 1000])
    rule = lk.Classifier([dist.Normal(1e8, 1.0), dist.Normal(1e8 + 1, 1.0)])
    assert rule.predict(1e8 + offsets).tolist() == [0, 0, 1, 1]
    np.testing.assert_allclose(rule.discriminant(1e8 + offsets), 0.5 - (1e8 + offsets - 1e8), rtol=1e-12)
    three = lk.Classifier([dist.Normal(0.0, 1.0), dist.Normal(1e8, 1.0), dist.Normal(1e8 + 1, 1.0)])
    assert three.predict(1e8 + offsets).tolist() == [1, 1, 2, 2]
    assert lk.Classifier(UNEQUAL).predict_proba([-1000.0, 1000.0]).to_numpy().tolist() == [[0, 1], [0, 1]]


def test_a_prior_of_zero_yields_only_to_proof():
    rule = lk.Classifier([dist.Uniform(0.0, 2.0), dist.Uniform(1.0, 3.0)], prior=[0, 1])
    assert rule.predict([0.5, 1.5]).tolist() == [0, 1]
    assert lk.Classifier(PAIR, prior=[0, 1]).errors().tolist() == [1, 0]


def test_pickles_prints_and_is_frozen():
    rule = lk.Classifier.minimax({"low": dist.Poisson(2.0), "high": dist.Poisson(5.0)})
    copy, x = pickle.loads(pickle.dumps(rule)), np.full(50, 3)
    np.testing.assert_array_equal(copy.predict(x, seed=4), rule.predict(x, seed=4))
    assert "Minimax classifier of 2 populations, randomised" in repr(copy)
    assert "summation" in pickle.loads(pickle.dumps(rule.error_rates()))._repr_html_()
    with pytest.raises(dataclasses.FrozenInstanceError):
        rule.prior = [0.5, 0.5]


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"prior": [0.5, 0.6]}, ValueError, "prior must sum to 1, but it sums to 1.1"),
        ({"prior": [1.5, -0.5]}, ValueError, "prior must be finite and not negative"),
        ({"prior": [np.nan, 1]}, ValueError, "prior must be finite"),
        ({"prior": [1.0]}, ValueError, r"prior must have shape \(2,\)"),
        ({"prior": {"a": 0.5, 1: 0.5}}, ValueError, "prior has the labels"),
        ({"prior": ["a", "b"]}, TypeError, "prior must hold numbers"),
        ({"loss": [0, 1]}, ValueError, r"loss must have shape \(2, 2\)"),
        ({"loss": [[0, 1], [1]]}, ValueError, "different lengths"),
        ({"loss": [[0, -1], [1, 0]]}, ValueError, "loss must be finite and not negative"),
        ({"loss": [[0, np.inf], [1, 0]]}, ValueError, "loss must be finite"),
        ({"loss": np.zeros((2, 2))}, ValueError, "loss is the same whatever is chosen"),
    ],
)
def test_bad_priors_and_losses(options, kind, message):
    with pytest.raises(kind, match=message):
        lk.Classifier(PAIR, **options)


def hurdle(chance, mean):
    parts = [dist.Delta(0.0), dist.Normal(mean, 1.0)]
    return dist.MixtureGeneral(dist.Categorical(np.array([chance, 1 - chance])), parts, support=dist.constraints.real)


@pytest.mark.parametrize(
    ("other", "kind", "message"),
    [
        (list, ValueError, "At least two populations"),
        (lambda: [stats.norm()], TypeError, "Population 1 must be a NumPyro"),
        (lambda: [GAUSSIANS[0]], ValueError, r"Population 1 gives observations of shape \(3,\)"),
        (lambda: [dist.Poisson(2.0)], ValueError, "Population 1 is discrete where population 0 is continuous"),
        (lambda: [hurdle(0.3, 1.0)], ValueError, "Population 1 has a point mass at 0"),
        (lambda: [lk.distributions.Unnormalized(jnp.negative)], ValueError, "Population 1 lacks its normalising"),
        (lambda: [dist.Normal(0.0, 0.0, validate_args=False)], ValueError, "Population 1 .* singular"),
        (lambda: [dist.Laplace(0.0, -1.0, validate_args=False)], ValueError, r"Population 1 has an undefined \(NaN\)"),
    ],
)
def test_bad_populations(other, kind, message):
    with pytest.raises(kind, match=message):
        lk.Classifier([PAIR[0], *other()])


@pytest.mark.parametrize("corner", [1.0, 1 + 4e-16])
def test_a_singular_covariance_is_refused_even_if_rounding_hides_it(corner):
    singular = dist.MultivariateNormal(np.zeros(2), np.array([[1, 1], [1, corner]]), validate_args=False)
    with pytest.raises(ValueError, match="Population 'flat' has a covariance that is singular"):
        lk.Classifier({"flat": singular, "round": dist.Normal(np.zeros(2))})


@pytest.mark.parametrize("laws", [PAIR, UNEQUAL])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_missing_value_is_named_by_its_row(laws, value):
    x = np.zeros(70_000)
    x[69_998] = value
    with pytest.raises(ValueError, match=f"{'missing' if np.isnan(value) else 'infinite'} value in row 69998"):
        lk.Classifier(laws).predict(x)


def test_other_bad_observations():
    with pytest.raises(ValueError, match="Row 2 of x is impossible in every population"):
        lk.Classifier([dist.Poisson(2.0), dist.Poisson(3.0)]).predict_proba([1, 2, 2.5])
    with pytest.raises(ValueError, match="Population 1 has an infinite density at row 0"):
        lk.Classifier([dist.Beta(2.0, 2.0), dist.Beta(0.5, 0.5)]).predict(0.0)
    with pytest.raises(ValueError, match=r"x has shape \(4, 2\), but one observation has shape \(3,\)\. Pass"):
        lk.Classifier(GAUSSIANS).predict(np.zeros((4, 2)))
    with pytest.raises(ValueError, match="two Gaussian populations with one covariance"):
        lk.Classifier(UNEQUAL).discriminant(0.0)


def test_a_rough_predictive_density_warns_only_where_it_could_matter(recwarn):
    def located(x=None):
        numpyro.sample("x", dist.Normal(numpyro.sample("mean", dist.Normal(0.0, 10.0)), 1.0), obs=x)

    draws = np.random.default_rng(0).normal(0, 0.3, 1000)
    rule = lk.Classifier([lk.Hypothesis(located, posterior={"mean": draws + shift}) for shift in (0, 20)])
    assert rule.predict([0.0, 20.0]).tolist() == [0, 1]
    assert rule.predict_proba([0.0, 20.0]).round(9).to_numpy().tolist() == [[1, 0], [0, 1]]
    assert not recwarn
    with pytest.warns(lk.ConvergenceWarning, match="Monte Carlo error"):
        rule.predict(10.0)
