"""Numbers that tell one scenario from another, in any process and however its laws were written."""

from collections.abc import Sequence

import numpy as np

from likeliest._data.rows import Columns, join, length, take
from likeliest._hypothesis.joint import Prior
from likeliest._laws.evaluate import score_rows
from likeliest._mcmc.target import log_densities
from likeliest._simulation.cell import Cell

_WHOLE_NUMBERS = np.arange(-24, 1000)


def _digest(*arrays: np.ndarray) -> float:
    values = np.arcsinh(np.nan_to_num(np.concatenate([np.ravel(array) for array in arrays]), posinf=7, neginf=-7))
    return float(values @ (2 + np.sin(np.arange(len(values)))) / len(values))


def _and_beyond(rows: Columns) -> Columns:
    """With values that are too rare to be drawn: copies stretched about the first row, and whole numbers."""
    parts = [{name: own[0] + factor * (own - own[0]) for name, own in rows.items()} for factor in (1, 3, 10, 30, 1000)]
    some = take(rows, np.arange(len(_WHOLE_NUMBERS)) % length(rows))
    return join(parts + [some | {name: (0 * own.T + _WHOLE_NUMBERS).T} for name, own in some.items()])


def is_same(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether two fingerprints differ only by rounding."""
    return len(first) == len(second) and np.allclose(first, second, rtol=1e-9, atol=1e-12)


def fingerprint(cell: Cell) -> list[float]:
    """The sizes, then digests of each law's draws, of its density at them, and of the hypothesis."""
    numbers, seen = [*cell.sizes.tolist(), cell.reference_size, cell.indifference], []
    for law in [*cell.comparison.candidates, *[cell.comparison.hypothesis] * bool(cell.reference_size)]:
        rng = np.random.default_rng(0)
        parameters = law.draw_parameters(8, rng)
        rows = law.draw(8, 64, rng, parameters).columns
        seen.append(take(rows, np.s_[::16]))
        densities = score_rows(law.given(take(parameters, 0)).log_density, _and_beyond(rows))
        pilot = law.pilot.columns if law.pilot else {}
        numbers += [_digest(*rows.values(), *parameters.values()), _digest(densities, *pilot.values())]
    law, rows = cell.hypothesis, join(seen)
    draws = (law.model.draws or {}) if law.parameters else {}
    numbers.append(_digest(np.zeros(1), *draws.values()))
    if cell.reference_size:  # the prior may be improper, so it is known by its density
        prior = Prior(law.model, rows)
        points = np.sin(np.arange(8.0 * prior.target.dimension)).reshape(8, -1)
        return numbers + [_digest(log_densities(target, points)) for target in (prior.target, prior.given(rows).target)]
    parameters = law.draw_parameters(8, np.random.default_rng(0))
    densities = score_rows(law.given(take(parameters, 0)).log_density, _and_beyond(rows))
    return [*numbers, _digest(densities, *parameters.values())]
