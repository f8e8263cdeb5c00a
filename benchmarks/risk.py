"""`lk.risk` against a vectorised NumPy and SciPy simulation whose 95% interval is as narrow, within 5%.

The peer is timed on a batch of replicates and extrapolated to the number that it needs.
"""

import numpy as np
import numpyro.distributions as dist
from scipy import stats
from timing import heading, report, side_by_side

import likeliest as lk

ZEROS, EYE = np.zeros(3), np.eye(3)
PROBLEMS = {
    "Fisher model": (
        (dist.Normal(), [dist.Normal(0), dist.Normal(1)]),
        (stats.norm.logpdf, [lambda rng, size: rng.normal(0, 1, size), lambda rng, size: rng.normal(1, 1, size)]),
    ),
    "normals under Student t": (
        (dist.StudentT(4), [dist.Normal(0.2, 1), dist.Normal(0.7, 1.1)]),
        (stats.t(4).logpdf, [lambda rng, size: rng.normal(0.2, 1, size), lambda rng, size: rng.normal(0.7, 1.1, size)]),
    ),
    "gammas": (
        (dist.Exponential(), [dist.Gamma(2, 2), dist.Gamma(3, 2)]),
        (stats.expon.logpdf, [lambda rng, size: rng.gamma(2, 0.5, size), lambda rng, size: rng.gamma(3, 0.5, size)]),
    ),
    "counts": (
        (dist.Geometric(0.3), [dist.Poisson(2), dist.Poisson(3)]),
        (stats.geom(0.3, -1).logpmf, [lambda rng, size: rng.poisson(2, size), lambda rng, size: rng.poisson(3, size)]),
    ),
    "heavy tails": (
        (dist.Normal(), [dist.StudentT(8), dist.Normal(1.2)]),
        (stats.norm.logpdf, [lambda rng, size: rng.standard_t(8, size), lambda rng, size: rng.normal(1.2, 1, size)]),
    ),
    "vectors, from a pool": (
        (dist.MultivariateStudentT(5, ZEROS, EYE), [dist.Normal(ZEROS), dist.Normal(ZEROS + 0.7)]),
        (
            stats.multivariate_t(ZEROS, EYE, 5).logpdf,
            [lambda rng, size: rng.normal(0, 1, (*size, 3)), lambda rng, size: rng.normal(0.7, 1, (*size, 3))],
        ),
    ),
}


def race(work, problem, peer, risk, target, method="auto"):
    n, rng, (log_density, samplers) = lk.sample_size(*problem, risk=risk), np.random.default_rng(0), peer
    batch, results = max(2**16 // n, 1), []

    def with_scipy():
        return np.argmax([log_density(draw(rng, (batch, n))).mean(-1) for draw in samplers], axis=0).sum()

    first, warm, per_batch = side_by_side(
        lambda: results.append(lk.risk(*problem, n, method, progress_bar=False)), with_scipy
    )
    result = results[-1]
    replicates = result.num_replicates or (1.96 / 0.05) ** 2 * (1 - result.value) / result.value
    note = "" if result.meets_rtol else ", short of 5%"
    report(f"{work}, n = {n}, risk {result.value:.1g}{note}", first, warm, per_batch * replicates / batch, target)
    return warm


def main():
    heading("risk (the first call follows `sample_size`, which has compiled its code)")
    ratios = {}
    for work, (problem, peer) in PROBLEMS.items():
        times = [
            race(work, problem, peer, risk, target) for risk, target in [(1e-2, 10), (1e-5, 10_000), (1e-12, None)]
        ]
        ratios[work] = f"{times[2] / times[0]:.1f}"
    print(f"\nTime at a risk of 1e-12 over that at 1e-2 (target: at most 5): {ratios}")
    heading('risk with method="simulate", for the same number of replicates')
    for work, (problem, peer) in PROBLEMS.items():
        race(work, problem, peer, 1e-2, 2, "simulate")


if __name__ == "__main__":
    main()
