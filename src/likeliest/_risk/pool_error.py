"""What the Monte Carlo error of a predictive density adds to the error of the risk."""

import numpy as np
from scipy.special import ndtri_exp

from likeliest._data.rows import thinned
from likeliest._hypothesis.predictive import BATCHES
from likeliest._numerics.atoms import jackknife_error
from likeliest._numerics.contest import Chance
from likeliest._simulation.problem import Problem

_ROWS = 2048
_T_QUANTILE = 2.365  # at 97.5%, for a jackknife over eight batches


def with_pool_error(problem: Problem, sizes: np.ndarray, chance: Chance) -> Chance:
    """Widen the interval by how far the gaps in expected score could be off, through the slope of a normal tail.

    A user's own draws define their predictive density, so it has no error.
    """
    law, laws = problem.law, problem.score_laws
    if not (laws and law.parameters and law.model.has_known_density and -np.inf < chance.log_value < 0):
        return chance
    leaders = laws.means.argmax(), np.where(problem.is_best(sizes), -np.inf, laws.means).argmax()
    shifts = np.zeros((2, 2 + BATCHES))
    for shift, index in zip(shifts, leaders):
        if laws.row_law.versions and (rows := problem.candidates[index].some_rows(1)):
            found = laws.row_law.versions(thinned(rows, _ROWS))
            found = found[np.isfinite(found).all(1)]
            shift += (found - found[:, :1]).sum(0) / max(len(found), 1)
    share = jackknife_error(shifts[0] - shifts[1]) / max(laws.means[leaders[0]] - laws.means[leaders[1]], 1e-300)
    z = max(-ndtri_exp(chance.log_value), 0.1)
    margin = _T_QUANTILE * share * z * (z + np.hypot(z, 2)) / 2
    below, above = chance.log_value - chance.log_low, chance.log_high - chance.log_value
    low, high = chance.log_value - np.hypot(below, margin), chance.log_value + np.hypot(above, margin)
    return Chance(chance.log_value, float(low), min(float(high), 0.0))
