import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

from likeliest.distributions._accept_reject import AcceptReject
from likeliest.distributions._box_muller import BoxMuller
from likeliest.distributions._faults import fault_where, refuse
from likeliest.distributions._inverse_transform import InverseTransform
from likeliest.distributions._staging import set_up


@pytest.mark.parametrize(
    "make",
    [BoxMuller, lambda: InverseTransform(jax.nn.sigmoid), lambda: AcceptReject(jnp.negative, dist.Exponential())],
)
@pytest.mark.parametrize("shape", [(10**12,), (10**6, 10**6)])
def test_absurd_sample_shapes_are_refused(make, shape):
    with pytest.raises(ValueError, match="the limit is 1,000,000,000"):
        make().sample(jax.random.key(0), shape)


def test_a_set_up_is_thorough_and_remembered_only_for_known_numbers():
    double = set_up(lambda x, *, thorough: 2 * x + thorough)
    first = double(np.ones(2))
    assert first.tolist() == [3, 3] and double(np.ones(2)) is first
    assert double(np.zeros(2)).tolist() == [1, 1] and double(np.ones((1, 2))).shape == (1, 2)
    assert jax.jit(double)(np.ones(2)).tolist() == [2, 2]
    assert jax.jit(lambda: double(np.ones(2)))().tolist() == [3, 3]


def test_the_first_fault_is_raised_with_the_figures_of_its_first_place():
    def checked(x):
        return refuse([fault_where(x < 0, "negative: {}", x), fault_where(x > 9, "large: {}", x)], x)

    rows = jnp.array([[1.0, 2, 3], [10, -1, -2]])
    np.testing.assert_array_equal(jax.jit(checked)(rows[0]), rows[0])
    for run in (checked, jax.jit(jax.vmap(checked))):
        with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="negative: -1.0"):
            jax.block_until_ready(run(rows))
