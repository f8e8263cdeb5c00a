"""The paper's normal approximation, formulas (15) and (17), for any number of samples and any sizes."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_ndtr

from likeliest._numerics.contest import Chance
from likeliest._risk.integral import log_chance_of_upset
from likeliest._simulation.score_laws import ScoreLaws


def asymptotic_risk(laws: ScoreLaws, sizes: np.ndarray, is_best: np.ndarray, names: Sequence[str]) -> Chance:
    """The risk if each mean score were normal. Nothing bounds its error."""
    means, variances = laws.means, laws.variances
    for index in np.flatnonzero(~np.isfinite(means) | ~np.isfinite(variances) | (variances <= 1e-24))[:1]:
        fault = (
            "an infinite H_i, so the paper's condition (5)"
            if np.isinf(means[index])
            else (
                f"a score with {'no' if variances[index] < 1 else 'infinite'} variance, so the paper's condition (14)"
            )
        )
        raise ValueError(f"{names[index]} has {fault} fails and its formula does not apply. Use method='auto'.")
    scales = np.sqrt(variances / sizes)
    if len(means) == 2:
        return Chance(float(log_ndtr(-np.ptp(means) / np.hypot(*scales))), -np.inf, 0.0)

    def normal_laws(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z = (points - (means - means.max())[:, None]) / scales[:, None]
        return -(z**2) / 2 - np.log(np.sqrt(2 * np.pi) * scales)[:, None], log_ndtr(z)

    return Chance(log_chance_of_upset(normal_laws, means - means.max(), scales, is_best), -np.inf, 0.0)
