import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist

import likeliest as lk


def test_scores_are_drawn_by_kind_with_labels_as_typed():
    rng = np.random.default_rng(0)
    x = rng.exponential(size=40)
    result = lk.assign({"$1 or $\\x": x, "near": x + 0.01, "far": x + 5, "negative": -x}, dist.Exponential())
    _, given = plt.subplots()
    ax = result.plot(given)
    ax.figure.canvas.draw()
    assert ax is given
    rows = {line.get_label(): line.get_ydata().tolist() for line in ax.lines}
    assert rows == {"best": [0], "also in the 95% set": [1], "ruled out": [2], "impossible": [3]}
    (low, _), (high, _) = ax.collections[0].get_segments()[0]
    assert low < result.scores.iloc[0] < high
    assert ax.get_xlabel() and ax.get_ylabel()
