"""The variance of the score, by three means. The exact ones give None for a model that they do not fit."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import expit

from likeliest._data.rows import Columns, length, take
from likeliest._jax.compiling import compiled
from likeliest._jax.traced import Traced, trace
from likeliest._laws.evaluate import as_points, row_width, rows_within
from likeliest._laws.supports import unwrap
from likeliest._numerics.blocks import map_blocks
from likeliest._numerics.quadrature import scalar_points
from likeliest.stats._parametric import Parametric

_NATURAL_FAMILIES = (dist.BernoulliProbs, dist.BinomialProbs, dist.Exponential, dist.Poisson)
_MOST_INTEGRALS = 1024
_MEAN_SCORE_TOLERANCE = 1e-6


def _block_size(model: Parametric) -> int:
    """How many rows are differentiated at once."""
    return min(rows_within(2**20, len(model.theta) + row_width(model.law.columns)), 2048)


def _design(model: Parametric) -> tuple[Columns, np.ndarray]:
    """The distinct rows of covariates, and the share of each."""
    if not model.covariates:
        return {}, np.ones(1)
    flat = as_points(model.covariates, {name: model.law.columns[name] for name in model.covariates})
    _, first, counts = np.unique(flat, axis=0, return_index=True, return_counts=True)
    return take(model.covariates, first), counts / len(flat)


def by_formula(model: Parametric) -> np.ndarray | None:
    """The curvature of the Kullback-Leibler divergence, where each observed site has a formula for that."""
    observed = dict(model.family.density.observed)

    def divergence(centre: jax.Array, theta: jax.Array, row: Columns) -> jax.Array | None:
        here, there, total = model.sites(centre, row), model.sites(theta, row), jnp.zeros(())
        for site in observed:
            first, second = (unwrap(sites[site]["fn"], masks=False) for sites in (here, there))
            each = _divergence(first, second)
            if each is None or model.family.reading.hidden:
                return None
            total += each.mean() * (jnp.size(here[site]["value"]) / math.prod(first.event_shape))
        return total

    traced = trace(divergence, model.theta, model.theta, model.blank)
    sources = traced.sources("", "", {name: name for name in model.blank})
    if sources is None or sources & set(observed.values()):  # one site's law depends on another's value
        return None
    design, shares = _design(model)
    size = max(_block_size(model) // len(model.theta), 8) if design else 1
    information, shares = np.zeros((len(model.theta),) * 2), np.pad(shares, (0, -len(shares) % size))
    for block in np.arange(len(shares)).reshape(-1, size):
        rows = {name: column.take(block, axis=0, mode="clip") for name, column in design.items()}
        information += np.asarray(_curvature(traced, model.theta, model.blank, rows, shares[block]))
    return information


def _divergence(first: dist.Distribution, second: dist.Distribution) -> jax.Array | None:
    """The divergence between neighbours in one family, to second order."""
    if type(first) in (dist.BernoulliLogits, dist.BinomialLogits):  # 1 - p would lose its digits as p nears 1
        variance = getattr(first, "total_count", 1) * expit(first.logits) * expit(-first.logits)
        return (second.logits - first.logits) ** 2 * variance / 2
    if type(first) in _NATURAL_FAMILIES:
        return (second.mean - first.mean) ** 2 / jnp.where(first.variance > 0, 2 * first.variance, 1)
    if type(first) in (dist.MultivariateNormal, dist.LowRankMultivariateNormal):
        first, second = (dist.MultivariateNormal(law.mean, scale_tril=law.scale_tril) for law in (first, second))
    if type(first) is dist.Beta:  # the second derivative of JAX's betaln is wrong where its arguments are equal
        shapes = (jnp.broadcast_arrays(law.concentration1, law.concentration0) for law in (first, second))
        first, second = (dist.Dirichlet(jnp.stack(pair, -1, dtype=float)) for pair in shapes)
    has_formula = type(first) in (dist.Normal, dist.MultivariateNormal, dist.Gamma, dist.Dirichlet)
    return dist.kl_divergence(first, second) if has_formula else None


@compiled
def _curvature(divergence: Traced, centre: jax.Array, blank: Columns, rows: Columns, weights: jax.Array) -> jax.Array:
    def total(theta: jax.Array) -> jax.Array:
        return jax.vmap(lambda row, weight: weight * divergence(centre, theta, blank | row))(rows, weights).sum()

    return jax.hessian(total)(centre)


@compiled
def _score_block(log_density: Any, theta: jax.Array, rows: Columns) -> jax.Array:
    """Each row's log density, then its score. Forward mode is not upset by NaN in a branch that is not taken."""
    scores, values = jax.jacfwd(lambda theta: (log_density(theta, rows),) * 2, has_aux=True)(theta)
    return jnp.column_stack([values, scores])


def by_quadrature(model: Parametric) -> np.ndarray | None:
    """An integral or a sum over a scalar observation, for each distinct row of covariates."""
    responses = {name: shape for name, shape in model.law.columns.items() if name not in model.covariates}
    design, shares = _design(model)
    if row_width(responses) > 1 or len(shares) > _MOST_INTEGRALS:
        return None
    information = np.zeros((len(model.theta),) * 2)
    for index, share in enumerate(shares):
        found = _given_covariates(model, *responses, covariates=take(design, [index]))
        if found is None:
            return None
        information += share * found
    return information


def _given_covariates(model: Parametric, response: str, *, covariates: Columns) -> np.ndarray | None:
    size, shape = _block_size(model), model.law.columns[response]
    fixed = take(covariates, np.zeros(size, int))
    draws = model.law.draw(1, size, np.random.default_rng(0), covariates=fixed).columns[response].ravel()

    def of_block(x: np.ndarray) -> jax.Array:
        return _score_block(model.log_density, model.theta, fixed | {response: x.reshape(size, *shape)})

    def evaluate(x: np.ndarray) -> np.ndarray:
        return map_blocks(of_block, x, size) if len(x) else np.empty((0, len(model.theta) + 1))

    def integrate(function: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, ...] | None:
        """Nodes that suit a function of the score, their weights, and the function's values."""
        none = np.empty(0)
        found = scalar_points(lambda x: function(evaluate(x)[:, 1:]), lambda x: evaluate(x)[:, 0], draws, none, none, 1)
        if found is None:
            return None
        kept = found[0].weights[0] > 1e-40  # further out, derivatives may overflow
        return found[0].x[kept], found[0].weights[0, kept], found[0].scores[kept]

    with np.errstate(all="ignore"):
        spread = np.median(np.abs(np.nan_to_num(evaluate(draws)[:, 1:])), axis=0)
        # The square of a generic combination has every product of scores in it, so its nodes suit them all.
        combination = np.cos(np.arange(len(spread))) / np.where(spread > 0, spread, 1)
        nodes = integrate(lambda scores: (1 + scores @ combination) ** 2)
        if nodes is None:
            return None
        scores, weights = evaluate(nodes[0])[:, 1:], nodes[1]
        information = scores.T * weights @ scores
        return information if _has_mean_zero(weights @ scores, information) else _by_pairs(integrate, combination)


def _by_pairs(integrate: Callable[..., tuple[np.ndarray, ...] | None], units: np.ndarray) -> np.ndarray | None:
    """One integral for each sum of two scores. Near a pole of the density these can be extrapolated; vectors cannot."""
    means, squares = np.zeros((2, len(units), len(units)))
    for i, j in itertools.combinations_with_replacement(range(len(units)), 2):
        nodes = integrate(lambda scores, i=i, j=j: (units[i] * scores[:, i] + units[j] * scores[:, j]) / 2)
        if nodes is None:
            return None
        means[i, j], squares[i, j] = nodes[1] @ nodes[2], nodes[1] @ nodes[2] ** 2
        squares[j, i] = squares[i, j]
        if i == j and not _has_mean_zero(means[i, i], squares[i : i + 1, i : i + 1]):
            return None
    return (2 * squares - np.add.outer(np.diag(squares), np.diag(squares)) / 2) / np.outer(units, units)


def _has_mean_zero(mean: np.ndarray, information: np.ndarray) -> bool:
    """The score of a regular model has mean 0, which checks the quadrature."""
    is_small = np.abs(mean) <= _MEAN_SCORE_TOLERANCE * np.sqrt(np.diag(information))
    return bool(np.isfinite(information).all() and is_small.all())


def by_simulation(model: Parametric, num_draws: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The mean product of scores over at least ``num_draws`` draws, and the standard error of each entry."""
    score = functools.partial(_score_block, model.log_density, model.theta)
    count, total, unit = 0, np.zeros(len(model.theta)), np.ones(len(model.theta))
    products, squares = np.zeros((2, len(total), len(total)))
    for rows in model.law.stream(1, num_draws, rng):
        scores = map_blocks(score, rows, min(_block_size(model), length(rows)))[:, 1:]
        if not np.isfinite(scores).all():
            raise ValueError(
                f"The model is not regular: its log density has no finite derivative in "
                f"{model.labels[np.isfinite(scores).all(0).argmin()]!r} at some of its own draws. "
                "Use less extreme params, if rounding puts draws on a pole of the density."
            )
        if not count:  # in their own units, the scores' fourth powers may underflow or overflow
            unit = np.ldexp(1.0, np.frexp(np.abs(scores).max(0))[1])
        scores = scores / unit
        count, total = count + len(scores), total + scores.sum(0)
        products += scores.T @ scores
        squares += (scores**2).T @ scores**2
    products, squares = products / count, squares / count
    is_biased = np.abs(total) / count > 7 * np.sqrt(np.diag(products) / count) + 1e-14 / unit
    if is_biased.any():
        raise ValueError(
            f"The model is not regular: the score of {model.labels[is_biased.argmax()]!r} does not have mean 0. "
            "Check that it does not move the support, that the density integrates to 1 and agrees with its sampler, "
            "and that no outcome that matters is too rare to be drawn."
        )
    errors = np.sqrt((squares - products**2).clip(0) / (count - 1))
    return products * np.outer(unit, unit), errors * np.outer(unit, unit)
