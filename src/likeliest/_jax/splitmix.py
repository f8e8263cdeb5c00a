"""SplitMix64 (Steele, Lea and Flood, 2014) as a JAX generator.

Each number is a hash of the key and a counter, at the cost of two multiplications. JAX's default takes
several times as long to run, and to compile.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import define_prng_impl

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FOR_SPLITTING, _FOR_FOLDING = np.uint64(0xD1B54A32D192ED03), np.uint64(0x8CB92BA72F3D8DD7)


def _mix(z: Array) -> Array:
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


def numbers_at(state: Any, positions: Any) -> Any:
    """The numbers at these positions in a state's stream. Both are uint64 arrays, of NumPy or of JAX."""
    return _mix(_mix(state) + (positions + 1) * _INCREMENT)


def _stream(state: Array, shape: tuple[int, ...]) -> Array:
    return numbers_at(state, lax.iota(np.uint64, math.prod(shape)).reshape(shape))


def _state(key: Array) -> Array:
    return lax.bitcast_convert_type(key, np.uint64)


def _key(state: Array) -> Array:
    return lax.bitcast_convert_type(state, np.uint32)


SPLITMIX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _key(seed.astype(np.uint64)),
    split=lambda key, shape: _key(_stream(_state(key) ^ _FOR_SPLITTING, shape)),
    random_bits=lambda key, width, shape: (_stream(_state(key), shape) >> (64 - width)).astype(f"uint{width}"),
    fold_in=lambda key, data: _key(_mix(_mix(_state(key) ^ _FOR_FOLDING) + jnp.uint64(data) * _INCREMENT)),
    name="likeliest_splitmix64",
    tag="mix",
)
