import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import Bernoulli, Normal
from risk_cases import FOUR, GAMMAS, fisher, unknown_mean
from scipy import special, stats

import likeliest as lk

SIZES = np.arange(1, 3000)


def first_for_good(risks, target):
    return SIZES[risks > target].max(initial=0) + 1


def test_a_risk_that_rises_before_it_falls():
    problem = Bernoulli(0.1), [Bernoulli(0.01), Bernoulli(0.02)]
    assert lk.risk(*problem, 1).value == pytest.approx(0.0098)
    assert lk.risk(*problem, 72).value == pytest.approx(0.19, abs=0.005)
    assert lk.sample_size(*problem, risk=0.01) == 1451
    assert lk.sample_size(*problem, risk=0.25) == 1


@pytest.mark.parametrize("target", [0.3, 0.01, 1e-9])
def test_smooth_risks(target):
    assert lk.sample_size(*GAMMAS, risk=target) == first_for_good(special.betainc(3 * SIZES, 2 * SIZES, 0.5), target)


def test_a_risk_with_a_sawtooth():
    # The constant sample scores as if 15% of its values were 1.
    candidates = [Bernoulli(0.1), dist.Delta(0.15)]
    risks = stats.binom.sf(np.floor(0.15 * SIZES + 1e-9), SIZES, 0.1)
    assert lk.sample_size(dist.Exponential(), candidates, risk=0.05) == first_for_good(risks, 0.05)


def test_ties_indifference_and_unreachable_targets():
    assert lk.sample_size(Normal(), [Normal(1), Normal(-1)]) == 1
    near = fisher(1, 0, 1e-4, 1)
    with pytest.raises(ValueError, match="indifference"):
        lk.sample_size(*near)
    size = lk.sample_size(*near, indifference=0.01)
    assert lk.risk(*near, size, indifference=0.01).value <= 0.01 < lk.risk(*near, size - 1, indifference=0.01).value
    with pytest.raises(ValueError, match="risk must lie strictly between 0 and 1"):
        lk.sample_size(*GAMMAS, risk=0)


def test_sample_size_for_a_bayes_risk():
    size = lk.sample_size(Normal(), [unknown_mean, unknown_mean], risk=0.2)
    rng = np.random.default_rng(0)
    squares = rng.normal(size=(2, 10**6)) ** 2
    assert np.mean(rng.noncentral_chisquare(size, size * squares).argmin(0) != squares.argmin(0)) == pytest.approx(
        0.2, rel=0.08
    )


def test_allocation_is_the_optimum_for_two_samples():
    first = np.arange(1, 200)
    risks = stats.f.sf(4, first, 200 - first)
    sizes = lk.allocate(Normal(), {"narrow": Normal(0, 1), "wide": Normal(0, 2)}, total=200)
    assert sizes.sum() == 200
    assert risks[sizes["narrow"] - 1] == pytest.approx(risks.min(), rel=0.01)


@pytest.mark.parametrize(
    "problem", [FOUR, fisher(2, 0, 0.5, 3, 3), (Bernoulli(0.1), [Bernoulli(0.1), Bernoulli(0.15)])]
)
def test_allocation_is_never_worse_than_an_equal_split(problem):
    sizes = lk.allocate(*problem, total=400)
    assert sizes.sum() == 400 and sizes.min() >= 1
    assert lk.risk(*problem, sizes).value <= lk.risk(*problem, 400 // len(sizes)).value


def test_allocation_of_too_little():
    assert lk.allocate(*FOUR, total=4).tolist() == [1] * 4
    with pytest.raises(ValueError, match="total must be a whole number of at least 4"):
        lk.allocate(*FOUR, total=3)


def test_the_plot_shows_the_risk_beside_the_approximation():
    ax = lk.plot_risk(*fisher(1, 0, 2), n=[5, 20])
    true, paper = (line.get_ydata() for line in ax.lines)
    assert ax.get_yscale() == "log"
    assert paper[1] / true[1] == pytest.approx(16.4, abs=0.1)
    assert len(lk.plot_risk(Normal(), [Normal(), dist.Cauchy()]).lines) == 1
