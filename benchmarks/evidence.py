"""Time multiplied by variance of `lk.log_evidence`, against BlackJAX's adaptive tempered SMC, both compiled.

The peer moves 2,000 particles by HMC, with a mass matrix taken from the particles at each stage.
"""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import workloads
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.infer import Predictive
from numpyro.infer.util import potential_energy, unconstrain_fn
from timing import seconds

import likeliest as lk

SEEDS, PARTICLES = 10, 2000


def blackjax_evidence(model):
    prior = handlers.block(model, hide=["x", "y"])

    def draw(key):
        values = {name: value[0] for name, value in Predictive(prior, num_samples=1)(key).items()}
        return ravel_pytree(unconstrain_fn(prior, (), {}, values))

    unravel = draw(jax.random.key(0))[1]

    def log_prior(x):
        return -potential_energy(prior, (), {}, unravel(x))

    def log_likelihood(x):
        return -potential_energy(model, (), {}, unravel(x)) - log_prior(x)

    def stage(carry):
        key, state, total = carry
        key, step_key = jax.random.split(key)
        settings = {"step_size": 0.35, "inverse_mass_matrix": jnp.cov(state.particles.T), "num_integration_steps": 4}
        smc = blackjax.adaptive_tempered_smc(
            log_prior,
            log_likelihood,
            blackjax.hmc.build_kernel(),
            blackjax.hmc.init,
            blackjax.smc.extend_params(settings),
            blackjax.smc.resampling.systematic,
            0.7,
            num_mcmc_steps=2,
        )
        state, info = smc.step(step_key, state)
        return key, state, total + info.log_likelihood_increment

    @jax.jit
    def run(key):
        key, start_key = jax.random.split(key)
        start = blackjax.tempered_smc.init(jax.vmap(lambda key: draw(key)[0])(jax.random.split(start_key, PARTICLES)))
        return jax.lax.while_loop(lambda carry: carry[1].tempering_param < 1, stage, (key, start, 0.0))[2]

    return lambda seed: float(run(jax.random.key(seed)))


def measure(estimate):
    values = []
    first, *times = (seconds(lambda seed=seed: values.append(estimate(seed))) for seed in range(SEEDS))
    return first, np.median(times), np.std(values, ddof=1), np.mean(values)


def main():
    print(f"\n### log_evidence, over {SEEDS} seeds (target: 5x less time multiplied by variance)\n")
    print(
        "| model | first call | warm | sd | mean | BlackJAX first call | warm | sd | mean | ratio |\n"
        + "|---" * 10
        + "|"
    )
    for name, model in {
        "location_scale": workloads.location_scale(),
        "logistic(6, 300)": workloads.logistic(6, 300),
    }.items():
        ours, peer = (
            measure(lambda seed, model=model: lk.log_evidence(model, seed=seed).value),
            measure(blackjax_evidence(model)),
        )
        cells = [f"{first:.1f} s | {warm:.2f} s | {sd:.2g} | {mean:.2f}" for first, warm, sd, mean in (ours, peer)]
        print(
            f"| {name} | {' | '.join(cells)} | {peer[1] * peer[2] ** 2 / (ours[1] * ours[2] ** 2):,.0f}x |", flush=True
        )


if __name__ == "__main__":
    main()
