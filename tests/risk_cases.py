"""Problems whose risk is known by other means."""

import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import Exponential, Gamma, Geometric, Normal, Poisson, StudentT


def fisher(dimension, *distances):
    laws = [dist.MultivariateNormal(d * np.eye(dimension)[0], np.eye(dimension)) for d in (0, *distances)]
    return laws[0], laws[1:]


def unknown_mean(x=None):
    numpyro.sample("x", Normal(numpyro.sample("mean", Normal(0, 1)), 1), obs=x)


FOUR = Normal(0, 1), [Normal(0, 1), Normal(0.5, 1), Normal(0, 1.3), Normal(0.3, 1.2)]
GAMMAS = Exponential(1), [Gamma(2, 2), Gamma(3, 2)]
COUNTS = Geometric(0.3), [Poisson(2), Poisson(3)]
ROBUST = StudentT(4), [Normal(0.2, 1), Normal(0.7, 1.1)]

# The problems of the reference table, in its order.
REFERENCE_PROBLEMS = [
    *[fisher(1, 0, 2)] * 3,
    *[fisher(2, 0.5, 1)] * 2,
    fisher(3, 1, 2),
    *[FOUR] * 2,
    (Normal(0, 1), [Normal(0.2, 1), Normal(0.8, 1)]),
    *[GAMMAS] * 2,
    COUNTS,
    (COUNTS[0], COUNTS[1][::-1]),
    COUNTS,
    *[ROBUST] * 3,
    (Normal(0, 1), [StudentT(5), Normal(1.5, 1)]),
    (Normal(0, 1), [StudentT(8), Normal(2, 1)]),
    (Normal(0, 1), [unknown_mean, unknown_mean]),
]
