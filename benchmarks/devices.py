"""What each device of the compile layer buys: the time with it switched off, over the time with it on.

Times are the least CPU time of a few warm calls, and of the first call. Name devices to measure only those.
Unset JAX_COMPILATION_CACHE_DIR, which would hide the cost of compiling.
"""

import contextlib
import sys
import time
from unittest import mock

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

import likeliest as lk
from likeliest._jax import compiling, seeds, traced


def assigning(hypothesis):
    def prepare():
        samples = list(np.array(lk.Hypothesis(hypothesis).sample(4 * 10**6), float).reshape(4, -1))
        return lambda: lk.assign(samples, hypothesis).best

    return prepare


def simulating(hypothesis, candidates, n):
    return lambda: lambda: lk.risk(hypothesis, candidates, n, method="simulate", rtol=0.1, progress_bar=False)


def location_scale(y):
    numpyro.sample("y", dist.StudentT(4, numpyro.sample("m", dist.Normal()), numpyro.sample("s", dist.Gamma(2))), obs=y)


class OwnCounts(dist.Poisson):
    def log_prob(self, value):
        return super().log_prob(value)


def posterior():
    y = np.random.default_rng(0).normal(size=300)
    return lambda: lk.sample_posterior(location_scale, y, progress_bar=False)


WORK = {
    "assign, normal": assigning(dist.Normal(1, 2)),
    "assign, gamma": assigning(dist.Gamma(3, 2)),
    "assign, Student t": assigning(dist.StudentT(4, 1, 2)),
    "assign, a user's class with gammaln": assigning(OwnCounts(3.0)),
    "assign, negative binomial": assigning(dist.NegativeBinomial2(6, 4)),
    "risk, normals": simulating(dist.StudentT(4), [dist.Normal(0, 1), dist.Normal(0.5, 1.1)], 60),
    "risk, gammas": simulating(dist.Gamma(3, 2), [dist.Gamma(3, 2), dist.Gamma(3, 1.4)], 40),
    "sample_posterior": posterior,
}


def without(*operations):
    kept = {name: function for name, function in compiling._REPLACEMENTS.items() if name not in operations}
    return mock.patch.object(compiling, "_REPLACEMENTS", kept)


@contextlib.contextmanager
def without_materialise():
    with contextlib.ExitStack() as stack:
        original = compiling.materialise
        for name, module in list(sys.modules.items()):
            if name.startswith("likeliest.") and "_" in name and getattr(module, "materialise", None) is original:
                stack.enter_context(mock.patch.object(module, "materialise", lambda compute, always: compute()))
        yield


def with_code_for_each_trace():
    return mock.patch.object(traced, "_describe", lambda jaxpr: object())


DEVICES = {
    "snapshots": (with_code_for_each_trace, ["sample_posterior"]),
    "vector width": (
        lambda: mock.patch.object(compiling, "_OPTIONS", {}),
        ["assign, normal", "assign, Student t", "assign, negative binomial", "risk, gammas"],
    ),
    "all rewriting": (lambda: without(*compiling._REPLACEMENTS), ["assign, Student t", "risk, gammas"]),
    "log": (lambda: without("log"), ["assign, gamma"]),
    "log1p": (lambda: without("log1p"), ["assign, Student t"]),
    "lgamma": (lambda: without("lgamma"), ["assign, a user's class with gammaln"]),
    "erf_inv": (lambda: without("erf_inv"), ["risk, normals"]),
    "gamma draws": (lambda: without("random_gamma"), ["risk, gammas"]),
    "SplitMix": (lambda: mock.patch.object(seeds, "SPLITMIX", "threefry2x32"), ["risk, normals", "risk, gammas"]),
    "materialise": (without_materialise, ["assign, gamma"]),
}


def cpu_seconds(run):
    """The first call's, and the least of the warm ones."""
    compiling._executable.cache_clear()
    seeds.example_key.cache_clear()
    jax.clear_caches()
    times = []
    while len(times) < 3 or (sum(times[1:]) < 0.5 and len(times) < 20):
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return times[0], min(times[1:])


def main(names):
    print("| device | work | on | off | gain | gain on the first call |\n|---|---|---|---|---|---|")
    for name in names or DEVICES:
        switch_off, works = DEVICES[name]
        for work in works:
            run = WORK[work]()
            first, on = cpu_seconds(run)
            with switch_off():
                first_off, off = cpu_seconds(run)
            gains = f"{off / on:.1f}x | {first_off / first:.1f}x"
            print(f"| {name} | {work} | {on * 1e3:.1f} ms | {off * 1e3:.1f} ms | {gains} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
