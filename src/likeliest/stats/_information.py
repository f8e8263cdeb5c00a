"""The Fisher information of a NumPyro model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from likeliest._data.checks import check_count
from likeliest._jax.precision import require_float64
from likeliest._jax.seeds import Seed, read_seed
from likeliest.stats._expectation import by_formula, by_quadrature, by_simulation
from likeliest.stats._parametric import Parametric
from likeliest.stats._regularity import require_nonsingular, require_regular

NUM_DRAWS = 2**20
_MOST_DRAWS = 10**10


def fisher_information(
    model: Any, params: Mapping[str, Any], *, example: Any = None, num_draws: int = NUM_DRAWS, seed: Seed = 0
) -> pd.DataFrame:
    """The Fisher information that one observation carries about a model's parameters.

    Parameters
    ----------
    model
        A NumPyro model whose arguments are the data, or a ``Hypothesis``. Priors are not counted, but their
        supports are the parameter space.
    params
        The value of each latent ``numpyro.sample`` site, on the scale on which the model uses it. A ``numpyro.param``
        site is a parameter if it is named here, and is otherwise held at its initial value.
    example
        A sample that shows the shape of an observation or holds covariates, over whose rows the information is
        averaged. A ``Hypothesis`` brings its own example or reference.
    num_draws, seed
        How many observations to simulate, at most 1e10, and from what seed, where no exact method applies.

    Returns
    -------
    pandas.DataFrame
        In the order of ``params``, with labels such as ``"rate"`` and ``"w[0]"``. A simplex is described by all but
        its last entry, and a covariance matrix or Cholesky factor by its lower triangle. ``attrs["method"]`` is
        ``"formula"``, ``"quadrature"`` or ``"simulate"``, and ``attrs["standard_error"]`` holds the Monte Carlo
        error of each entry, as nested lists.

    Raises
    ------
    ValueError
        If the information is singular, or the model is not regular: a parameter is on its boundary, or moves the
        support of the observations.

    Notes
    -----
    The information is the variance of the score, which needs no second derivative of the density. It is exact for
    Gaussian, gamma, beta, Dirichlet, exponential, Poisson and binomial observations of any shape, and for any other
    scalar observation with up to 1,024 distinct rows of covariates.

    Examples
    --------
    >>> import likeliest as lk
    >>> import numpyro, numpyro.distributions as dist
    >>> def noisy(x=None):
    ...     loc = numpyro.sample("loc", dist.Normal(0, 10))
    ...     scale = numpyro.sample("scale", dist.HalfNormal(10))
    ...     numpyro.sample("x", dist.Normal(loc, scale), obs=x)
    >>> lk.stats.fisher_information(noisy, {"loc": 1.0, "scale": 2.0})
            loc  scale
    loc    0.25    0.0
    scale  0.00    0.5
    """
    require_float64()
    num_draws, rng = check_count("num_draws", num_draws), np.random.default_rng(read_seed(seed))
    if num_draws > _MOST_DRAWS:
        raise ValueError(f"num_draws must be at most {_MOST_DRAWS:,}, not {num_draws:,}.")
    parametric = Parametric(model, params, example)
    require_regular(parametric, parametric.theta)
    return information_of(parametric, num_draws, rng)


def information_of(model: Parametric, num_draws: int, rng: np.random.Generator) -> pd.DataFrame:
    """The information of a regular model, by the most exact means that applies."""
    errors = np.zeros((len(model.theta),) * 2)
    if (matrix := by_formula(model)) is not None:
        method = "formula"
    elif (matrix := by_quadrature(model)) is not None:
        method = "quadrature"
    else:
        method, (matrix, errors) = "simulate", by_simulation(model, num_draws, rng)
    if not np.isfinite(matrix).all():
        raise ValueError(
            "The model is not regular at params: its Fisher information is infinite or undefined, or overflows. "
            "Rescale any parameter whose units are extreme."
        )
    require_nonsingular(model, matrix)
    table = pd.DataFrame((matrix + matrix.T) / 2, index=model.labels, columns=model.labels)
    table.attrs.update(method=method, standard_error=errors.tolist())  # pandas cannot concatenate with arrays here
    return table
