"""Error rates, minimax rules and frontiers, against closed forms and linear programmes over all rules."""

import itertools

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import brentq, linprog

import likeliest as lk

normal = stats.norm()
SPHERES = [dist.Normal(np.zeros(3), 1.0), dist.Normal(np.zeros(3), 2.0)]


def sphere_errors(q):
    """The rule picks the first inside a sphere, and squared radii are chi-square."""
    radius = np.maximum(np.log(q / (1 - q)) + 3 * np.log(2), 0) * 8 / 3
    return np.array([stats.chi2(3).sf(radius), stats.chi2(3).cdf(radius / 4)])


def minimax_value(masses, loss):
    """The least greatest risk over all randomised rules on a finite set."""
    count, size = masses.shape
    risks = np.einsum("ix,ij->ixj", masses, loss).reshape(count, -1)
    return linprog(
        np.append(np.zeros(count * size), 1),
        A_ub=np.column_stack([risks, -np.ones(count)]),
        b_ub=np.zeros(count),
        A_eq=np.column_stack([np.kron(np.eye(size), np.ones(count)), np.zeros(size)]),
        b_eq=np.ones(size),
    ).fun


@pytest.mark.parametrize("distance", [0.3, 3.0, 40.0])
def test_gaussian_errors_are_exact_under_any_prior_and_loss(distance):
    laws = [dist.Normal(0.0, 2.0), dist.Normal(2 * distance, 2.0)]
    rates = lk.Classifier(laws, [0.7, 0.3], [[1, 3], [9, 2]]).error_rates()
    cut = distance / 2 + np.log(0.7 * 2 / (0.3 * 7)) / distance
    expected = np.array([normal.sf(cut), normal.cdf(cut - distance)])
    assert rates.method == "exact"
    np.testing.assert_allclose(rates.errors, expected, rtol=1e-11)
    assert rates.bayes_risk == pytest.approx(0.7 * (1 + 2 * expected[0]) + 0.3 * (2 + 7 * expected[1]))


POLE_CUT = brentq(lambda x: stats.beta(0.5, 0.5).pdf(x) - stats.beta(0.1, 0.1).pdf(x), 1e-9, 0.5)
WIDE_CUT = np.sqrt(8 * np.log(2) / 3)


@pytest.mark.parametrize(
    ("laws", "method", "expected"),
    [
        ([dist.Normal(m, 1.0) for m in (0.0, 20.0, 60.0)], "quadrature", normal.sf([10, 10, 20])),
        (
            [dist.Normal(1e8, 1.0), dist.Normal(1e8, 2.0)],
            "quadrature",
            [2 * normal.sf(WIDE_CUT), 1 - 2 * normal.sf(WIDE_CUT / 2)],
        ),
        ([dist.Normal(0.0, 1.0), dist.Uniform(10.0, 11.0)], "quadrature", [normal.sf(10) - normal.sf(11), 0]),
        (
            [dist.Beta(0.5, 0.5), dist.Beta(0.1, 0.1)],
            "quadrature",
            [2 * stats.beta(0.5, 0.5).cdf(POLE_CUT), 1 - 2 * stats.beta(0.1, 0.1).cdf(POLE_CUT)],
        ),
        (
            [dist.Poisson(100.0), dist.Poisson(1000.0)],
            "summation",
            [stats.poisson(100).sf(390), stats.poisson(1000).cdf(390)],
        ),
        (
            [dist.Bernoulli(np.full(5, 0.3)), dist.Bernoulli(np.full(5, 0.7))],
            "summation",
            [stats.binom(5, 0.3).sf(2)] * 2,
        ),
    ],
)
def test_quadrature_and_summation_keep_their_relative_accuracy(laws, method, expected):
    rates = lk.Classifier(laws).error_rates()
    assert rates.method == method
    np.testing.assert_allclose(rates.errors, expected, rtol=1e-7)
    np.testing.assert_allclose(rates.confusion.sum(axis=1), 1, rtol=1e-10)


def test_an_island_between_the_nodes_is_found():
    ends = -1 / 6 + np.array([-1e-4, 1e-4])  # where the first is chosen
    q = 1 / (1 + normal.pdf(ends[0]) / normal.pdf((ends[0] - 0.5) / 2) * 2)
    rates = lk.Classifier([dist.Normal(0.0, 1.0), dist.Normal(0.5, 2.0)], [q, 1 - q]).error_rates()
    assert rates.confusion.loc[0, 0] == pytest.approx(np.ptp(normal.cdf(ends)), rel=1e-3)  # ties widen it a little


def test_a_choice_changes_across_a_gap_between_supports():
    laws = [dist.Uniform(0.0, 1.0), dist.Uniform(0.5, 3.0), dist.Uniform(500.0, 600.0)]
    np.testing.assert_allclose(lk.Classifier(laws).errors(), [0, 0.2, 0], atol=1e-10)


def test_a_third_choice_between_two_nodes_is_found():
    ends = 0.37 + np.array([-1e-5, 1e-5])  # where the second is chosen
    weights = np.exp([ends[0] + 0.5, 0, 0.5 - ends[1]])
    rates = lk.Classifier([dist.Normal(m, 1.0) for m in (-1.0, 0.0, 1.0)], weights / weights.sum()).error_rates()
    assert rates.confusion.loc[1, 1] == pytest.approx(np.ptp(normal.cdf(ends)), rel=1e-6)


@pytest.mark.slow
def test_standard_errors_are_honest():
    rule = lk.Classifier(SPHERES)
    runs = [rule.error_rates(num_draws=2000, seed=seed) for seed in range(100)]
    scores = np.array([(run.errors - sphere_errors(0.5)) / run.standard_errors for run in runs])
    totals = [(run.bayes_risk - sphere_errors(0.5).mean()) / run.bayes_risk_standard_error for run in runs]
    assert abs(scores.mean()) < 0.25
    assert 0.85 < scores.std() < 1.15
    assert 0.8 < np.std(totals) < 1.2
    assert rule.errors(num_draws=2000).attrs == {
        "method": "simulate",
        "standard_error": runs[0].standard_errors.to_dict(),
    }


def test_seeing_no_error_gives_an_upper_bound():
    rates = lk.Classifier([dist.Normal(0.0, 1.0), dist.Normal(50.0, 1.0)]).error_rates("simulate", 1000)
    assert rates.errors.tolist() == [0, 0]
    assert (rates.standard_errors > 0).all()
    np.testing.assert_allclose(rates.intervals["high"], 1 - 0.025 ** (1 / 1000))


def test_a_hypothesis_stands_for_its_predictive_law():
    def lifetime(x=None):
        numpyro.sample("x", dist.Exponential(numpyro.sample("rate", dist.Gamma(2.0, 1.0))), obs=x)

    draws = np.random.default_rng(0).permutation(stats.gamma(5).ppf((np.arange(2048) + 0.5) / 2048))
    rule = lk.Classifier([lk.Hypothesis(lifetime, posterior={"rate": draws}), dist.Normal(1.0, 0.2)])
    first, second, x = stats.lomax(5), stats.norm(1, 0.2), np.array([0.1, 0.6, 0.8])
    np.testing.assert_allclose(rule.predict_proba(x)[0], first.pdf(x) / (first.pdf(x) + second.pdf(x)), rtol=0.01)
    low, high = (brentq(lambda x: first.pdf(x) - second.pdf(x), *ends) for ends in [(0.1, 1), (1, 3)])
    rates = rule.error_rates()
    expected = [first.cdf(high) - first.cdf(low), second.cdf(low) + second.sf(high)]
    assert (abs(rates.errors - expected) < 2 * rates.standard_errors).all()
    assert rates.standard_errors.max() < 1e-3


def test_minimax_equalises_the_risks_under_a_loss():
    rule = lk.Classifier.minimax([dist.Normal(0.0, 1.0), dist.Normal(1.0, 1.0)], loss=[[0, 1], [20, 0]])
    cut = brentq(lambda cut: normal.sf(cut) - 20 * normal.cdf(cut - 1), -9, 9)
    assert not rule.is_randomized
    np.testing.assert_allclose(rule.errors(), [normal.sf(cut), normal.cdf(cut - 1)], rtol=1e-8)
    assert rule.prior[0] / rule.prior[1] == pytest.approx(20 * np.exp(cut - 0.5), rel=1e-7)


@pytest.mark.parametrize("cost", [1e3, 1e6])
def test_a_very_uneven_loss_needs_no_coin(cost):
    def inside(law, half_width):
        return law.cdf(half_width - 1 / 3) - law.cdf(-half_width - 1 / 3)

    rule = lk.Classifier.minimax([dist.Normal(0.0, 1.0), dist.Normal(1.0, 2.0)], [[0, 1], [cost, 0]])
    half_width = brentq(lambda w: 1 - inside(normal, w) - cost * inside(stats.norm(1, 2), w), 0, 1, xtol=1e-16)
    assert not rule.is_randomized
    assert rule.error_rates().risks.max() == pytest.approx(1 - inside(normal, half_width), rel=1e-7)


def test_minimax_of_three_and_with_tiny_errors():
    cut = brentq(lambda cut: normal.sf(2 - cut) - 2 * normal.sf(cut), 0, 2)
    np.testing.assert_allclose(
        lk.Classifier.minimax([dist.Normal(m, 1.0) for m in (-2.0, 0.0, 2.0)]).errors(), 2 * normal.sf(cut), rtol=1e-8
    )
    far = lk.Classifier.minimax([dist.Normal(0.0, 1.0), dist.Normal(100.0, 3.0)])
    np.testing.assert_allclose(far.errors(), normal.sf(25), rtol=1e-6)
    np.testing.assert_allclose(far.prior, [0.25, 0.75], rtol=1e-5)


def test_the_least_favourable_prior_may_leave_a_population_out():
    rule = lk.Classifier.minimax([dist.Normal(m, 1.0) for m in (0.0, 1.0, 100.0)])
    np.testing.assert_allclose(rule.prior, [0.5, 0.5, 0], atol=1e-4)
    np.testing.assert_allclose(rule.errors(), [normal.sf(0.5), normal.sf(0.5), 0], atol=1e-9)
    assert rule.predict(100.0) == 2


@pytest.mark.slow
@settings(max_examples=15)
@given(st.integers(0, 2**32), st.integers(2, 4))
def test_discrete_minimax_matches_a_programme_over_all_rules(seed, count):
    rng = np.random.default_rng(seed)
    masses, loss = rng.dirichlet(np.ones(6), count), rng.uniform(0.2, 3, (count, count)) * (1 - np.eye(count))
    laws, value = list(map(dist.Categorical, masses)), minimax_value(masses, loss)
    rule = lk.Classifier.minimax(laws, loss)
    assert rule.error_rates().risks.max() == pytest.approx(value, rel=1e-7)
    assert ((masses.T * rule.prior.to_numpy()) @ loss).min(1).sum() == pytest.approx(value, rel=1e-7)


@pytest.mark.parametrize(
    ("laws", "peers", "value"),
    [
        ([dist.Uniform(0.0, 1.0), dist.Uniform(0.0, 2.0)], [stats.uniform(0, 1), stats.uniform(0, 2)], 1 / 3),
        ([dist.Normal(0.0, 1.0)] * 3, [normal] * 3, 2 / 3),
        (
            [dist.Poisson(2.0), dist.Poisson(5.0)],
            [stats.poisson(2), stats.poisson(5)],
            minimax_value(stats.poisson([[2], [5]]).pmf(np.arange(40)), 1 - np.eye(2)),
        ),
    ],
)
def test_predictions_randomise_as_the_errors_say(laws, peers, value):
    rule = lk.Classifier.minimax(laws)
    np.testing.assert_allclose(rule.errors(), value, rtol=1e-7)
    for index, peer in enumerate(peers):
        x = peer.rvs(8000, random_state=index)
        assert (rule.predict(x, seed=index) != index).mean() == pytest.approx(value, abs=0.02)
        assert (rule.predict(x, seed=1) != rule.predict(x, seed=2)).any()


def test_minimax_by_simulation():
    q = brentq(lambda q: np.diff(sphere_errors(q))[0], 0.2, 0.9)
    rule = lk.Classifier.minimax(SPHERES, num_draws=40_000)
    assert rule.prior[0] == pytest.approx(q, abs=0.01)
    np.testing.assert_allclose(sphere_errors(rule.prior[0]), sphere_errors(q), atol=0.007)


def test_exercise_2_a_rule_that_is_not_bayes_is_dominated_by_one_that_is():
    laws, peers = [dist.Normal(0.0, 1.0), dist.Normal(1.0, 2.0)], [normal, stats.norm(1, 2)]
    frontier = lk.error_frontier(*laws)
    for low, high in [(-np.inf, 0.5), (-3, 1), (-0.5, 2), (0, np.inf)]:  # choose the first on this interval
        inside = [peer.cdf(high) - peer.cdf(low) for peer in peers]
        better = frontier[(frontier.error_first < 1 - inside[0]) & (frontier.error_second < inside[1])]
        q, *errors = better.iloc[len(better) // 2]
        np.testing.assert_allclose(lk.Classifier(laws, [q, 1 - q]).errors(), errors, atol=1e-9)
    # No Bayes rule is dominated: each has the least risk under its own prior.
    q, first, second = frontier.to_numpy().T
    risks = np.outer(q, first) + np.outer(1 - q, second)
    assert (np.diag(risks) <= risks.min(1) + 1e-10).all()


def test_the_gaussian_frontier_is_exact_and_dense():
    frontier = lk.error_frontier(dist.Normal(0.0, 1.0), dist.Normal(2.0, 1.0))
    assert frontier.columns.tolist() == ["prior", "error_first", "error_second"]
    assert frontier.iloc[[0, -1]].to_numpy().tolist() == [[0, 1, 0], [1, 0, 1]]
    q, first, second = frontier[1:-1].to_numpy().T
    cuts = 1 + np.log(q / (1 - q)) / 2
    np.testing.assert_allclose([first, second], [normal.sf(cuts), normal.cdf(cuts - 2)], rtol=1e-10)
    cuts = np.linspace(-1, 3, 999)
    np.testing.assert_allclose(np.interp(normal.cdf(cuts - 2), second, first), normal.sf(cuts), atol=5e-4)


def test_the_discrete_frontier_is_the_corners_of_all_rules():
    masses = np.array([[0.3, 0.1, 0.2, 0.25, 0.15, 0.0], [0.0, 0.05, 0.1, 0.35, 0.3, 0.2]])
    laws = list(map(dist.Categorical, masses))
    frontier = lk.error_frontier(*laws)
    np.testing.assert_allclose(frontier.iloc[:, 1:], [[0.7, 0], [0.4, 0.15], [0.15, 0.5], [0, 0.8]], atol=1e-15)
    picks = np.array(list(itertools.product([0, 1], repeat=6)))
    for q, *errors in frontier.to_numpy():
        np.testing.assert_allclose(lk.Classifier(laws, [q, 1 - q]).errors(), errors, atol=1e-15)
        least = (q * picks @ masses[0] + (1 - q) * (1 - picks) @ masses[1]).min()
        assert np.dot([q, 1 - q], errors) == pytest.approx(least)


def test_frontiers_of_uniforms_and_by_simulation():
    corners = lk.error_frontier(dist.Uniform(0.0, 1.0), dist.Uniform(0.0, 2.0))
    np.testing.assert_allclose(corners, [[0, 1, 0], [1, 0, 0.5]], atol=1e-12)
    frontier = lk.error_frontier(*SPHERES, num_draws=20_000).query("0.2 < prior < 0.95")
    misses = frontier[["error_first", "error_second"]] - sphere_errors(frontier.prior.to_numpy()).T
    assert (misses.abs() < 4 * frontier.filter(like="standard_error").to_numpy()).all(axis=None)


def test_the_plot_marks_a_bayes_rule_that_dominates():
    laws = dist.Normal(0.0, 1.0), dist.Normal(2.0, 1.0)
    rules = {"pair": (0.4, 0.2), "band": lambda x: abs(x - 2) < 1, "bayes": lk.Classifier(dict(zip("ab", laws)))}
    ax = lk.plot_frontier(*laws, rules, num_draws=8000)
    _, *marks = [line for line in ax.lines if not line.get_label().startswith("_")]
    pair, beats_pair, band, beats_band, bayes = (mark.get_xydata()[0] for mark in marks)
    np.testing.assert_allclose(band, [normal.sf(1) - normal.sf(3), 2 * normal.sf(1)], atol=0.02)
    np.testing.assert_allclose(bayes, normal.sf(1), atol=0.02)
    for own, better in [(pair, beats_pair), (band, beats_band)]:
        assert (better < own).all()
        assert normal.isf(better).sum() == pytest.approx(2)
    cut = normal.isf(beats_pair[0])
    assert f"prior {1 / (1 + np.exp(2 - 2 * cut)):.3g}" in marks[1].get_label()


def test_refusals():
    laws = dist.Normal(0.0, 1.0), dist.Normal(2.0, 1.0)
    with pytest.raises(ValueError, match="two error rates between 0 and 1"):
        lk.plot_frontier(*laws, rule=(0.2, 1.2))
    with pytest.raises(ValueError, match="0 for the first population or 1 for the second"):
        lk.plot_frontier(*laws, rule=lambda x: x, num_draws=100)
    with pytest.raises(ValueError, match="method must be one of"):
        lk.Classifier(laws).errors("guess")
    with pytest.raises(ValueError, match="too many to keep"):
        lk.error_frontier(*SPHERES, num_draws=10**9)
    with pytest.raises(ValueError, match="at most 50 populations"):
        lk.Classifier.minimax([laws[0]] * 51)
