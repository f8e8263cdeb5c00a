"""A user's hypothesis and candidates, read so that the one can score what the others produce."""

import contextlib
import dataclasses
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist

from likeliest._data.samples import Names, grouping_columns, labelled
from likeliest._hypothesis.belief import Belief, Uncertain, scorable
from likeliest._hypothesis.pool import TOLERANCE, Pool
from likeliest._hypothesis.predictive import marginal_sampler
from likeliest._hypothesis.read import check_is_law, probe_rows, read_labelled
from likeliest._jax.seeds import key_bits
from likeliest._laws.distribution import read_distribution
from likeliest._laws.evaluate import block_sizes, draw_rows, row_width, score_rows
from likeliest._laws.family import Family
from likeliest._laws.model import read_model
from likeliest._laws.placeholder import read_without_data
from likeliest._laws.protocol import CannotSimulate, Law, Rows, Shape
from likeliest.distributions._unnormalized import Unnormalized

_PROBES, _MOST_DRAWS = 64, 2**14


class Pilot(NamedTuple):
    """A sample that stands for its empirical distribution."""

    scores: np.ndarray
    rows: Rows


class WithPrior(NamedTuple):
    """A model whose parameters are drawn once for each sample."""

    family: Family
    renaming: "Renaming"


Candidate = Law | Pilot | WithPrior
"""A law here has the hypothesis's columns."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Renaming:
    """Between a candidate's columns and the hypothesis's, which may differ in name or in axes of length 1."""

    pairs: tuple[tuple[str, Shape, str, Shape], ...] = field(metadata={"static": True})

    def to_hypothesis(self, rows: Rows) -> Rows:
        return {name: rows[own].reshape(-1, *shape) for own, _, name, shape in self.pairs}

    def to_candidate(self, rows: Rows) -> Rows:
        return {own: rows[name].reshape(-1, *shape) for own, shape, name, _ in self.pairs}

    def apply(self, law: Law) -> Law:
        """The candidate's law of the hypothesis's columns."""
        columns = {name: shape for _, _, name, shape in self.pairs}
        if columns == law.columns:
            return law
        density = jax.tree_util.Partial(_renamed_density, self, law.log_density)
        return dataclasses.replace(
            law,
            columns=columns,
            log_density=density,
            sampler=lambda: jax.tree_util.Partial(_renamed_draws, self, law.sampler()),
            covariates=(),
            versions=law.versions and (lambda rows: law.versions(self.to_candidate(rows))),  # type: ignore[misc]
        )


def _renamed_density(renaming: Renaming, log_density: Any, rows: Rows) -> jax.Array:
    return log_density(renaming.to_candidate(rows))


def _renamed_draws(renaming: Renaming, sampler: Any, key: jax.Array, size: int, covariates: Rows) -> Rows:
    return renaming.to_hypothesis(sampler(key, size, covariates))


def match_columns(
    own: Mapping[str, Shape], wanted: Mapping[str, Shape], where: str, other: str = "the hypothesis"
) -> Renaming:
    """Columns are matched by name, unless each side has only one."""
    names = list(zip(own, wanted)) if len(own) == len(wanted) == 1 else [(name, name) for name in wanted if name in own]

    def squeezed(shape: Shape) -> list[int]:
        return [size for size in shape if size != 1]

    if not len(names) == len(own) == len(wanted) or any(squeezed(own[a]) != squeezed(wanted[b]) for a, b in names):
        shown = [
            f"shape {next(iter(side.values()))}" if len(side) == 1 else f"columns {dict(side)}"
            for side in (own, wanted)
        ]
        raise ValueError(
            f"{where} gives observations of {shown[0]}, but {other} describes {shown[1]}. Give all the laws one shape."
        )
    return Renaming(tuple((a, own[a], b, wanted[b]) for a, b in names))


def shape_hint(laws: Sequence[Any]) -> Shape | None:
    """The shape of an observation under the first of these that states one."""
    stated = (law for law in laws if isinstance(law, dist.Distribution) and not isinstance(law, Unnormalized))
    return next((law.shape() for law in stated), None)


def read_law(law: Any, hint: Shape | None) -> Law | Uncertain:
    """A law without data. ``hint`` is the shape of an observation under the other laws."""
    belief = law if isinstance(law, Belief) else Belief(law)
    if isinstance(belief.model, Unnormalized):
        return read_distribution(belief.model.for_observations(hint or ()))
    if isinstance(belief.model, dist.Distribution):
        return read_distribution(belief.model)
    if belief.example is not None:
        columns = {name: [column] for name, column in belief.example.items()}
        return belief.law(read_model(belief.model, probe_rows(columns, Names("Example", [0]))))
    probe, distribution = read_without_data(belief.model, hint)
    found = belief.law(read_model(belief.model, probe))
    if (
        isinstance(found, Law)
        and distribution is not None
        and math.prod(distribution.shape()) == row_width(found.columns)
    ):
        return dataclasses.replace(found, distribution=distribution)
    return found


def predictive_law(
    hypothesis: Uncertain, pilots: list[Rows], laws: list[Any], rng: np.random.Generator, is_fine: bool = False
) -> Law:
    """The hypothesis's predictive law, accurate where the candidates' observations fall."""
    seen = [{name: column[:: -(-len(column) // _PROBES)] for name, column in rows.items()} for rows in pilots]
    for law in laws:
        with contextlib.suppress(CannotSimulate):
            sampler = marginal_sampler(law.family) if isinstance(law, WithPrior) else law.sampler()
            drawn = draw_rows(sampler, key_bits(rng), {}, size=block_sizes(row_width(hypothesis.columns))[0])
            rows = {name: np.asarray(column)[:_PROBES] for name, column in drawn.items()}
            seen.append(law.renaming.to_hypothesis(rows) if isinstance(law, WithPrior) else rows)
    pool = Pool(hypothesis, rng)
    if seen:
        units = {name: np.concatenate([rows[name] for rows in seen])[:, None] for name in seen[0]}
        pool.improve(units, *((4 * _MOST_DRAWS, TOLERANCE / 30) if is_fine else (_MOST_DRAWS, TOLERANCE)))
    family = hypothesis.family
    return dataclasses.replace(
        family.given({}),
        log_density=pool.predictive(),
        sampler=lambda: marginal_sampler(family),
        versions=lambda rows: pool.versions({name: column[:, None] for name, column in rows.items()}),
    )


def read_candidates(
    hypothesis: Any, candidates: Any, is_fine: bool = False
) -> tuple[Law | Uncertain, Law, Sequence[Hashable], list[Candidate]]:
    """The hypothesis as read and as the law of one observation, and the labels and laws of at least two candidates."""
    check_is_law(hypothesis, "hypothesis")
    labels, members = labelled(candidates, "candidates")
    if len(members) < 2:
        raise ValueError(f"At least two candidates are needed to choose between, but {len(members)} were given.")
    names, found = Names("Candidate", labels), dict[int, Candidate]()
    pilots = [i for i, member in enumerate(members) if not callable(member) and hasattr(member, "__len__")]
    hint = shape_hint([hypothesis, *members])
    if pilots:
        pilot_names = Names("Candidate", [labels[i] for i in pilots])
        samples, target = read_labelled(
            pilot_names, [members[i] for i in pilots], hypothesis, grouping_columns(candidates)
        )
    else:
        target = scorable(read_law(hypothesis, hint))
    for index in sorted(set(range(len(members))) - set(pilots)):
        check_is_law(members[index], names[index])
        law = read_law(members[index], next(iter(target.columns.values())))
        renaming = match_columns(law.columns, target.columns, names[index])
        if isinstance(law, Law) or not law.family.parameters:
            found[index] = renaming.apply(law if isinstance(law, Law) else law.family.given({}))
        else:
            found[index] = WithPrior(law.family, renaming)
    rows = [samples.rows(position) for position in range(len(pilots))]
    rng = np.random.default_rng(0)
    law = target if isinstance(target, Law) else predictive_law(target, rows, list(found.values()), rng, is_fine)
    found |= {index: _pilot(law, own, names[index]) for index, own in zip(pilots, rows)}
    return target, law, labels, [found[index] for index in range(len(members))]


def _pilot(hypothesis: Law, rows: Rows, name: str) -> Pilot:
    scores = score_rows(hypothesis.log_density, rows)
    bad = np.isnan(scores) | (scores == np.inf)
    if bad.any():
        raise ValueError(
            f"{name} has a missing or infinite value, or an infinite density, in row {bad.argmax()}. Remove that row."
        )
    return Pilot(scores, rows)
