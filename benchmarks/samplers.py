"""A million draws from a bare CDF, against SciPy's generic sampler and its polynomial inversion."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from scipy import stats
from scipy.stats.sampling import NumericalInversePolynomial
from timing import compare, heading, report, side_by_side

import likeliest as lk

DRAWS, GENERIC_DRAWS = 10**6, 200


def logistic(x):
    return (1 + math.tanh(x / 2)) / 2


# The CDF for JAX, then the CDF and the density with `math`, which is the fastest form for SciPy's scalar calls.
LAWS = {
    "logistic": (jax.nn.sigmoid, logistic, lambda x: math.exp(-abs(x)) / (1 + math.exp(-abs(x))) ** 2),
    "normal": (ndtr, lambda x: math.erfc(-x / math.sqrt(2)) / 2, lambda x: math.exp(-x * x / 2)),
    "Cauchy": (
        lambda x: 0.5 + jnp.arctan(x) / jnp.pi,
        lambda x: 0.5 + math.atan(x) / math.pi,
        lambda x: 1 / (1 + x * x),
    ),
}


def ours(cdf):
    """Each call has a new location, so that no set-up is remembered from the one before."""
    shifts, key = itertools.count(1), jax.random.key(0)

    def draw():
        shift = next(shifts) * 1e-9
        return lk.distributions.InverseTransform(lambda x: cdf(x - shift)).sample(key, (DRAWS,)).block_until_ready()

    return draw


def generic(cdf):
    law = type("Law", (stats.rv_continuous,), {"_cdf": lambda self, x: cdf(np.asarray(x).item())})()
    return lambda: law.rvs(size=GENERIC_DRAWS, random_state=np.random.default_rng(0))


def polynomial(density):
    """It needs the density, and by default stops at an error of 1e-10 in the level, where ours is about 1e-15."""
    law = type("Law", (), {"pdf": staticmethod(density)})()
    return lambda: NumericalInversePolynomial(law, center=0.0, random_state=np.random.default_rng(0)).rvs(DRAWS)


def main():
    heading("A million draws from a CDF, against `rv_continuous` (extrapolated)")
    for name, (cdf, scalar_cdf, _) in LAWS.items():
        first, warm, peer = side_by_side(ours(cdf), generic(scalar_cdf))
        report(name, first, warm, peer * DRAWS / GENERIC_DRAWS, 1000)
    heading("The same, set-up included, against `NumericalInversePolynomial`")
    for name, (cdf, _, density) in LAWS.items():
        compare(name, ours(cdf), polynomial(density), 1)


if __name__ == "__main__":
    main()
