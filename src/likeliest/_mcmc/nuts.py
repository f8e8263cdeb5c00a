"""NumPyro's NUTS, for posteriors that no Gaussian fits, compiled once for a model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.hmc import hmc

from likeliest._jax.compiling import compiled
from likeliest._jax.seeds import as_key, key_bits
from likeliest._mcmc.chains import Progress, Run, join
from likeliest._mcmc.diagnostics import repeats_for, stickiness
from likeliest._mcmc.gaussian import Gaussian
from likeliest._mcmc.target import Target

_BLOCK = 100
_MOST_REPEATS = 3


def _functions(
    target: Target, gaussian: Gaussian, position: Array, bits: Array, acceptance: Array, num_warmup: int
) -> tuple[Any, Any]:
    init, step = hmc(lambda white: -target.log_density(gaussian.colour(white)), algo="NUTS")
    is_dense = target.dimension <= num_warmup // 10
    return init(
        position,
        num_warmup,
        target_accept_prob=acceptance,
        dense_mass=is_dense,
        trajectory_length=None,
        rng_key=as_key(bits),
    ), step


@compiled
def _start(
    target: Target, gaussian: Gaussian, position: Array, bits: Array, acceptance: Array, *, num_warmup: int
) -> Any:
    return _functions(target, gaussian, position, bits, acceptance, num_warmup)[0]


@compiled
def _advance(
    target: Target, gaussian: Gaussian, start: Any, counts: Array, acceptance: Array, *, num_warmup: int
) -> tuple[Any, Array, Array]:
    num_draws, repeats = counts
    _, step = _functions(target, gaussian, start.z, jnp.zeros(2, np.uint32), acceptance, num_warmup)

    def transition(index: Array, carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
        state, positions, stats = carry
        state, row = step(state), index // repeats
        latest = jnp.stack([-state.potential_energy, state.energy, state.adapt_state.step_size])
        summed = stats[row, 3:] + jnp.stack([state.accept_prob / repeats, state.diverging, state.num_steps])
        return state, positions.at[row].set(state.z), stats.at[row].set(jnp.append(latest, summed))

    empty = jnp.zeros((_BLOCK, target.dimension)), jnp.zeros((_BLOCK, 6))
    state, positions, stats = jax.lax.fori_loop(0, num_draws * repeats, transition, (start, *empty))
    return state, gaussian.colour(positions), stats


def run_nuts(
    target: Target,
    gaussian: Gaussian,
    starts: np.ndarray,
    counts: tuple[int, int, int],
    acceptance: float,
    rng: np.random.Generator,
    progress: Progress,
) -> Run:
    """One chain from each start, in the Gaussian's coordinates. ``counts`` are of warm-up, draws and thinning."""
    num_warmup, num_samples, thinning = counts
    states = [
        _start(target, gaussian, white, key_bits(rng), acceptance, num_warmup=num_warmup)
        for white in gaussian.whiten(starts)
    ]

    def run(num_draws: int, repeats: int) -> Run:
        runs = []
        for start in range(0, num_draws, _BLOCK):
            count = min(_BLOCK, num_draws - start)
            results = (
                _advance(target, gaussian, state, np.array([count, repeats]), acceptance, num_warmup=num_warmup)
                for state in states
            )
            states[:], points, stats = zip(*results)
            names = ("lp", "energy", "step_size", "acceptance_rate", "diverging", "n_steps")
            named = dict(zip(names, np.array(stats)[:, :count].T))
            named |= {"diverging": named["diverging"] > 0, "n_steps": named["n_steps"].astype(int)}
            runs.append(Run(np.stack(points, axis=1)[:count], named))
            progress(count)
        return join(runs)

    repeats = 1
    if num_warmup:
        settled = run(num_warmup, 1).points[num_warmup // 2 :]
        repeats = repeats_for(stickiness(settled), 0.2, _MOST_REPEATS) if num_warmup >= 100 else 1
    return run(num_samples, repeats * thinning)
