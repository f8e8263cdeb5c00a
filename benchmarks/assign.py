"""`lk.assign(...).best` against SciPy's log density, mean and variance of each sample."""

import os
import subprocess
import sys
import tempfile

import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import stats
from timing import compare, heading, seconds

import likeliest as lk

FAMILIES = {
    "normal": (dist.Normal(1, 2), stats.norm(1, 2), 8),
    "Student t": (dist.StudentT(4, 1, 2), stats.t(4, 1, 2), 8),
    "gamma": (dist.Gamma(3, 2), stats.gamma(3, scale=0.5), 8),
    "log-normal": (dist.LogNormal(0, 0.5), stats.lognorm(0.5), 8),
    "exponential": (dist.Exponential(2), stats.expon(scale=0.5), 4),
    "uniform": (dist.Uniform(0, 3), stats.uniform(0, 3), 4),
    "beta": (dist.Beta(2, 3), stats.beta(2, 3), 4),
    "Cauchy": (dist.Cauchy(0, 2), stats.cauchy(0, 2), 4),
    "Laplace": (dist.Laplace(0, 2), stats.laplace(0, 2), 4),
    "logistic": (dist.Logistic(0, 2), stats.logistic(0, 2), 4),
    "Gumbel": (dist.Gumbel(0, 2), stats.gumbel_r(0, 2), 4),
    "Weibull": (dist.Weibull(2, 1.5), stats.weibull_min(1.5, scale=2), 4),
    "Pareto": (dist.Pareto(1, 3), stats.pareto(3), 4),
    "inverse gamma": (dist.InverseGamma(3, 2), stats.invgamma(3, scale=2), 4),
    "half-normal": (dist.HalfNormal(2), stats.halfnorm(scale=2), 4),
    "Gompertz": (dist.Gompertz(2, 1), stats.gompertz(2), 4),
    "von Mises": (dist.VonMises(0, 2), stats.vonmises(2), 4),
    "truncated normal": (dist.TruncatedNormal(low=-1, high=2), stats.truncnorm(-1, 2), 4),
    "Poisson": (dist.Poisson(3), stats.poisson(3), 4),
    "Bernoulli": (dist.Bernoulli(0.3), stats.bernoulli(0.3), 4),
    "binomial": (dist.Binomial(20, 0.3), stats.binom(20, 0.3), 4),
    "geometric": (dist.Geometric(0.3), stats.geom(0.3, loc=-1), 4),
    "negative binomial": (dist.NegativeBinomial2(6, 4), stats.nbinom(4, 0.4), 4),
    "beta-binomial": (dist.BetaBinomial(2, 3, 20), stats.betabinom(20, 2, 3), 4),
}

MEMORY = """
import resource, numpy as np, numpyro.distributions as dist, likeliest as lk
samples = [np.random.default_rng(seed).standard_normal(25_000_000) for seed in range(4)]
assign, peak = lk.assign, lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
before = peak()
assign(samples, dist.Normal()).summary()
print(f"Memory beyond the input at 10^8 observations, summary included: {peak() - before:.0f} MB (target: 300 MB)")
"""


def race(work, samples, hypothesis, peer, target=None):
    log_density = getattr(peer, "logpmf", None) or peer.logpdf

    def with_scipy():
        return np.argmax([(scores.mean(), scores.var())[0] for scores in map(log_density, samples)])

    def with_likeliest():
        return lk.assign(samples, hypothesis).best

    compare(work, with_likeliest, with_scipy, target)
    assert with_likeliest() == with_scipy()


def normal_model(x=None):
    numpyro.sample("x", dist.Normal(1, 2), obs=x)


def time_the_command():
    """The whole command on 100 rows, with an empty cache of compiled code and then with a full one."""
    table = "lab,x\n" + "".join(f"{row % 5},{row / 50}\n" for row in range(100))
    command = [sys.executable, "-m", "likeliest", "assign", "-", "--by=lab", "--value=x", "--hypothesis=Normal(1, 1)"]
    with tempfile.TemporaryDirectory() as cache:
        options = {"input": table.encode(), "env": os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}}
        cold, warm = (
            seconds(lambda: subprocess.run(command, capture_output=True, check=True, **options)) for _ in "12"
        )
    imports = seconds(lambda: subprocess.run([sys.executable, "-c", "import numpyro, pandas"], check=True))
    print(
        f"The whole command: {cold:.1f} s at first, then {warm:.1f} s; importing NumPyro and pandas: {imports:.1f} s."
    )


def main():
    rng = np.random.default_rng(0)
    lk.assign  # noqa: B018 (the import is not part of the first call)
    heading("assign")
    for name, (hypothesis, peer, target) in FAMILIES.items():
        race(f"4 x 1,000,000, {name}", [peer.rvs(10**6, random_state=rng) for _ in range(4)], hypothesis, peer, target)

    covariance = 0.5 * np.eye(10) + 0.5
    peer = stats.multivariate_normal(np.zeros(10), covariance)
    vectors = [peer.rvs(100_000, random_state=rng) for _ in range(4)]
    race("4 x 100,000, 10-dimensional normal", vectors, dist.MultivariateNormal(np.zeros(10), covariance), peer, 2)

    normal, peer, _ = FAMILIES["normal"]
    for work, sizes, hypothesis, target in [
        ("1,000 x 50", [50] * 1000, normal, 10),
        ("1,000 of 20 to 80", rng.integers(20, 81, 1000), normal, 10),
        ("4 x 50", [50] * 4, normal, 1),
        ("7 x 3,000", [3000] * 7, normal, None),
        ("30 x 40,000", [40_000] * 30, normal, None),
        ("4 x 50, given a model", [50] * 4, normal_model, None),
        ("4 x 1,000,000, given a model", [10**6] * 4, normal_model, None),
    ]:
        race(work, [rng.normal(1, 2, size) for size in sizes], hypothesis, peer, target)
    print()
    time_the_command()
    sys.stdout.flush()
    subprocess.run([sys.executable, "-c", MEMORY], check=True)


if __name__ == "__main__":
    main()
