import dataclasses

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import likeliest as lk
from likeliest._hypothesis import refits
from likeliest._simulation.cell import Cell
from likeliest._studies.grid import read_grid

NORMAL = dist.Normal(0, 1)


def fisher(n, gap=0.7):
    return lk.Scenario(NORMAL, {"near": dist.Normal(0.1, 1), "far": dist.Normal(gap, 1)}, n)


def location(x=None):
    numpyro.sample("x", dist.Normal(numpyro.sample("loc", dist.Normal(0, 2)), 1), obs=x)


def refitted(n, size=4):
    return lk.Scenario(location, [NORMAL, dist.Normal(1, 1)], n, reference=(NORMAL, size))


def assert_agrees(study, expected):
    assert (np.abs(study["risk"].squeeze() - expected) < 3.5 * study["standard_error"].squeeze()).all(), study["risk"]


def test_the_fisher_model_agrees_with_the_exact_risk_and_the_errors_are_honest():
    grid = {"n": [3, 10, 25, 40, 300], "gap": [0.3, 0.5, 0.7, 1.0]}
    study = lk.experiment(fisher, grid)
    exact = [[lk.risk(NORMAL, fisher(n, gap).candidates, n).value for gap in grid["gap"]] for n in grid["n"]]
    assert_agrees(study, exact)
    assert 0.6 < ((study["risk"].squeeze() - exact) / study["standard_error"].squeeze()).std() < 1.4
    assert (study["picked"].sel(candidate="far") == study["risk"]).all()
    assert (study["coverage"] > 0.93).all()
    assert (study.attrs["seed"], study.attrs["numpyro_version"]) == (0, numpyro.__version__)


@pytest.mark.slow
def test_a_conjugate_refit_agrees_with_its_closed_form():
    def exact(n, size):
        """The predictive law is normal about the posterior mean, so each score is a noncentral chi-square."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(30)
        x = np.linspace(0, 40 * n, 2000)[:, None]
        centre = nodes * np.sqrt(size) / (size + 1 / 4)
        chance = np.trapezoid(
            stats.ncx2.pdf(x, n, n * centre**2) * stats.ncx2.cdf(x, n, n * (1 - centre) ** 2), x, axis=0
        )
        return chance @ weights / weights.sum()

    study = lk.experiment(refitted, {"n": [5, 30], "size": [4, 20]}, 1500)
    assert_agrees(study, [[exact(n, size) for size in (4, 20)] for n in (5, 30)])
    assert not study["unconverged"].any()


def by_exact_evidence(samples, hypothesis):
    reference = hypothesis.example["x"]
    precision = 1 / 4 + len(reference)
    return np.argmax(
        [
            stats.multivariate_normal(0 * x + reference.sum() / precision, np.eye(len(x)) + 1 / precision).logpdf(x)
            for x in samples.values()
        ]
    )


@pytest.mark.slow
def test_each_vectorised_criterion_chooses_as_its_own_function_does():
    criteria = {
        "evidence": "evidence",
        "exact": by_exact_evidence,
        "posterior": "posterior",
        "by assign": lambda samples, hypothesis: lk.assign(samples, hypothesis, "posterior"),
        "energy": "energy",
        "by closest": (lk.closest, "energy"),
    }
    study = lk.experiment(refitted, {"n": [6]}, 40, criteria).squeeze()
    names = list(criteria)
    for ours, theirs in zip(names[::2], names[1::2]):
        pair = study.sel(criterion=ours, versus=theirs)
        assert abs(pair["difference"]) <= 1 / 40
        assert pair["difference_error"] < 0.6 * pair["standard_error"]
    assert np.isnan(study["coverage"].sel(criterion="exact"))


def test_cells_of_one_structure_share_their_compiled_code(compilations):
    lk.experiment(refitted, {"n": [5], "size": [4]}, 10)
    with compilations() as seen:
        lk.experiment(refitted, {"n": [7, 90], "size": [9, 200]}, 10)
    assert not seen


def test_each_criterion_is_judged_by_its_own_best_candidates():
    def scenario(n):
        return lk.Scenario(NORMAL, {"narrow": dist.Normal(0, 0.3), "true": NORMAL}, n)

    def mirrored(n):
        return lk.Scenario(NORMAL, [dist.Normal(-0.5, 1), dist.Normal(0.5, 1)], n)

    criteria = ["predictive", "energy", "kl", "ks", "stein"]
    study = lk.experiment(scenario, {"n": [80]}, 100, criteria).squeeze()
    assert (study["risk"] <= 0.02).all()
    assert study["picked"].sel(candidate="true").round(1).to_numpy().tolist() == [0, 1, 1, 1, 1]
    with pytest.warns(UserWarning, match="too close to be told apart"):
        study = lk.experiment(mirrored, {"n": [10]}, 100, ["predictive", "kl", "energy"]).squeeze()
    assert not study["risk"].any()
    assert study["assumed_ties"].to_numpy().tolist() == [0, 0, 100]


def spread(x=None):
    numpyro.sample("x", dist.Normal(0, numpyro.sample("scale", dist.LogNormal(0, 0.3))), obs=x)


@pytest.mark.slow
def test_near_ties_mirror_images_and_rare_outliers_are_judged_rightly():
    def picks_first(samples, hypothesis):
        return 0

    def risk(hypothesis, candidates, target):
        study = lk.experiment(lambda n: lk.Scenario(hypothesis, candidates, n), {"n": [5]}, 50, [(picks_first, target)])
        return study["risk"].item()

    parts = dist.Normal(np.array([0.0, 300]), 1)
    outliers = dist.MixtureSameFamily(dist.Categorical(np.array([1 - 1e-4, 1e-4])), parts)
    assert risk(NORMAL, [dist.Normal(0.001, 1), NORMAL], "stein") == 1
    assert risk(NORMAL, [dist.Normal(0.02, 1), dist.Normal(0.01, 1)], "kl") == 1
    assert risk(NORMAL, [outliers, dist.Normal(0, 1.5)], "kl") == 1
    assert risk(spread, [outliers, dist.Normal(0, 1.5)], "posterior") == 1
    assert risk(spread, [dist.Normal(1, 1), dist.Normal(-1, 1)], "posterior") == 0


def test_fits_whose_modes_vary_are_left_to_mcmc():
    def cubic(x=None):
        root = numpyro.sample("root", dist.Normal(0, 2))
        numpyro.sample("x", dist.Normal(root**3 - 3 * root, 1), obs=x)

    assert Cell(lk.Scenario(cubic, [NORMAL, NORMAL], 5, (cubic, 100))).refitter.start is None


def test_candidates_with_priors_and_pilots_agree_with_risk():
    pilot = np.random.default_rng(0).normal(0.8, 1, 500)
    candidates = {"priors": [location, location], "pilot": [NORMAL, pilot]}
    study = lk.experiment(lambda given: lk.Scenario(NORMAL, given, 4), {"given": candidates}, 3000)
    assert_agrees(study, [lk.risk(NORMAL, given, 4, rtol=0.03).value for given in candidates.values()])


def test_a_replicate_does_not_depend_on_the_rest_of_the_study():
    small = lk.experiment(fisher, {"n": [10], "gap": [1]}, 300, "ks", seed=5)
    large = lk.experiment(fisher, {"gap": [0.5, 1.0], "n": np.array([4, 10])}, 300, ["predictive", "ks"], seed=5)
    assert small["risk"].item() == large["risk"].sel(n=10, gap=1, criterion="ks").item()


def test_a_failed_fit_is_redone_by_mcmc_and_counted_if_that_fails_too(monkeypatch):
    monkeypatch.setattr(refits, "LEAST_ESS", np.inf)
    means = []

    def record(samples, hypothesis):
        means.append((hypothesis.draws["loc"].mean(), hypothesis.example["x"].sum() / 4.25))
        return 0

    assert not lk.experiment(refitted, {"n": [5]}, 3, record)["unconverged"].any()
    assert np.abs(np.diff(means)).max() < 0.06
    by_mcmc = refits.Refitter.by_mcmc
    monkeypatch.setattr(refits.Refitter, "by_mcmc", lambda *arguments: (by_mcmc(*arguments)[0], False))
    with pytest.warns(lk.ConvergenceWarning, match="In 3 replicates"):
        study = lk.experiment(refitted, {"n": [5]}, 3)
    assert study["unconverged"].item() == study["num_replicates"].item() == 3


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ((fisher, {}), ValueError, "grid is empty"),
        ((fisher, {"n": []}), ValueError, "axis 'n' has no values"),
        ((fisher, {"n": 5}), TypeError, "must be a list"),
        ((fisher, {"n": [5, 5.0]}), ValueError, "twice"),
        ((fisher, {"m": [5]}), TypeError, r"takes the grid's axes \(m\)"),
        (
            (lambda n: fisher(n) if n < 6 else (NORMAL, n), {"n": [5, 6]}),
            TypeError,
            "For n=6.*must return an lk.Scenario",
        ),
        ((fisher, {"n": [5]}, 0), ValueError, "num_replicates"),
        ((fisher, {"n": [5]}, 10**9), ValueError, "Split it"),
        ((fisher, {"n": [5]}, 10, ["nearest"]), ValueError, "must be one of 'predictive'"),
        ((fisher, {"n": [5]}, 10, [len]), TypeError, r"must take \(samples, hypothesis\)"),
        ((fisher, {"n": [5]}, 10, [lambda samples, hypothesis: 7]), lk.StudyError, "returned 7"),
        ((lambda n: lk.Scenario(NORMAL, [NORMAL] * 2, n, (NORMAL, 9)), {"n": [5]}), ValueError, "no parameters to fit"),
    ],
)
def test_refusals(arguments, kind, message):
    with pytest.raises(kind, match=message):
        lk.experiment(*arguments)


def test_the_plot_has_a_banded_line_for_each_criterion_and_other_value():
    study = lk.experiment(fisher, {"n": [20, 5], "gap": [0.5, 1.0]}, 50, ["predictive", "evidence"])
    ax = lk.plot_study(study, "gap")
    assert (ax.get_xlabel(), len(ax.lines), len(ax.collections)) == ("gap", 4, 4)
    line = next(line for line in ax.lines if line.get_label() == "evidence, n = 5")
    assert line.get_ydata().tolist() == study["risk"].sel(n=5, criterion="evidence").to_numpy().tolist()
    assert lk.plot_study(study.sel(gap=1, criterion="predictive")).lines[0].get_xdata().tolist() == [5, 20]


def test_risks_of_different_mistakes_are_not_subtracted_and_are_marked():
    def scenario(scale):
        return lk.Scenario(NORMAL, [dist.Normal(0, scale), NORMAL], 5)

    study = lk.experiment(scenario, {"scale": [0.3, 2.0]}, 20, ["predictive", "evidence", "kl"])
    for name in ("difference", "difference_error"):
        assert study[name].sel(versus="predictive").isnull().to_numpy().tolist() == [[0, 0, 1], [0, 0, 0]]
    labels = [line.get_label() for line in lk.plot_study(study).lines]
    assert labels == ["predictive", "evidence", "kl (other best set than predictive)"]
    assert lk.plot_study(study.sel(scale=[2.0])).lines[2].get_label() == "kl"


@dataclasses.dataclass
class Settings:
    names: set


@pytest.mark.parametrize(
    ("value", "label"),
    [
        (dist.Gamma(2, 3), "Gamma(2, 3)"),
        (dist.Uniform(1, 2), "Uniform(1, 2)"),
        (dist.Beta(2, 3), "Beta(2, 3)"),
        (dist.Categorical(np.array([0.25, 0.75])), "CategoricalProbs([0.25, 0.75])"),
        (dist.MultivariateNormal(np.zeros(1), 4 * np.eye(1)), "MultivariateNormal([0.0], [[2.0]])"),
        (dist.TruncatedNormal(1, 2, low=0), "LeftTruncatedDistribution(Normal(1, 2), 0)"),
        (
            dist.TransformedDistribution(NORMAL, dist.transforms.PowerTransform(3)),
            "TransformedDistribution([PowerTransform(3)], Normal(0, 1))",
        ),
        ((dist.StudentT(4), "a", {"k": [1]}), "(StudentT(4, 0.0, 1.0), 'a', {'k': [1]})"),
        (frozenset("dcba"), "{'a', 'b', 'c', 'd'}"),
        (Settings(set("dcba")), "Settings(names={'a', 'b', 'c', 'd'})"),
    ],
)
def test_a_label_does_not_depend_on_hashes(value, label):
    assert read_grid({"x": [value]})[0] == {"x": [label]}
