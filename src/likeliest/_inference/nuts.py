"""NumPyro's NUTS, for posteriors that no Gaussian fits, compiled once for a model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.hmc import hmc

from likeliest._inference.chains import Progress, Run, join
from likeliest._inference.diagnostics import stickiness
from likeliest._inference.reference import Reference
from likeliest._inference.target import Target
from likeliest._runtime.kernel import kernel
from likeliest._runtime.seeds import as_key, key_bits

_BLOCK = 100
_MOST_REPEATS = 3


def _functions(
    target: Target, reference: Reference, position: Array, bits: Array, acceptance: Array, num_warmup: int
) -> tuple[Any, Any]:
    init, step = hmc(lambda white: -target.log_density(reference.colour(white)), algo="NUTS")
    is_dense = target.dimension <= num_warmup // 10
    return init(
        position,
        num_warmup,
        target_accept_prob=acceptance,
        dense_mass=is_dense,
        trajectory_length=None,
        rng_key=as_key(bits),
    ), step


@kernel
def _start(
    target: Target, reference: Reference, position: Array, bits: Array, acceptance: Array, *, num_warmup: int
) -> Any:
    return _functions(target, reference, position, bits, acceptance, num_warmup)[0]


@kernel
def _advance(
    target: Target, reference: Reference, start: Any, counts: Array, acceptance: Array, *, num_warmup: int
) -> tuple[Any, Array, Array]:
    num_draws, repeats = counts
    _, step = _functions(target, reference, start.z, jnp.zeros(2, np.uint32), acceptance, num_warmup)

    def transition(index: Array, carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
        state, positions, stats = carry
        state, row = step(state), index // repeats
        latest = jnp.stack([-state.potential_energy, state.energy, state.adapt_state.step_size])
        summed = stats[row, 3:] + jnp.stack([state.accept_prob / repeats, state.diverging, state.num_steps])
        return state, positions.at[row].set(state.z), stats.at[row].set(jnp.append(latest, summed))

    empty = jnp.zeros((_BLOCK, target.dimension)), jnp.zeros((_BLOCK, 6))
    state, positions, stats = jax.lax.fori_loop(0, num_draws * repeats, transition, (start, *empty))
    return state, reference.colour(positions), stats


def run_nuts(
    target: Target,
    reference: Reference,
    starts: np.ndarray,
    counts: tuple[int, int, int],
    acceptance: float,
    rng: np.random.Generator,
    progress: Progress,
) -> Run:
    """One chain from each start, in the reference's coordinates. ``counts`` are of warm-up, draws and thinning."""
    num_warmup, num_samples, thinning = counts
    states = [
        _start(target, reference, white, key_bits(rng), acceptance, num_warmup=num_warmup)
        for white in reference.whiten(starts)
    ]

    def run(num_draws: int, repeats: int) -> Run:
        runs = []
        for start in range(0, num_draws, _BLOCK):
            count = min(_BLOCK, num_draws - start)
            results = (
                _advance(target, reference, state, np.array([count, repeats]), acceptance, num_warmup=num_warmup)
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
        warmup = run(num_warmup, 1).points
        if num_warmup >= 100:
            repeats = int(
                np.clip(
                    np.round(np.log(0.2) / np.log(np.clip(stickiness(warmup[num_warmup // 2 :]), 0.01, 0.99))),
                    1,
                    _MOST_REPEATS,
                )
            )
    return run(num_samples, repeats * thinning)
