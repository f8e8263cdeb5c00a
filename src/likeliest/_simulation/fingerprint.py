"""Numbers that tell one scenario from another, in any process and however its laws were written."""

from collections.abc import Sequence

import numpy as np

from likeliest._hypothesis.belief import Uncertain
from likeliest._hypothesis.candidates import Pilot, WithPrior
from likeliest._hypothesis.joint import Prior
from likeliest._laws.evaluate import score_rows
from likeliest._laws.protocol import Rows
from likeliest._mcmc.target import log_densities
from likeliest._simulation.cell import Cell
from likeliest._simulation.sources import flatten, take

_WHOLE_NUMBERS = np.arange(-24, 1000)


def _digest(*arrays: np.ndarray) -> float:
    values = np.arcsinh(np.nan_to_num(np.concatenate([np.ravel(array) for array in arrays]), posinf=7, neginf=-7))
    return float(values @ (2 + np.sin(np.arange(len(values)))) / len(values))


def _and_beyond(rows: Rows) -> Rows:
    """With values that are too rare to be drawn: copies stretched about the first row, and whole numbers."""
    parts = [{name: own[0] + factor * (own - own[0]) for name, own in rows.items()} for factor in (1, 3, 10, 30, 1000)]
    some = take(rows, np.arange(len(_WHOLE_NUMBERS)) % len(next(iter(rows.values()))))
    parts += [some | {name: (0 * own.T + _WHOLE_NUMBERS).T} for name, own in some.items()]
    return {name: np.concatenate([part[name] for part in parts]) for name in rows}


def is_same(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether two fingerprints differ only by rounding."""
    return len(first) == len(second) and np.allclose(first, second, rtol=1e-9, atol=1e-12)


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
        densities = law.rows.values() if isinstance(law, Pilot) else [score_rows(law.log_density, _and_beyond(rows))]
        numbers += [_digest(*rows.values(), *parameters.values()), _digest(*densities)]
    rows = take(cell.for_hypothesis({name: np.concatenate([own[name] for own in seen])[None] for name in seen[0]}), 0)
    hypothesis = cell.hypothesis
    if isinstance(hypothesis, Uncertain):
        numbers.append(_digest(np.zeros(1), *(hypothesis.draws or {}).values()))
        if cell.reference_size:  # the prior may be improper, so it is known by its density
            prior = Prior(hypothesis.family, rows)
            for target in (prior.target, prior.given(rows).target):
                numbers.append(_digest(log_densities(target, np.sin(np.arange(8.0 * target.dimension)).reshape(8, -1))))
            return numbers
        parameters = cell.truth.parameters(8, np.random.default_rng(0))
        numbers.append(_digest(*parameters.values()))
        hypothesis = hypothesis.family.given(take(parameters, 0))
    return [*numbers, _digest(score_rows(hypothesis.log_density, _and_beyond(rows)))]
