"""Typicality when each simulated sample has its own draw of the parameters."""

from collections.abc import Sequence

import jax
import numpy as np

from likeliest._hypothesis.pool import Pool
from likeliest._hypothesis.simulate import draw_many_parameters
from likeliest._jax.compiling import compiled
from likeliest._jax.seeds import as_key, key_bits
from likeliest._laws.evaluate import pad_rows
from likeliest._laws.family import RowDensity, RowSampler, available
from likeliest._laws.protocol import CannotSimulate, Parameters, Rows
from likeliest._numerics.ties import rounding
from likeliest._selection.typicality import Typicality

_REPLICATES, _MOST_ROWS, _BLOCK = 1000, 128, 8192


@compiled
def _draw(
    density: RowDensity, sampler: RowSampler, parameters: Parameters, covariates: Rows, bits: jax.Array
) -> tuple[Rows, jax.Array]:
    """One row for each value of the parameters, and its log density there."""
    rows = jax.vmap(sampler.draw_one)(parameters, jax.random.split(as_key(bits), _BLOCK), covariates)
    return rows, jax.vmap(lambda one, row: density(one, {name: value[None] for name, value in row.items()})[0])(
        parameters, rows
    )


def _simulate(pool: Pool, size: int, covariates: Rows, rng: np.random.Generator) -> np.ndarray:
    """Predictive scores as (2, replicates, rows), without and with the true parameters among the draws.

    The first is too low on average and the second too high, so their gap shows the error.
    """
    family, scores = pool.family, []
    drawn = draw_many_parameters(family, _REPLICATES, rng)
    count = len(next(iter(covariates.values()))) if covariates else size
    chosen = np.array([rng.choice(count, size, replace=False) for _ in range(_REPLICATES)]).ravel()
    for start in range(0, len(chosen), _BLOCK):
        place = np.arange(start, min(start + _BLOCK, len(chosen)))
        parameters = {name: pad_rows(v[place // size], _BLOCK).astype(v.dtype) for name, v in drawn.items()}
        given = {name: pad_rows(column[chosen[place]], _BLOCK) for name, column in covariates.items()}
        rows, own = jax.device_get(_draw(pool.density, available(family.row_sampler), parameters, given, key_bits(rng)))
        others = pool.versions({name: column[: len(place), None] for name, column in rows.items()})[:, 0]
        scores.append([others, np.logaddexp(others, own[: len(place)] - np.log(pool.size))])
    return np.nan_to_num(np.hstack(scores), nan=-1e100, neginf=-1e100, posinf=1e100).reshape(2, _REPLICATES, size)


def typicality_under_priors(
    pool: Pool, scores: np.ndarray, sizes: np.ndarray, covariates: Sequence[Rows], entropy: tuple[int, ...]
) -> Typicality:
    """The two-sided p-value of each predictive score."""
    rng, result, simulated = np.random.default_rng([1, *entropy]), np.zeros((3, len(scores))), None
    for index in np.flatnonzero(np.isfinite(scores)).tolist():
        own, n = covariates[index] if pool.family.covariates else {}, sizes[index]
        try:
            if own or simulated is None:
                with np.errstate(invalid="ignore"):
                    simulated = _simulate(pool, min(n if own else sizes.max(), _MOST_ROWS), own, rng)
        except CannotSimulate as reason:
            return Typicality.unknown(len(scores), str(reason))
        means = simulated[..., :n].mean(2)
        if n > _MOST_ROWS:  # a longer sample has less of the noise within it, and as much of that between samples
            centre, total = means.mean(1, keepdims=True), means.var(1, keepdims=True)
            surplus = simulated.var(2, ddof=1).mean(1, keepdims=True) * (1 / _MOST_ROWS - 1 / n)
            least = surplus * _MOST_ROWS / (n - _MOST_ROWS)
            means = centre + (means - centre) * np.sqrt(np.maximum(total - surplus, least) / np.maximum(total, 1e-300))
        slack = rounding(scores[index])
        below, above = (means <= scores[index] + slack).sum(1), (means >= scores[index] - slack).sum(1)
        tails = (np.minimum(below, above) + 1) / (_REPLICATES + 1)
        error = np.hypot(
            2 * np.sqrt(tails.mean() * max(1 - tails.mean(), 0) / _REPLICATES), np.ptp(below) / _REPLICATES
        )
        result[:, index] = min(2 * tails.mean(), 1), error, above.sum() < below.sum()
    return Typicality(result[0], result[1], result[2] > 0)
