"""Normal draws by the transform of Box and Muller."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.tree_util import Partial

from likeliest._jax.precision import require_float64
from likeliest._jax.variates import open_uniform
from likeliest._jax.vector_math import sin_pi
from likeliest._laws.protocol import Shape
from likeliest.distributions._staging import fast_key, staged


class BoxMuller(dist.Normal):
    """A ``Normal`` that is drawn from by the transform of Box and Muller (1958).

    Two uniforms give the independent normals ``sqrt(-2 log U1) cos(2 pi U2)`` and
    ``sqrt(-2 log U1) sin(2 pi U2)``. Both are used, as consecutive draws. No uniform is 0 or 1,
    so every draw is finite, and lies within 8.6 standard deviations of the mean.

    Parameters
    ----------
    loc, scale
        The mean and the standard deviation.

    Examples
    --------
    >>> import jax, likeliest as lk
    >>> draws = lk.distributions.BoxMuller(10.0, 2.0).sample(jax.random.key(0), (100_000,))
    >>> print(f"{draws.mean():.1f} {draws.std():.1f}")
    10.0 2.0
    """

    def bulk_sampler(self) -> Callable[[Array, Shape], Array]:
        """``sample`` as a pytree."""
        require_float64()
        return Partial(_sample, self.loc, self.scale)

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        return self.bulk_sampler()(key, tuple(sample_shape))


def _sample(loc: Any, scale: Any, key: Array, sample_shape: Shape) -> Array:
    return _draw(loc, scale, key, shape=sample_shape + jnp.broadcast_shapes(jnp.shape(loc), jnp.shape(scale)))


@staged
def _draw(loc: Any, scale: Any, key: Array, *, shape: Shape) -> Array:
    count = math.prod(shape)
    pairs = normal_pairs(*open_uniform(fast_key(key), (2, -(-count // 2))))
    return loc + scale * pairs.ravel()[:count].reshape(shape)


def normal_pairs(first: Array, second: Array) -> Array:
    """Two normals, on a new last axis, from each two uniforms."""
    turn = 1 - 2 * second  # the angle is pi (1 - turn), which is folded into the range of the fast sine
    cosine, sine = sin_pi(jnp.abs(turn) - 0.5), jnp.sign(turn) * sin_pi(jnp.minimum(jnp.abs(turn), 1 - jnp.abs(turn)))
    radius = jnp.sqrt(-2 * jnp.log(first))
    return jnp.stack([radius * cosine, radius * sine], -1)
