import subprocess
import sys

import jax
import numpyro.distributions as dist
import pytest

import likeliest as lk

AFTER_32_BIT_NUTS = """
import jax, numpy as np, numpyro, numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

centre = np.array([0.1, 0.2])
def fit():
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal()), 1), obs=centre)
def hypothesis(x):
    numpyro.sample("x", dist.Normal(centre, 1).to_event(1), obs=x)

mcmc = MCMC(NUTS(fit), num_warmup=2, num_samples=2, progress_bar=False)
mcmc.run(jax.random.key(0))
import likeliest as lk
score = lk.assign([np.zeros((3, 2)), np.ones((3, 2))], hypothesis).scores[0]
assert abs(score + np.log(2 * np.pi) + 0.025) < 1e-14, score
"""


@pytest.mark.slow
def test_float64_after_a_32_bit_run():
    assert subprocess.run([sys.executable, "-c", AFTER_32_BIT_NUTS]).returncode == 0


def test_calls_refuse_if_64_bit_mode_is_turned_off():
    with jax.enable_x64(False), pytest.raises(ValueError, match="64-bit mode"):
        lk.assign([[0.0], [1.0]], dist.Normal())


DEVICES_AFTER_IMPORT = """
import numpyro, jax, likeliest as lk
for module in (lk, lk.stats, lk.distributions):
    for name in module.__all__:
        getattr(module, name)
numpyro.set_host_device_count(4)
assert jax.device_count() == 4
"""


@pytest.mark.slow
def test_importing_does_not_start_the_backend():
    assert subprocess.run([sys.executable, "-c", DEVICES_AFTER_IMPORT]).returncode == 0
