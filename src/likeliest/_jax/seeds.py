"""From the ``seed`` that users pass to the generators that the library draws from."""

import functools
from numbers import Integral

import jax
import numpy as np

from likeliest._jax.splitmix import SPLITMIX

Seed = int | jax.Array


def read_seed(seed: Seed) -> tuple[int, ...]:
    """The entropy of an int or a JAX key, as ``numpy.random.default_rng`` takes it.

    ``n``, ``jax.random.key(n)`` and ``jax.random.PRNGKey(n)`` all give the same.
    """
    if isinstance(seed, Integral) and not isinstance(seed, bool):
        return divmod(int(seed) % 2**64, 2**32)
    if isinstance(seed, jax.Array) and jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key) and seed.shape == ():
        seed = jax.random.key_data(seed)
    if isinstance(seed, jax.Array | np.ndarray) and seed.dtype == np.uint32 and seed.shape in ((2,), (4,)):
        return tuple(np.asarray(seed).tolist())
    raise TypeError(f"seed must be an int or one JAX key, not {seed!r}.")


def key_bits(rng: np.random.Generator) -> np.ndarray:
    """Fresh bits for a compiled function, which turns them into a key with :func:`as_key`."""
    return rng.integers(2**32, size=2, dtype=np.uint32)


def as_key(bits: jax.Array) -> jax.Array:
    """A key of the library's own generator."""
    return jax.random.wrap_key_data(bits, impl=SPLITMIX)


def as_standard_key(key: jax.Array) -> jax.Array:
    """A key of JAX's default generator, for users' samplers: ``jax.random.poisson`` accepts no other."""
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), np.uint32), impl="threefry2x32")


@functools.cache
def example_key() -> jax.ShapeDtypeStruct:
    """The type of :func:`as_key`'s result, to trace samplers with."""
    return jax.eval_shape(as_key, np.zeros(2, np.uint32))
