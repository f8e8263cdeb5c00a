"""Assignment under a hypothesis with priors, against NumPyro's `log_likelihood` with `logsumexp`."""

import subprocess
import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from timing import compare, duration, heading, seconds

import likeliest as lk

MEMORY = """
import resource, numpy as np, likeliest as lk, priors
hypothesis = lk.Hypothesis(priors.normal, priors.draws(4000))
samples = np.random.default_rng(0).normal(size=(4, 250_000))
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
before = peak()
lk.assign(samples, hypothesis)
print(f"Memory for 4,000 draws and a million observations: {peak() - before:.0f} MB (target: 500 MB)")
"""


def normal(x=None):
    loc, scale = numpyro.sample("loc", dist.Normal(0, 10)), numpyro.sample("scale", dist.HalfNormal(5))
    numpyro.sample("x", dist.Normal(loc, scale), obs=x)


def student(x=None):
    loc, scale = numpyro.sample("loc", dist.Normal(0, 10)), numpyro.sample("scale", dist.HalfNormal(5))
    numpyro.sample("x", dist.StudentT(4, loc, scale), obs=x)


def draws(count):
    rng = np.random.default_rng(0)
    return {"loc": rng.normal(0, 0.1, count), "scale": rng.lognormal(0, 0.07, count)}


def main():
    # First, because a child process inherits its parent's peak.
    subprocess.run([sys.executable, "-c", MEMORY], cwd=sys.path[0], check=True)
    rng = np.random.default_rng(1)
    samples, posterior = rng.normal(size=(4, 5000)), draws(2000)
    heading("assign with priors: 2,000 draws and 20,000 observations")
    for model in (normal, student):
        hypothesis = lk.Hypothesis(model, posterior)

        def with_numpyro(model=model):
            terms = (numpyro.infer.log_likelihood(model, posterior, x)["x"] for x in samples)
            return np.argmax([jax.nn.logsumexp(term, axis=0).mean() for term in terms])

        compare(model.__name__, lambda hypothesis=hypothesis: lk.assign(samples, hypothesis).best, with_numpyro, 8)

    many, times = [rng.normal(centre, 1, 40) for centre in rng.normal(0, 2, 50)], []
    for count in (2, 50):
        jax.clear_caches()
        times.append(seconds(lambda count=count: lk.assign(many[:count], normal, "evidence")))
    print(
        f"\nEvidence, first call: {duration(times[0])} for 2 samples and {duration(times[1])} for 50 (target: 5 times)."
    )


if __name__ == "__main__":
    main()
