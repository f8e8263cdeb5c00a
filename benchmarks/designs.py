"""`lk.assign(...).best` on samples in unequal designs, against SciPy's plain log density, mean and variance of each."""

import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import stats
from timing import compare, heading

import likeliest as lk

LIFE = stats.weibull_min(1.5, scale=10)


def followed(t, lost):
    numpyro.sample("t", dist.RightCensoredDistribution(dist.Weibull(10.0, 1.5), lost), obs=t)


def measured(sd, y=None):
    numpyro.sample("y", dist.Normal(0, sd), obs=y)


def counted(exposure, y=None):
    numpyro.sample("y", dist.Poisson(2 * exposure), obs=y)


def follow(rng, n, size):
    t, stop = LIFE.rvs(n, random_state=rng), np.minimum(10 * size, rng.exponential(40, n))
    return {"t": np.minimum(t, stop), "lost": t > stop}


def measure(rng, n, size):
    sd = size * rng.uniform(0.5, 2, n)
    return {"sd": sd, "y": rng.normal(0, sd)}


def count(rng, n, size):
    exposure = size * rng.uniform(0.5, 2, n)
    return {"exposure": exposure, "y": rng.poisson(2 * exposure)}


WORK = {
    "censored": (followed, follow, lambda t, lost: np.where(lost, LIFE.logsf(t), LIFE.logpdf(t))),
    "unequal noise": (measured, measure, lambda sd, y: stats.norm.logpdf(y, 0, sd)),
    "exposures": (counted, count, lambda exposure, y: stats.poisson.logpmf(y, 2 * exposure)),
}


def race(work, samples, model, log_density, target):
    def with_scipy():
        return np.argmax([(scores.mean(), scores.var())[0] for scores in (log_density(**own) for own in samples)])

    compare(work, lambda: lk.assign(samples, model).best, with_scipy, target)


def main():
    rng = np.random.default_rng(0)
    heading("assign in unequal designs")
    for n, target in (250_000, 1), (2_500_000, None):
        for name, (model, observe, log_density) in WORK.items():
            race(f"4 x {n:,}, {name}", [observe(rng, n, size) for size in (1, 2, 3, 4)], model, log_density, target)


if __name__ == "__main__":
    main()
