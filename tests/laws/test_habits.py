"""Models as NumPyro's users write them, each used unchanged."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, plate, sample
from numpyro.infer.reparam import LocScaleReparam
from scipy import stats

import likeliest as lk

OFFSETS = np.array([-1.0, 0.5, 2.0])
NAMES = np.array(["north", "east", "south"])
QUICK = {"num_warmup": 100, "num_samples": 100, "num_chains": 2, "progress_bar": False}


def optional_terms(x=None, w=None, y=None):
    mean = sample("a", dist.Normal(0, 2))
    if x is not None:
        mean = mean + sample("bx", dist.Normal(0, 1)) * x
    if w is not None:
        mean = mean + sample("bw", dist.Normal(0, 1)) * w
    numpyro.deterministic("mean", mean)
    sample("obs", dist.Normal(mean, sample("sigma", dist.Exponential(1))), obs=y)


def varying_intercepts(group, x, y=None):
    spread = sample("spread", dist.HalfNormal(2))
    with plate("groups", len(np.unique(group))):
        a = sample("a", dist.Normal(0, spread))
    with plate("data", len(group)):
        sample("obs", dist.Normal(a[group] + 0.5 * x, 1), obs=y)


@handlers.reparam(config={"a": LocScaleReparam(0)})
def non_centred(region, y=None):
    centre = sample("centre", dist.Normal(0, 2))
    with plate("regions", np.unique(region).shape[0]):
        a = sample("a", dist.Normal(centre, 1.5))
    sample("y", dist.Normal(a[region], 1), obs=y)


def admissions(group, trials, hits=None):
    v = sample("v", dist.Normal(0, 1).expand([group.max() + 1]))
    sample("hits", dist.Binomial(trials, logits=v[group]), obs=hits)


def two_factors(region, sex, y=None):
    a = sample("a", dist.Normal(jnp.zeros(int(np.max(region)) + 1), 2))
    b = sample("b", dist.Normal(0, 1), sample_shape=(len(set(sex)),))
    sample("y", dist.Normal(a[region] + b[sex], 1), obs=y)


def ordinal(x, grade, num_classes):
    slope = sample("slope", dist.Normal(0, 2))
    ordered = dist.transforms.OrderedTransform()
    cuts = sample("cuts", dist.TransformedDistribution(dist.Normal(0, 1).expand([num_classes - 1]), ordered))
    with plate("obs", x.shape[0]):
        sample("grade", dist.OrderedLogistic(slope * x, cuts), obs=grade)


def shares(region):
    p = sample("p", dist.Dirichlet(np.ones(len(np.unique(region)))))
    with plate("rows", len(region)):
        sample("obs", dist.Categorical(p), obs=region)


def softmax(design, num_classes, grade=None):
    n, d = design.shape
    beta = sample("beta", dist.Normal(0, 1).expand([d, num_classes]).to_event(2))
    with plate("rows", n):
        sample("grade", dist.Categorical(logits=design @ beta), obs=grade)


def mixture(num_classes, y):
    weights = sample("weights", dist.Dirichlet(20 * jnp.ones(num_classes)))
    with plate("components", num_classes):
        locs = sample("locs", dist.Normal(2 * jnp.arange(num_classes) - 2.0, 0.3))
    with plate("data", len(y)):
        which = sample("which", dist.Categorical(weights), infer={"enumerate": "parallel"})
        sample("obs", dist.Normal(locs[which], 1), obs=y)


def chosen_family(x, y=None, family="normal"):
    mean = sample("slope", dist.Normal(0, 1)) * x
    sample("y", dist.Normal(mean, 2) if family == "normal" else dist.StudentT(4, mean, 2), obs=y)


def with_prior_scale(prior_scale, x, y=None, *, noise):
    sample("y", dist.Normal(sample("slope", dist.Normal(0, prior_scale)) * x, noise), obs=y)


def known_offsets(group, y=None):
    sample("y", dist.Normal(sample("shift", dist.Normal(0, 1)) + OFFSETS[group], 1), obs=y)


def offsets_as_argument(group, offsets, y=None):
    sample("y", dist.Normal(offsets[group], sample("sigma", dist.HalfNormal(2))), obs=y)


def written_out(sex, y=None):
    sample("y", dist.Normal(sample("mean", dist.Normal(0, 1)), np.array([1.5, 2.0])[sex]), obs=y)


def checks_shapes(design, y=None):
    n, d = design.shape
    beta = sample("beta", dist.Normal(jnp.zeros(d), jnp.ones(d)))
    if y is not None:
        assert y.shape == (n,)
    with plate("data", n):
        sample("Y", dist.Normal(jnp.dot(design, beta), 2), obs=y)


def size_from_either(y=None, size=1):
    mean = sample("mean", dist.Normal(0, 2))
    with plate("rows", len(y) if y is not None else size):
        sample("y", dist.Normal(mean, 2), obs=y)


def rates(region, exposure, events=None):
    log_rate = sample("log_rate", dist.Normal(0, 1).expand([3]))
    sample("events", dist.Poisson(jnp.exp(log_rate[region] + jnp.log(exposure))), obs=events)


def logistic(sex, x, passed=None):
    logits = sample("male", dist.Normal(0, 1)) * sex + sample("slope", dist.Normal(0, 1)) * x
    sample("passed", dist.Bernoulli(logits=logits), obs=passed)


def dummies(region, events=None):
    columns = jax.nn.one_hot(region, np.unique(region).size)
    beta = sample("beta", dist.Normal(0, 1).expand([columns.shape[1]]))
    sample("events", dist.ZeroInflatedPoisson(sample("gate", dist.Beta(2, 8)), jnp.exp(columns @ beta)), obs=events)


def survival(sex, censored, time=None):
    with plate("sexes", sex.max() + 1):
        rate = sample("rate", dist.Gamma(2, 2))
    sample("time", dist.RightCensoredDistribution(dist.Exponential(rate[sex]), censored), obs=time)


MODELS = {
    getattr(model, "fn", model).__name__: model
    for model in (
        *(optional_terms, varying_intercepts, non_centred, admissions, two_factors, ordinal, shares, softmax, mixture),
        *(chosen_family, known_offsets, written_out, checks_shapes, size_from_either, rates, logistic, dummies),
        survival,
    )
} | {
    "with_prior_scale": functools.partial(with_prior_scale, 2.0, noise=2.0),
    "offsets_as_argument": functools.partial(offsets_as_argument, offsets=OFFSETS),
}


def table(n, rng, is_off=False):
    """A sample that is off has outcomes that all the models find unlikely."""
    group, x = np.arange(n) % 3, rng.normal(size=n)
    region = np.ones(n, int) if is_off else np.where(np.arange(n) % 2, 0, group)
    signal, time = (-x if is_off else x) + 0.3 * rng.normal(size=n), rng.exponential(1 + 20 * is_off, n)
    return {
        "num_classes": 3,
        "family": "student",
        "x": x,
        "design": np.c_[x, np.ones(n)],
        "group": group,
        "region": NAMES[region],
        "sex": pd.Categorical(np.where(np.arange(n) % 4, "f", "m"), ["m", "f"]),
        "y": OFFSETS[group] + 0.5 * x + rng.normal(8 * is_off, 1, n),
        "grade": np.digitize(signal, [-0.5, 0.5]),
        "trials": np.full(n, 10),
        "hits": rng.binomial(10, 0.2 + 0.6 * is_off, n),
        "passed": signal > 0,
        "exposure": rng.uniform(1, 2, n),
        "events": rng.poisson(2 + 8 * is_off, n),
        "time": time.clip(max=30),
        "censored": time > 30,
    }


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::likeliest.ConvergenceWarning")
@pytest.mark.parametrize("name", MODELS)
def test_each_works_in_fit_assign_and_summary(name, rng):
    fitted = lk.Hypothesis(MODELS[name]).fit(table(60, rng), **QUICK)
    summary = lk.assign({"off": table(20, rng, is_off=True), "alike": table(30, rng)}, fitted).summary()
    assert summary.score["alike"] > summary.score["off"] > -np.inf


def fixed(model, **values):
    return handlers.substitute(model, {name: jnp.asarray(value) for name, value in values.items()})


def known_draws(model, example, **values):
    return lk.Hypothesis(model, {name: np.array([value]) for name, value in values.items()}, example)


@pytest.mark.parametrize("model", [varying_intercepts, known_offsets])
def test_levels_are_those_of_all_the_samples(model):
    samples = [{"group": ["b", "c"], "x": [0, 0], "y": [0.5, 1.0]}, {"group": ["a"], "x": [0], "y": [0.0]}]
    scores = lk.assign(samples, fixed(model, a=OFFSETS, spread=1.0, shift=0.0)).scores
    np.testing.assert_allclose(scores, [stats.norm.logpdf([0, 1]).mean(), stats.norm.logpdf(1)])


@pytest.mark.parametrize("size", [lambda g: len(np.unique(g)), lambda g: g.max() + 1, lambda g: max(np.asarray(g)) + 1])
def test_a_size_comes_from_all_the_data(size):
    def model(g):
        sample("g", dist.Categorical(np.ones(size(g)) / size(g)), obs=g)

    samples = [np.r_[np.zeros(999), 3, 0], [1, 2, np.nan]]  # a level that few rows have
    np.testing.assert_allclose(lk.assign(samples, model, nan_policy="omit").scores, -np.log(4))


@pytest.mark.parametrize("summarise", [lambda x: x.max(), lambda x: x.mean(), lambda x: np.max(x)])
def test_dependence_between_rows_is_still_refused(summarise):
    def model(group, x, y):
        a = sample("a", dist.Normal().expand([len(np.unique(group))]))
        sample("y", dist.Normal(a[group] + x / summarise(x)), obs=y)

    with pytest.raises(ValueError, match="depends on other rows"):
        lk.assign([{"group": [0, 1], "x": [1, 5], "y": [0.5, 1.5]}] * 2, model)


def test_categories_keep_their_order_and_the_examples_codes():
    example = {"group": pd.Categorical(["low", "high"], ["low", "middle", "high"]), "y": [0.0, 0.0]}
    hypothesis = pickle.loads(pickle.dumps(known_draws(known_offsets, example, shift=0.0)))
    for group in (["high", "low"], pd.Categorical(["high", "low"]), pd.Series(["high", "low"])):
        np.testing.assert_allclose(hypothesis.log_prob({"group": group, "y": [0, 0]}), stats.norm.logpdf([2, -1]))
    assert set(hypothesis.sample(50).group) == {"low", "high"}
    with pytest.raises(ValueError, match="'group' of sample has the level 'top' in row 1, which the reference lacks"):
        hypothesis.log_prob({"group": ["low", "top"], "y": [0, 0]})


def test_a_fit_knows_only_its_own_levels():
    reference = {"group": np.array([0.0, 2.0]), "trials": np.ones(2), "hits": np.ones(2)}
    fitted = lk.Hypothesis.of_fit(admissions, {"v": np.zeros((1, 3))}, reference)
    with pytest.raises(ValueError, match="level 1 in row 0, which the reference lacks"):
        fitted.log_prob({"group": [1], "trials": [1], "hits": [0]})


def test_laws_with_other_levels_are_not_compared():
    one, other = (known_draws(known_offsets, {"group": g, "y": [0, 0]}, shift=0.0) for g in (["a", "b"], ["b", "c"]))
    with pytest.raises(ValueError, match="same categories"):
        lk.risk(one, [one, other], 5)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": [1, 2], "y": ["a", "b"]}, "'y' holds text"),
        ({"x": ["1.5", "2.5", "2.O"], "y": [0, 0, 0]}, "'x' holds text"),
        ({"x": [1.5, "two"], "y": [0, 0]}, "holds 'two' in row 1"),
    ],
)
def test_codes_never_stand_for_measurements(columns, message):
    with pytest.raises(TypeError, match=message):
        lk.assign([columns] * 2, lambda x, y: sample("y", dist.Normal(x), obs=y))


def test_a_site_may_stand_in_for_an_absent_argument():
    def model(y, sigma=None):
        if sigma is None:
            sigma = sample("sigma", dist.HalfNormal(1))
        sample("y", dist.Normal(0, sigma), obs=y)

    assert known_draws(model, None, sigma=2.0).log_prob([1.0]) == pytest.approx(stats.norm.logpdf(1, 0, 2))
    assert lk.Hypothesis(model).log_prob({"y": [1.0], "sigma": 3.0}) == pytest.approx(stats.norm.logpdf(1, 0, 3))


def test_settings_go_to_the_model_and_are_remembered():
    rows = {"x": [1.0, 2.0], "y": [0.0, 5.0]}
    expected = stats.t.logpdf([-1, 3], 4, scale=2)
    model, student = fixed(chosen_family, slope=1.0), rows | {"family": "student"}
    np.testing.assert_allclose(lk.assign([student] * 2, model).scores, expected.mean())
    hypothesis = known_draws(chosen_family, student, slope=1.0)
    for given in (student, rows, pd.DataFrame(rows)):
        np.testing.assert_allclose(hypothesis.log_prob(given), expected)
    for other in (rows, rows | {"family": "normal"}):
        with pytest.raises(ValueError, match="Sample 1 does not have the setting family='student'"):
            lk.assign([student, other], model)
    with pytest.raises(ValueError, match="which the reference has"):
        hypothesis.log_prob(rows | {"family": "normal"})
    with pytest.raises(ValueError, match="but the reference has not"):
        known_draws(chosen_family, rows, slope=1.0).log_prob(student)
