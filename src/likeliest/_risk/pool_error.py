"""What the Monte Carlo error of a predictive density adds to the error of the risk."""

import contextlib

import numpy as np
from scipy.special import ndtri_exp

from likeliest._hypothesis.candidates import Pilot
from likeliest._hypothesis.predictive import BATCHES
from likeliest._hypothesis.simulate import draw_independent
from likeliest._laws.protocol import CannotSimulate, Law
from likeliest._numerics.atoms import jackknife_error
from likeliest._numerics.contest import Chance
from likeliest._risk.problem import Problem

_ROWS = 2048
_T_QUANTILE = 2.365  # at 97.5%, for a jackknife over eight batches


def with_pool_error(problem: Problem, chance: Chance) -> Chance:
    """Widen the interval by how far the gaps in expected score could be off, through the slope of a normal tail.

    A user's own draws define their predictive density, so it has no error.
    """
    versions, belief = problem.hypothesis.versions, getattr(problem.as_read, "belief", None)
    if not versions or not belief or (belief.draws is not None and not belief.is_fitted):
        return chance
    if problem.has_priors or not -np.inf < chance.log_value < 0:
        return chance
    scores = problem.expected_scores
    rival = np.where(problem.is_best, -np.inf, scores).argmax()
    if problem.is_best[rival]:
        return chance
    shifts = np.zeros((len(problem.candidates), 2 + BATCHES))
    for index in (scores.argmax(), rival):
        candidate = problem.candidates[index]
        with contextlib.suppress(CannotSimulate):
            if isinstance(candidate, Law):
                rows = draw_independent(candidate.sampler(), dict(candidate.columns), _ROWS, np.random.default_rng(0))
            else:
                assert isinstance(candidate, Pilot)
                rows = {name: column[:: -(-len(column) // _ROWS)] for name, column in candidate.rows.items()}
            found = versions(rows)
            found = found[np.isfinite(found).all(1)]
            shifts[index] = (found - found[:, :1]).sum(0) / max(len(found), 1)
    share = jackknife_error(shifts[scores.argmax()] - shifts[rival]) / (scores.max() - scores[rival])
    z = max(-ndtri_exp(chance.log_value), 0.1)
    margin = _T_QUANTILE * share * z * (z + np.hypot(z, 2)) / 2
    below, above = chance.log_value - chance.log_low, chance.log_high - chance.log_value
    low, high = chance.log_value - np.hypot(below, margin), chance.log_value + np.hypot(above, margin)
    return Chance(chance.log_value, float(low), min(float(high), 0.0))
