"""Coverage and power of the confidence set of `closest`, by simulation. The argument is the number of runs a cell."""

import sys

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from likeliest._data.rows import Rows
from likeliest._laws.distribution import VALUE, read_distribution
from likeliest._selection.estimate import Estimate
from likeliest.criteria._names import DISTANCES, read_criterion

TRUE, LEFT, RIGHT, NARROW, WIDE = (0, 1), (-0.5, 1), (0.5, 1), (0, 0.5), (0, 1.7)
TIED = {
    "true: 30, 30": [(TRUE, 30), (TRUE, 30)],
    "true: 400, 20": [(TRUE, 400), (TRUE, 20)],
    "true: 20, 400": [(TRUE, 20), (TRUE, 400)],
    "true: 200, 7 x 40": [(TRUE, 200)] + [(TRUE, 40)] * 7,
    "shifted: 60, 60": [(LEFT, 60), (RIGHT, 60)],
    "shifted: 400, 3 x 30": [(LEFT, 400)] + [(RIGHT, 30)] * 3,
    "shifted: 30, 400": [(LEFT, 30), (RIGHT, 400)],
    "narrow: 400, 3 x 30": [(NARROW, 400)] + [(NARROW, 30)] * 3,
    "wide: 400, 3 x 30": [(WIDE, 400)] + [(WIDE, 30)] * 3,
}
FOUR = [(TRUE, 200), (NARROW, 400), (WIDE, 120), (RIGHT, 600)]


def run(name, dimension, members, runs):
    """How often the first sample is in the set, is chosen, and is alone in the set; and its errors over its spread."""
    rng = np.random.default_rng(len(members))
    law = read_distribution(dist.Normal(np.zeros(dimension), 1))
    samples = [Rows.simulated({VALUE: rng.normal(*shape, (runs * n, dimension))}, runs) for shape, n in members]
    scores = read_criterion(name).under(law, lambda: [rows.columns for rows in samples]).score(samples, (0,))
    estimate = Estimate(scores)
    is_chosen, in_set = estimate.pick == 0, estimate.in_set(0.95)
    values, variances = scores.value[:, 0], scores.error[:, 0] ** 2
    alone = is_chosen & ~in_set[:, 1:].any(1)
    return (in_set[:, 0] | is_chosen).mean(), is_chosen.mean(), alone.mean(), np.sqrt(variances.mean()) / values.std()


def main(runs):
    cases = {f"{name} {d}-d": (name, d) for d in (1, 5) for name in DISTANCES if d == 1 or name != "ks"}
    tied = {title: {row: run(*case, members, runs) for row, members in TIED.items()} for title, case in cases.items()}
    for heading, column in (
        ("Coverage of the first sample (target 0.93)", 0),
        ("Its standard error over its spread", 3),
    ):
        print(heading, pd.DataFrame(tied).map(lambda found, at=column: found[at]).round(3).to_string(), "", sep="\n")
    four = pd.DataFrame(
        {title: run(*case, FOUR, runs)[1:3] for title, case in cases.items()}, ["chosen", "alone in the set"]
    )
    print("The true sample among a narrow, a wide and a shifted one (target 0.9)", four.round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
