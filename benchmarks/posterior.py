"""`lk.sample_posterior` against NumPyro's NUTS, in effective draws a second with 4 chains.

The measure is the least effective sample size over the parameters and their squared deviations.
NUTS gets the best of a diagonal or dense mass matrix and of vectorised or sequential chains. "Sampling"
is the compiled draws after warm-up, on both sides. "Warm call" is our whole second call, with tracing,
optimisation, warm-up and diagnostics, against NUTS's sampling alone.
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
from likeliest._mcmc.chains import Chains
from likeliest._mcmc.modes import find_modes
from likeliest._mcmc.target import Posterior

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


def our_sampling_rate(model, seed):
    rng, posterior = np.random.default_rng(seed), Posterior(model)
    modes = find_modes(posterior, rng)
    chains = Chains(posterior, modes.gaussians[0], modes.peak, 4, rng)
    chains.warm_up(500)
    return rate(lambda: {"point": chains.run(1000).points.swapaxes(0, 1)})


def main(names):
    print("\n### sample_posterior, effective draws a second\n")
    print(
        "| posterior | first call | NUTS | ratio | sampling | NUTS | ratio | warm call | ratio |\n" + "|---" * 9 + "|"
    )
    ratios = []
    for name in names:
        model = getattr(workloads, name)()

        def call(seed, model=model):
            return rate(lambda: dict(sample_posterior(model, seed=seed, progress_bar=False).posterior.data_vars))

        first, warm = call(0), sorted(map(call, (1, 2, 3)))[1]
        sampling = sorted(our_sampling_rate(model, seed) for seed in (1, 2, 3))[1]
        # A dense matrix cannot be learnt for hundreds of dimensions from 500 draws.
        masses = [False, True] if name in NAMES[:2] else [False]
        peers = [nuts_rates(model, *setting) for setting in itertools.product(masses, ["vectorized", "sequential"])]
        peer_first, peer = map(max, zip(*peers))
        ratios.append(sampling[0] / peer[0])
        print(
            f"| {name} | {first[0]:,.0f} in {first[1]:.1f} s | {peer_first[0]:,.0f} in {peer_first[1]:.1f} s "
            f"| {first[0] / peer_first[0]:.1f}x | {sampling[0]:,.0f} | {peer[0]:,.0f} | {ratios[-1]:.1f}x "
            f"| {warm[0]:,.0f} in {warm[1]:.2f} s | {warm[0] / peer[0]:.1f}x |",
            flush=True,
        )
    print(f"\nGeometric mean for sampling: {np.exp(np.log(ratios).mean()):.1f}x. Targets: 5x for that, 2x on each,")
    print("and 3x on each first call.")


if __name__ == "__main__":
    main(sys.argv[1:] or NAMES)
