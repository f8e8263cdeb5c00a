"""Rejection sampling and gamma draws, for a whole array at once."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

_GROUP = 8


def open_uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """Uniform draws that are never 0 or 1."""
    return jax.random.uniform(key, shape) + 2.0**-53


def until_accepted(propose: Callable[..., Array], key: Array, wanted: Array, *parameters: Array) -> Array:
    """Rejection sampling of the ``wanted`` elements; ``propose(key, *parameters)`` is NaN where it rejects.

    After one proposal each, few elements are left, so each small group gets one more in a round.
    """
    size = -(-wanted.size // _GROUP) * _GROUP
    flat = [jnp.pad(array.ravel(), (0, size - wanted.size)) for array in (wanted, *parameters)]
    first = jnp.where(flat[0], propose(jax.random.fold_in(key, 0), *flat[1:]), jnp.inf)
    grouped = [array.reshape(_GROUP, -1) for array in flat[1:]]

    def of_first_gap(values: Array, rows: Array) -> Array:
        return functools.reduce(
            lambda later, i: jnp.where(jnp.isnan(values[i]), rows[i], later), reversed(range(_GROUP)), rows[0]
        )

    def again(state: tuple[Array, Array]) -> tuple[Array, Array]:
        attempt, values = state
        position = jnp.arange(_GROUP)[:, None]
        proposals = propose(jax.random.fold_in(key, attempt), *(of_first_gap(values, rows) for rows in grouped))
        return attempt + 1, jnp.where(
            (position == of_first_gap(values, position)) & jnp.isnan(values), proposals, values
        )

    values = lax.while_loop(lambda state: jnp.isnan(state[1].sum()), again, (jnp.uint32(1), first.reshape(_GROUP, -1)))[
        1
    ]
    return jnp.where(wanted, values.ravel()[: wanted.size].reshape(wanted.shape), jnp.nan)


def gamma(key: Array, concentration: Array, log_space: bool = False) -> Array:
    """Unit-rate gamma draws (Marsaglia and Tsang, 2000). The key's axes lead those of ``concentration``."""
    if key.ndim:
        return jax.vmap(functools.partial(gamma, log_space=log_space))(key, concentration)
    shape, is_small = concentration.shape, concentration < 1
    centre = jnp.where(is_small, concentration + 1, concentration) - 1 / 3

    def propose(key: Array, centre: Array) -> Array:
        normal_key, uniform_key = jax.random.split(key)
        normal = jax.random.normal(normal_key, centre.shape)
        cube = (1 + normal * lax.rsqrt(9 * centre)) ** 3
        bound = normal**2 / 2 + centre * (1 - cube + jnp.log(cube))
        return jnp.where(jnp.log(open_uniform(uniform_key, centre.shape)) < bound, centre * cube, jnp.nan)

    main_key, shrink_key = jax.random.split(key)
    draws = until_accepted(propose, main_key, (concentration >= 0) & (concentration < jnp.inf), centre)

    def shrink(draws: Array) -> Array:
        log_factor = jnp.where(is_small, jnp.log(open_uniform(shrink_key, shape)) / concentration, 0.0)
        return draws + log_factor if log_space else draws * jnp.exp(log_factor)

    return lax.cond(is_small.any(), shrink, lambda draws: draws, jnp.log(draws) if log_space else draws)
