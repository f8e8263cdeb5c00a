"""Every public function and command, on its first call and warm: small, at a usual size, and at ten times that.

The inputs are unlike those of the other benchmarks. Compiled code is dropped before each first call. Any
arguments pick out the calls whose names hold them.
"""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from timing import duration, seconds

import likeliest as lk

SIZES = (100, 10_000, 100_000)
LAW, RIVALS = dist.Gumbel(1, 2), [dist.Gumbel(1, 2), dist.Logistic(2, 1.5), dist.Normal(2.5, 3)]


def model(x=None):
    loc, scale = numpyro.sample("loc", dist.Normal(0, 10)), numpyro.sample("scale", dist.LogNormal(0, 1))
    numpyro.sample("x", dist.Gumbel(loc, scale), obs=x)


def calls(n):
    """Each job with n observations in a sample."""
    rng, key, fitted = np.random.default_rng(0), jax.random.key(0), {}
    samples = [rng.gumbel(1 + shift, 2, n) for shift in (0, 0.3, 1)]
    x, point = samples[0], {"loc": 1.0, "scale": 2.0}
    gap = [LAW, dist.Gumbel(1, 2 + 10 / np.sqrt(n))]
    yield "assign, printed", lambda: repr(lk.assign(samples, LAW))
    for criterion in ("energy", "stein", "kl", "ks"):
        yield f"closest, {criterion}, printed", lambda name=criterion: repr(lk.closest(samples, LAW, name))
    yield "Hypothesis.fit", lambda: fitted.update(it=lk.Hypothesis(model).fit(x, progress_bar=False))
    yield "Hypothesis.log_prob", lambda: fitted["it"].log_prob(x)
    yield "Hypothesis.sample", lambda: fitted["it"].sample(n)
    for criterion in ("predictive", "posterior", "evidence"):
        yield f"assign, fitted, {criterion}", lambda name=criterion: lk.assign(samples, fitted["it"], name)
    yield "sample_posterior", lambda: lk.sample_posterior(model, x, progress_bar=False)
    yield "log_evidence", lambda: lk.log_evidence(model, x)
    yield "risk", lambda: lk.risk(LAW, gap, n)
    yield "sample_size", lambda: lk.sample_size(LAW, gap)
    yield "allocate", lambda: lk.allocate(LAW, gap, 2 * n)
    yield (
        "experiment, 100 replicates",
        lambda: lk.experiment(lambda n: lk.Scenario(LAW, gap, n), {"n": [n]}, 100, progress_bar=False),
    )
    yield "Classifier.predict", lambda: lk.Classifier(RIVALS).predict(x)
    yield (
        "InverseTransform.sample",
        lambda: lk.distributions.InverseTransform(LAW.cdf).sample(key, (n,)).block_until_ready(),
    )
    yield (
        "AcceptReject.sample",
        lambda: lk.distributions.AcceptReject(LAW.log_prob, dist.Cauchy(1, 3)).sample(key, (n,)).block_until_ready(),
    )
    yield "BoxMuller.sample", lambda: lk.distributions.BoxMuller().sample(key, (n,)).block_until_ready()
    yield "bootstrap_interval", lambda: lk.stats.bootstrap_interval(x, jnp.std)
    yield "ks_band", lambda: lk.stats.ks_band(x)
    yield "local_log_ratio", lambda: lk.stats.local_log_ratio(model, point, [1.0, 1.0], n)
    if n == SIZES[0]:  # these have no size
        yield "fisher_information", lambda: lk.stats.fisher_information(model, point)
        yield "Classifier.minimax", lambda: lk.Classifier.minimax(RIVALS).errors()
        yield "error_frontier", lambda: lk.error_frontier(*RIVALS[:2])


def commands(n, folder):
    table = pd.DataFrame({"group": np.repeat(list("abc"), n), "x": np.random.default_rng(0).gumbel(1, 2, 3 * n)})
    table.to_csv(folder / "data.csv", index=False)
    files, laws = (
        [folder / "data.csv", "--by", "group", "--value", "x"],
        ["--candidate", "Gumbel(1, 2)", "Gumbel(1, 2.2)"],
    )
    cases = {"assign": files, "closest": files, "risk": [*laws, "-n", str(n)]}
    if n == SIZES[0]:
        cases["sample-size"] = laws
    for name, arguments in cases.items():
        line = [sys.executable, "-m", "likeliest", name, *arguments, "--hypothesis", "Gumbel(1, 2)"]
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / name)}
        yield (
            f"`likeliest {name}`",
            functools.partial(subprocess.run, line, env=environment, check=True, capture_output=True),
        )


def main(wanted):
    rows = {}
    for n in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            for name, call in [*calls(n), *commands(n, Path(folder))]:
                if any(word in name for word in wanted):
                    jax.clear_caches()
                    rows.setdefault(name, []).append(f"{duration(seconds(call))}, {duration(seconds(call))}")
    print("\n### Every function: first call, warm\n")
    print("| call |", " | ".join(f"n = {n:,}" for n in SIZES), "|\n" + "|---" * (1 + len(SIZES)) + "|")
    for name, cells in rows.items():
        print(f"| {name} |", " | ".join(cells + [""] * (len(SIZES) - len(cells))), "|")


if __name__ == "__main__":
    main(sys.argv[1:] or [""])
