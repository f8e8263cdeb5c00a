"""Normal draws by the transform of Box and Muller."""

import math

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from likeliest._data.rows import Shape
from likeliest._jax.precision import require_float64
from likeliest._jax.variates import open_uniform
from likeliest.distributions._staging import read_sample_shape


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

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        require_float64()
        shape = self.shape(read_sample_shape(self, sample_shape))
        first, second = open_uniform(key, (2, -(-math.prod(shape) // 2)))
        radius, angle = jnp.sqrt(-2 * jnp.log(first)), 2 * jnp.pi * second
        pairs = jnp.stack([radius * jnp.cos(angle), radius * jnp.sin(angle)], -1)
        return self.loc + self.scale * pairs.ravel()[: math.prod(shape)].reshape(shape)
