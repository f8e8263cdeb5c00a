"""Predictive densities of observations, with the effort spent where their Monte Carlo error matters."""

from collections.abc import Mapping

import numpy as np

from likeliest._data.rows import Columns
from likeliest._hypothesis.pool import TOLERANCE, Pool, log_predictive
from likeliest._matching.rule import Rule

_NEGLIGIBLE = 1e-6


def estimate_into(
    found: np.ndarray, pooled: Mapping[int, tuple[Pool, Columns]], rule: Rule, only_to_choose: bool
) -> np.ndarray:
    """Fill in the log densities of the populations that have pools, and return the errors that could matter.

    Those that could change a choice are settled first, so that choices and probabilities agree.
    """
    errors = np.zeros(found.shape)

    def improve(is_wanted: np.ndarray) -> None:
        for index, (pool, rows) in pooled.items():
            rough = np.flatnonzero(is_wanted[index] & ((errors[index] > TOLERANCE) | np.isneginf(found[index])))
            if len(rough):
                chosen = {name: column[rough] for name, column in rows.items()}
                found[index, rough], errors[index, rough] = log_predictive(pool, chosen)

    for index, (pool, rows) in pooled.items():
        found[index], errors[index] = log_predictive(pool, rows, improve=False)
    is_decisive = _could_change_choice(found, errors, rule) | np.isneginf(found)
    improve(is_decisive)
    if only_to_choose:
        return np.where(_could_change_choice(found, errors, rule), errors, 0)
    improve(~is_decisive & _could_be_likely(found, errors, rule))
    return np.where(_could_be_likely(found, errors, rule), errors, 0)


def _margins(errors: np.ndarray) -> np.ndarray:
    """How far off the estimates may be, which is many standard errors once a few draws hold all the weight."""
    return 7 * errors + 100 * errors.clip(0, 1e6) ** 2


def _could_be_likely(found: np.ndarray, errors: np.ndarray, rule: Rule) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        joint = found + np.log(rule.prior)[:, None]
        return joint + _margins(errors) > joint.max(0) + np.log(_NEGLIGIBLE)


def _could_change_choice(found: np.ndarray, errors: np.ndarray, rule: Rule) -> np.ndarray:
    margins, could = _margins(errors), np.zeros(found.shape, bool)
    with np.errstate(invalid="ignore"):
        choices = rule.choose(found)
        for index in np.flatnonzero(errors.any(1)):
            moved = found.copy()
            for sign in (-1, 1):
                moved[index] = found[index] + sign * margins[index]
                could[index] |= rule.choose(moved) != choices
    return could | np.isinf(errors)
