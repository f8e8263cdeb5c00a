"""How often the 0.95 set keeps a best candidate and drops one that is behind, and whether `risk` is honest.

The rule sees only scores, so each law below is a law of scores, with mean 0 and variance 1.
"""

import itertools
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
from scipy import stats

from likeliest._selection.estimate import Estimate
from likeliest.criteria._tally import mean_of_values

POOL = 10**6
LAWS = {
    "normal": lambda rng: rng.normal(size=POOL),
    "chi-square": lambda rng: -(rng.normal(size=POOL) ** 2),
    "exponential": lambda rng: -rng.exponential(size=POOL),
    "log-normal": lambda rng: -rng.lognormal(0, 0.715, POOL),
    "Student t": lambda rng: stats.t.logpdf(rng.standard_t(4, POOL), 4),
    "Poisson": lambda rng: stats.poisson.logpmf(rng.poisson(1.5, POOL), 1.5),
    "Bernoulli": lambda rng: -1.0 * (rng.random(POOL) < 0.1),
    "right-skewed": lambda rng: rng.normal(size=POOL) ** 2,
}
SIZES = {
    "20, 20": [20, 20],
    "400, 20": [400, 20],
    "20, 400": [20, 400],
    "400, 20, 20, 40": [400, 20, 20, 40],
    "5 x 20": [20] * 5,
    "5 x 100": [100] * 5,
    "20 x 20": [20] * 20,
    "400, 9 x 40": [400] + [40] * 9,
    "400, 19 x 20": [400] + [20] * 19,
}
QUESTIONS = {
    "tied": "Coverage of the first sample, all tied with one law (target 0.93)",
    "narrow": "Coverage of the first sample, all tied, the first with 0.6 of the others' spread (target 0.93)",
    "behind": "The first is left out when it is 5 standard errors behind the others (target 0.9)",
    "lone": "The first is left out when all but the second are 5 standard errors behind it (target 0.9)",
    "risk": "Mean risk less the real error rate, expected scores spread by 3 standard errors (target 0.03)",
}


def measure(question, sizes, law, runs):
    rng = np.random.default_rng(0)
    pool, n = stats.zscore(LAWS[law](rng)), np.array(SIZES[sizes])
    is_first, gap = np.arange(len(n)) == 0, 5 * np.sqrt(1 / n + 1 / n[1])
    spread = np.where(is_first & (question == "narrow"), 0.6, 1)
    truth = {"behind": -gap * is_first, "lone": -gap * (np.arange(len(n)) != 1)}.get(question, 0 * gap)
    outcomes = []
    for _ in range(runs):
        if question == "risk":
            truth = rng.normal(0, 3 / np.sqrt(n.min()), len(n))
        values = truth.repeat(n) + spread.repeat(n) * rng.choice(pool, n.sum())
        estimate = Estimate(mean_of_values(np.split(values[None], n.cumsum()[:-1], axis=1)))
        best = estimate.pick[0]
        if question == "risk":
            outcomes.append(1 - estimate.probabilities[0, best] - (best != truth.argmax()))
        else:
            outcomes.append(estimate.in_set(0.95)[0, 0] == (question in ("tied", "narrow")))
    return np.mean(outcomes)


def main(runs=2000, questions=QUESTIONS):
    print(f"{runs} runs a cell; the standard error is {np.sqrt(0.05 * 0.95 / runs):.3f} at 0.95.")
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for question in questions:
            cells = list(itertools.product(SIZES, LAWS))
            jobs = [pool.submit(measure, question, sizes, law, runs) for sizes, law in cells]
            values = np.reshape([job.result() for job in jobs], (len(SIZES), -1))
            table = pd.DataFrame(values, index=list(SIZES), columns=list(LAWS))
            print(f"\n{QUESTIONS[question]}\n{table.to_string(float_format='{:.3f}'.format)}", flush=True)


if __name__ == "__main__":
    main(questions=sys.argv[1:] or QUESTIONS)
