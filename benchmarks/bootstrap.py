"""BCa intervals against `scipy.stats.bootstrap`, which is given whichever batch size is fastest for it."""

import functools
import tracemalloc

import jax.numpy as jnp
import numpy as np
from scipy import stats
from timing import compare, heading, seconds

import likeliest as lk

STATISTICS = {
    "mean": (jnp.mean, np.mean),
    "median": (jnp.median, np.median),
    "0.9 quantile, as a lambda": (lambda x: jnp.quantile(x, 0.9), lambda x, axis: np.quantile(x, 0.9, axis)),
}
CASES = [("mean", 10_000, 2), ("median", 10_000, 2), ("0.9 quantile, as a lambda", 10_000, None)]
CASES += [("mean", 30, None), ("median", 30, None), ("mean", 1000, None), ("median", 1000, None)]


def fastest_peer(x, statistic):
    peer = functools.partial(stats.bootstrap, (x,), statistic, vectorized=True, rng=0)
    batches = [max(2**power // len(x), 1) for power in (15, 17, 19, 21)]
    return min((functools.partial(peer, batch=batch) for batch in batches), key=seconds)


def main():
    heading("BCa interval from 9,999 resamples, against SciPy")
    for name, n, target in CASES:
        x, (ours, theirs) = np.random.default_rng(0).exponential(size=n), STATISTICS[name]
        work = functools.partial(lk.stats.bootstrap_interval, x, ours)
        compare(f"{name}, n = {n:,}", work, fastest_peer(x, theirs), target)
    tracemalloc.start()
    lk.stats.bootstrap_interval(np.random.default_rng(0).exponential(size=10_000), jnp.median)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    print(f"\nThe median at n = 10,000 peaks at {peak:.0f} MB of memory; all its resamples would fill 800 MB.")


if __name__ == "__main__":
    main()
