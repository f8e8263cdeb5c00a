"""The Bayes rule for the paper's loss: the chance that a sample is the best one, with the parameters drawn too."""

from collections.abc import Sequence

import numpy as np

from likeliest._data.rows import Rows
from likeliest._hypothesis.pool import Pool
from likeliest._hypothesis.predictive import BATCHES, CHUNK
from likeliest._hypothesis.weighted import log_density_sums, weighted_log_density
from likeliest._numerics.ties import rounding
from likeliest.criteria._criterion import Entropy
from likeliest.criteria._predictive import SharedParameters
from likeliest.criteria._scores import Scores
from likeliest.criteria._tally import mean_of_values

_CONTESTS, _MOST_NUMBERS = 2**15, 2**22


class Posterior(SharedParameters):
    """``"posterior"``: the probability that the sample is the best candidate.

    Standard errors and the confidence set are those of the mean over rows and theta of log p(x given theta).
    """

    name = "posterior"
    ranks_by_chance = True
    scores_together = False

    def _with_offsets(self, samples: Sequence[Rows], entropy: Entropy, offsets: np.ndarray) -> Scores:
        rng, family, count = np.random.default_rng(entropy), self.law.model, samples[0].replicates
        slabs = [self.fits.draws] if self.fits else [slab.for_samples(count) for slab in Pool(self.law, rng).slabs]
        by_row = [sum(weighted_log_density(family, draws, rows.stacked) for draws in slabs) for rows in samples]
        # As (replicates, samples, values of the parameters).
        first, second = np.concatenate(
            [np.stack([log_density_sums(family, draws, rows.stacked, 2) for rows in samples], 2) for draws in slabs], -1
        )
        weights = np.exp(np.hstack([draws.log_weights for draws in slabs]))
        is_possible = np.isfinite(second) & (weights[:, None] > 0)
        scores = mean_of_values(
            [np.where(some[:, None], own, -np.inf) for own, some in zip(by_row, is_possible.any(2).T)]
        )
        scores = scores._replace(value=scores.value + offsets)

        sizes, values = np.array([[rows.size] for rows in samples]), weights.shape[1]
        repeats = max(min(_CONTESTS // np.count_nonzero(weights[0]), _MOST_NUMBERS // (values * len(samples))), 1)
        noise = rng.standard_t(np.maximum(sizes - 1, 1), (repeats, len(samples), values))
        wins = np.array([_wins(*own, sizes, noise) for own in zip(first, second, is_possible, weights, offsets)])
        chances = np.array([_shared_by_twins(*own) for own in zip(wins, scores.value, scores.error, scores.pieces)])
        if self.fits:
            return scores._replace(chances=chances)
        # What all the samples share at a draw cancels in any comparison of them.
        means = np.where(is_possible, first / sizes, 0)
        centred = np.where(is_possible, means - means.mean(1, keepdims=True), 0).reshape(
            count, len(samples), -1, BATCHES, CHUNK
        )
        contested = is_possible.any(1).reshape(count, 1, -1, BATCHES, CHUNK).sum((2, 4))
        by_batch = centred.sum((2, 4)) / np.maximum(contested, 1)
        return scores._replace(chances=chances, monte_carlo_error=by_batch.std(-1, ddof=1) / np.sqrt(BATCHES))


def _wins(
    first: np.ndarray,
    second: np.ndarray,
    is_possible: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    sizes: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """The weight of the contests that each sample wins, with the expected scores drawn from their posterior.

    ``first`` and ``second`` are the sums of its log densities, and of their squares, at each value of the parameters.
    """
    first, second = np.where(is_possible, first, 0), np.where(is_possible, second, 0)
    variances = np.maximum(second - first**2 / sizes, 0) / np.maximum(sizes - 1, 1)
    # A sample that shows no spread of its own is given that of all the rows together.
    together = np.maximum(second.sum(0) / sizes.sum() - (first.sum(0) / sizes.sum()) ** 2, 0)
    scales = np.sqrt(np.where(variances > 1e-13 * second / sizes, variances, together) / sizes) + rounding(
        first / sizes
    )
    drawn = np.where(is_possible, first / sizes + offsets[:, None], -np.inf) + scales * noise
    return ((drawn == drawn.max(1, keepdims=True)).sum(0) * is_possible) @ weights


def _shared_by_twins(wins: np.ndarray, *traits: np.ndarray) -> np.ndarray:
    """Wins as probabilities, which are equal for samples that are alike in every trait."""
    twins = np.unique(np.round(np.clip(traits, -1e200, 1e200), 10), axis=1, return_inverse=True)[1].ravel()
    return (np.bincount(twins, wins) / np.bincount(twins))[twins] / max(wins.sum(), 1e-300)
