"""Numbers that tell one scenario from another, in any process and however its laws were written."""

import numpy as np

from likeliest._hypothesis.belief import Uncertain
from likeliest._hypothesis.candidates import Pilot, WithPrior
from likeliest._hypothesis.joint import posterior_given
from likeliest._inference.target import log_densities
from likeliest._laws.evaluate import score_rows
from likeliest._simulation.cell import Cell
from likeliest._simulation.sources import flatten, take


def _digest(*arrays: np.ndarray) -> float:
    values = np.arcsinh(np.nan_to_num(np.concatenate([np.ravel(array) for array in arrays])))
    return float(values @ (2 + np.sin(np.arange(len(values)))) / len(values))


def fingerprint(cell: Cell) -> list[float]:
    """The sizes, then digests of each law's draws, of its density at them, and of the hypothesis."""
    numbers = [*cell.sizes.tolist(), cell.reference_size, cell.problem.indifference]
    seen = []
    for source in [*cell.sources, *[cell.truth] * bool(cell.reference_size)]:
        rng, law = np.random.default_rng(0), source.law
        parameters = source.parameters(8, rng)
        rows = flatten(source.draw(parameters, 8, 64, rng))
        seen.append(take(rows, np.s_[::16]))
        if isinstance(law, WithPrior):
            law = law.renaming.apply(law.family.given(take(parameters, 0)))
        densities = law.rows.values() if isinstance(law, Pilot) else [score_rows(law.log_density, rows)]
        numbers += [_digest(*rows.values(), *parameters.values()), _digest(*densities)]
    rows = take(cell.for_hypothesis({name: np.concatenate([own[name] for own in seen])[None] for name in seen[0]}), 0)
    hypothesis = cell.hypothesis
    if isinstance(hypothesis, Uncertain):
        numbers.append(_digest(np.zeros(1), *(hypothesis.draws or {}).values()))
        if cell.reference_size:  # the prior may be improper, so it is known by its density
            for use_rows in (False, True):
                target = posterior_given(hypothesis.family, rows, use_rows).target
                numbers.append(_digest(log_densities(target, np.sin(np.arange(8.0 * target.dimension)).reshape(8, -1))))
            return numbers
        parameters = cell.truth.parameters(8, np.random.default_rng(0))
        numbers.append(_digest(*parameters.values()))
        hypothesis = hypothesis.family.given(take(parameters, 0))
    return [*numbers, _digest(score_rows(hypothesis.log_density, rows))]
