"""`lk.sample_posterior` against NumPyro's NUTS, in effective draws a second with 4 chains.

The measure is the least effective sample size over the parameters and their squared deviations.
NUTS gets the best of a diagonal or dense mass matrix and of vectorised or sequential chains. Its
compiled time is for sampling alone; ours is for the whole call, with warm-up and diagnostics.
"""

import itertools
import sys
import time

import arviz_base  # noqa: F401 (imports are not timed)
import arviz_stats.base  # noqa: F401
import jax
import numpy as np
import workloads
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS

from likeliest import sample_posterior

NAMES = ["location_scale", "logistic", "deconvolution", "cox_process", "groundwater"]


def least_ess(draws):
    values = np.concatenate([np.reshape(np.asarray(v), (*v.shape[:2], -1)) for v in draws.values()], axis=2)
    return min(effective_sample_size(values).min(), effective_sample_size((values - values.mean((0, 1))) ** 2).min())


def rate(sample):
    start = time.perf_counter()
    draws = jax.block_until_ready(sample())
    elapsed = time.perf_counter() - start
    return least_ess(draws) / elapsed, elapsed


def nuts_rates(model, dense, method):
    mcmc = MCMC(
        NUTS(model, dense_mass=dense),
        num_warmup=500,
        num_samples=1000,
        num_chains=4,
        chain_method=method,
        progress_bar=False,
    )

    def first_call():
        mcmc.run(jax.random.key(0))
        return mcmc.get_samples(group_by_chain=True)

    first = rate(first_call)

    def scan(state):
        return jax.lax.scan(lambda s, _: (s := mcmc.sampler.sample(s, (), {}), s.z), state, length=1000)[1]

    def chains(state):
        return (
            jax.lax.map(scan, state)
            if method == "sequential"
            else jax.tree.map(lambda z: z.swapaxes(0, 1), scan(state))
        )

    compiled = jax.jit(chains).lower(mcmc.last_state).compile()
    return first, rate(lambda: compiled(mcmc.last_state))


def main(names):
    print(
        "\n### sample_posterior\n\n| posterior | first call | NUTS | ratio | compiled | NUTS | ratio |"
        "\n|---|---|---|---|---|---|---|"
    )
    ratios = []
    for name in names:
        model = getattr(workloads, name)()

        def ours(seed, model=model):
            return rate(lambda: dict(sample_posterior(model, seed=seed, progress_bar=False).posterior.data_vars))

        first, warm = ours(0), sorted(ours(seed) for seed in (1, 2, 3))[1]
        # A dense matrix cannot be learnt for a thousand dimensions from 500 draws.
        masses = [False, True] if name in NAMES[:2] else [False]
        peers = [nuts_rates(model, *setting) for setting in itertools.product(masses, ["vectorized", "sequential"])]
        cells = []
        for own, peer in zip((first, warm), map(max, zip(*peers))):
            cells += [
                f"{own[0]:,.0f}/s in {own[1]:.2f} s",
                f"{peer[0]:,.0f}/s in {peer[1]:.2f} s",
                f"{own[0] / peer[0]:.1f}x",
            ]
        ratios.append(own[0] / peer[0])
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print(
        f"\nTargets: 3x on each first call; compiled, 2x on each and 5x as a geometric mean, "
        f"which is {np.exp(np.log(ratios).mean()):.1f}x."
    )


if __name__ == "__main__":
    main(sys.argv[1:] or NAMES)
