"""A study that refits a Student t's three parameters in each replicate, against two ways of writing it in NumPyro.

The loop runs one chain of NUTS with 300 + 1,000 steps in each replicate, and is extrapolated from five. The other peer
is one compiled `vmap` over NUTS with a dense mass matrix and 150 + 1,000 steps, extrapolated from 100 replicates; its
sampling time is scaled to give our effective sample size. Workers are pinned to one core each.
"""

import os
import resource
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, log_likelihood
from numpyro.infer.hmc import hmc
from numpyro.infer.util import constrain_fn, potential_energy
from timing import duration, heading, report, seconds

import likeliest as lk

REPLICATES, SIZE, REFERENCE, SHIFTS = 1000, 40, 100, np.array([0.0, 0.5, -1.0])


def model(x=None):
    loc, scale = numpyro.sample("loc", dist.Normal(0, 5)), numpyro.sample("scale", dist.HalfNormal(3))
    numpyro.sample("x", dist.StudentT(numpyro.sample("df", dist.Gamma(2, 0.1)), loc, scale), obs=x)


def scenario(n):
    return lk.Scenario(model, [dist.StudentT(5, shift, 1) for shift in SHIFTS], n, (dist.StudentT(5, 0, 1), REFERENCE))


def ours(replicates=REPLICATES, **options):
    return lk.experiment(scenario, {"n": [SIZE]}, replicates, progress_bar=False, **options)


def simulate(count):
    rng = np.random.default_rng(0)
    return rng.standard_t(5, (count, REFERENCE)), rng.standard_t(5, (count, 3, SIZE)) + SHIFTS[:, None]


def choose(draws, samples):
    return jax.nn.logsumexp(log_likelihood(model, draws, samples.ravel())["x"], axis=0).reshape(3, -1).mean(1).argmax()


def loop(count):
    mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=1000, progress_bar=False, jit_model_args=True)
    for seed, (reference, samples) in enumerate(zip(*simulate(count))):
        mcmc.run(jax.random.key(seed), reference)
        choose(mcmc.get_samples(), samples).block_until_ready()


def vectorised(key, reference, samples, warmup=150, kept=1000):
    start, step = hmc(lambda z: potential_energy(model, (reference,), {}, z), algo="NUTS")
    state = start({"loc": 0.0, "scale": 0.0, "df": 2.0}, warmup, dense_mass=True, rng_key=key)
    points = jax.lax.scan(lambda state, _: (new := step(state), new.z), state, length=warmup + kept)[1]
    draws = jax.vmap(lambda z: constrain_fn(model, (reference,), {}, z))(jax.tree.map(lambda z: z[warmup:], points))
    return choose(draws, samples), jnp.stack([points[name][warmup:] for name in points])


def our_ess():
    from likeliest._simulation.cell import Cell
    from likeliest._simulation.outcomes import StudyBatch

    weights = np.exp(StudyBatch(Cell(scenario(SIZE)), (0,), slice(0, 256)).fits.draws.log_weights)
    return np.median(1 / np.square(weights).sum(1))


def on_workers(count):
    from distributed import Client

    cores = sorted(os.sched_getaffinity(0))
    with Client(n_workers=count, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        for worker, core in zip(client.nthreads(), cores):
            client.run(
                lambda core=core: [os.sched_setaffinity(int(t), {core}) for t in os.listdir("/proc/self/task")],
                workers=[worker],
            )
        ours(2048, client=client)
        return seconds(lambda: ours(8192, client=client))


def growth():
    ours(512)
    for replicates in (REPLICATES, 10 * REPLICATES):
        taken = seconds(lambda replicates=replicates: ours(replicates))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        print(f"{replicates:,} replicates: {duration(taken)}, with a peak of {peak:.0f} MB.", flush=True)


def main():
    from arviz_stats.base import array_stats

    subprocess.run([sys.executable, __file__, "growth"], check=True)  # first, since a child inherits its parent's peak
    first, warm = seconds(ours), min(seconds(ours), seconds(ours))
    heading(f"experiment: {REPLICATES:,} refits")
    loop(1)
    report("against a loop of `MCMC.run`", first, warm, seconds(lambda: loop(5)) / 5 * REPLICATES, 100)
    compiled, arguments = jax.jit(jax.vmap(vectorised)), (jax.random.split(jax.random.key(0), 100), *simulate(100))
    compiled = compiled.lower(*arguments).compile()
    start = time.perf_counter()
    points = np.asarray(compiled(*arguments)[1])
    taken = (time.perf_counter() - start) * REPLICATES / 100
    theirs, own = np.median(array_stats.ess(points[:, :, None]).min(1)), our_ess()
    report("against `vmap` over NUTS", first, warm, taken * (150 + 1000 * own / theirs) / 1150, 3)
    print(f"\nEffective draws in a fit: ours {own:.0f}, NUTS {theirs:.0f}.")
    one, two = on_workers(1), on_workers(2)
    print(f"One worker takes {duration(one)} and two {duration(two)}: {one / two:.2f}x (target: 1.6x).")


if __name__ == "__main__":
    growth() if sys.argv[1:] else main()
