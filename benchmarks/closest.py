"""`closest` against dcor and stein-thinning, each given the same two samples and, for dcor, as many draws.

stein-thinning is timed both by its own `ksd` and with its kernel on
column-major arrays, and the faster counts.
"""

import dcor
import numpy as np
import numpyro.distributions as dist
from scipy.spatial.distance import cdist
from stein_thinning.kernel import make_imq
from stein_thinning.stein import ksd
from timing import duration, heading, report, seconds, side_by_side

import likeliest as lk


def by_rows(x):
    kernel, s = make_imq(x), -x
    return ksd(lambda i, j: kernel(x[i], x[j], s[i], s[j]), len(x))[-1]


def by_columns(x):
    """The same kernel on arrays in the layout that suits it."""
    kernel, x = make_imq(x), np.asfortranarray(x)
    s = -x
    return sum(kernel(x[i : i + 1], x[:i], s[i : i + 1], s[:i]).sum() for i in range(1, len(x)))


def in_blocks(x, y):
    """Not dcor, which holds whole matrices, but the same sums by SciPy in pieces that fit the cache."""
    pairs = ((2, x, y), (-1, x, x), (-1, y, y))
    return sum(sign * cdist(a[at : at + 16], b).sum() for sign, a, b in pairs for at in range(0, len(a), 16))


def check_agreement(rng):
    """The peers compute the same things, to within the error of the hypothesis's draws."""
    samples, hypothesis = rng.normal(0.5, 1.2, (2, 1000, 5)), dist.Normal(np.zeros(5), 1)
    x, (energy, stein) = samples[0], (-lk.closest(samples, hypothesis, name).scores[0] for name in ("energy", "stein"))
    theirs = [dcor.energy_distance(x, rng.normal(size=x.shape), estimation_stat="u_statistic") for _ in range(40)]
    pairs = by_columns(x) / (len(x) * (len(x) - 1) / 2)
    print(f"Energy {energy:.3f}, by dcor {np.mean(theirs):.3f}. Stein {stein:.6f}, by stein-thinning {pairs:.6f}.")
    assert np.isclose(energy, np.mean(theirs), rtol=0.05) and np.isclose(stein, pairs, rtol=1e-6)


def main():
    rng = np.random.default_rng(0)
    heading("closest, two samples")
    for n, d, target in ((10_000, 5, 2), (3_000, 20, None), (300, 3, None)):
        samples, draws = rng.normal(0.1, 1, (2, n, d)), rng.normal(size=(n, d))
        hypothesis, size = dist.Normal(np.zeros(d), 1), f"{n:,} x {d}"

        def ours(criterion, samples=samples, hypothesis=hypothesis):
            return lambda: lk.closest(samples, hypothesis, criterion).best

        def peer(function, samples=samples):
            return lambda: [function(x) for x in samples]

        with_dcor = peer(lambda x, y=draws: dcor.energy_distance(x, y))
        report(f"energy, {size}", *side_by_side(ours("energy"), with_dcor, rounds=2), target)
        if target:
            with_scipy = peer(lambda x, y=draws: in_blocks(x, y))
            report(f"energy, {size}, against `cdist` in blocks", *side_by_side(ours("energy"), with_scipy, rounds=2))
        faster = min((by_rows, by_columns), key=lambda function: seconds(peer(function)))
        report(f"stein, {size}", *side_by_side(ours("stein"), peer(faster), rounds=2), target)

    times = []
    for d in (1, 5):
        samples, hypothesis = rng.normal(0.01, 1, (2, 10**6, d)), dist.Normal(np.zeros(d), 1)
        for criterion in ("energy", "stein", "kl", "ks")[: 4 if d == 1 else 3]:
            taken = seconds(lambda arguments=(samples, hypothesis, criterion): lk.closest(*arguments))
            times.append(f"{criterion} {d}-d {duration(taken)}")
    print(f"\nTwo samples of a million points, first call: {', '.join(times)}.")
    check_agreement(np.random.default_rng(1))


if __name__ == "__main__":
    main()
