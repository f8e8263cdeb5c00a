import numpy as np
import pytest
from scipy import special, stats

from likeliest._numerics.atoms import ScoreLaw, collect
from likeliest._numerics.blocks import map_blocks
from likeliest._numerics.contest import chance_of_upset
from likeliest._numerics.discreteness import are_discrete
from likeliest._numerics.listing import list_sums
from likeliest._numerics.quadrature import scalar_atoms
from likeliest._numerics.tilting import Summand, tail_panel


def discrete(values, chances):
    return collect(np.array(values, float), np.array([chances, chances]), is_discrete=True)


def minus_gamma(shape):
    law, none = stats.gamma(shape), np.empty(0)
    return scalar_atoms(np.negative, law.logpdf, law.ppf(np.linspace(0.001, 0.999, 500)), none, none, 1)


def test_quadrature_finds_the_moments_of_a_score():
    atoms = minus_gamma(2.5)
    assert (atoms.means[0], atoms.variance) == pytest.approx((-2.5, 2.5), rel=1e-9)


@pytest.mark.parametrize("target", [330, 600, 990])
def test_the_tail_of_a_lattice_sum_is_exact_however_deep(target):
    atoms = discrete([0, 1], [0.7, 0.3])
    with np.errstate(all="ignore"):
        panel = tail_panel([Summand(atoms.values, atoms.weights, 1000)], target, 1.0, True, 1)
    exact = special.logsumexp(stats.binom.logpmf(np.arange(target, 1001), 1000, 0.3))
    assert panel.log_tails[0, np.abs(panel.points - target).argmin()] == pytest.approx(exact, abs=1e-6)


def test_listed_sums_are_the_multinomial_law():
    atoms = discrete([0, 1, np.pi], [0.5, 0.3, 0.2])
    sums, chances, lost = list_sums([Summand(atoms.values, atoms.weights, 20)], depth=200)
    place = np.abs(sums - (6 + 4 * np.pi)).argmin()
    assert (len(sums), lost) == (231, 0)
    assert chances[0, place] == pytest.approx(stats.multinomial.pmf([10, 6, 4], 20, [0.5, 0.3, 0.2]))


@pytest.mark.parametrize("n", [1, 30, 10**4, 10**6, 10**10])
@pytest.mark.parametrize("gap", [1, 12])
def test_a_contest_of_gamma_means_is_a_beta_tail(n, gap):
    shapes = np.array([2, 2 + 2 * gap / np.sqrt(n)])
    laws = [ScoreLaw([(minus_gamma(shape), 1)]) for shape in shapes]
    chance = chance_of_upset(laws, np.array([n, n]), np.array([True, False]), rtol=0.05)
    assert chance.is_within(0.05)
    assert chance.log_low <= np.log(special.betainc(*(n * shapes[::-1]), 0.5)) <= chance.log_high


@pytest.mark.parametrize(("is_best", "expected"), [([True, False], 0.4 * 0.5), ([False, True], 1 - 0.4 * 0.5)])
def test_ties_go_to_the_first_listed(is_best, expected):
    laws = [ScoreLaw([(discrete([0, 1], chances), 1)]) for chances in ([0.4, 0.6], [0.5, 0.5])]
    assert np.exp(chance_of_upset(laws, np.ones(2, int), np.array(is_best), 0.05).log_value) == pytest.approx(expected)


def test_blocks_have_one_size_and_keep_their_type():
    seen = []
    doubled = map_blocks(lambda block: seen.append(block["x"]) or 2 * block["x"], {"x": np.arange(5)}, 3)
    assert [block.tolist() for block in seen] == [[0, 1, 2], [3, 4, 4]]
    assert (doubled.tolist(), doubled.dtype.kind) == ([0, 2, 4, 6, 8], "i")


def test_discrete_columns_are_told_from_huge_and_continuous_ones():
    z = np.random.default_rng(0).normal(size=2000)
    columns = np.column_stack([z, z.round(), z.round() / 3, 1e30 * z, np.maximum(z, 0)])
    assert are_discrete(columns).tolist() == [False, True, True, False, False]
