"""Acceptance and effective draws a step as the mesh of an inverse problem is refined. Draws the manual's figure."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import workloads
from numpyro.diagnostics import effective_sample_size

import likeliest as lk

DIMENSIONS = [64, 256, 1024, 8192]


def effective(draws):
    """The mean effective share of the steps, over the first 64 coefficients."""
    return np.mean(effective_sample_size(draws[..., :64])) / np.prod(draws.shape[:2])


def with_pcn(model):
    tree = lk.sample_posterior(model, kernel="pcn", progress_bar=False)
    stats = tree.sample_stats
    return float(stats.acceptance_rate.mean()), effective(tree.posterior["u"].values) / float(stats.n_steps.mean())


def with_random_walk(model, steps=4000):
    """Even with the exact posterior covariance, at the step that suits 64 dimensions, a random walk sees N(0, I)."""
    rng, dim = np.random.default_rng(0), model.matrix.shape[1]
    position, draws, accepted = rng.normal(size=dim), [], 0
    for _ in range(steps):
        proposal = position + 2.38 / 8 * rng.normal(size=dim)
        if (proposal @ proposal - position @ position) / 2 < rng.exponential():
            position, accepted = proposal, accepted + 1
        draws.append(position[:64])
    return accepted / steps, effective(np.array([draws])) if accepted > 10 else 0.0


def main():
    figure, axes = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
    for name, method, colour in [("pCN", with_pcn, "#0072B2"), ("random walk", with_random_walk, "#D55E00")]:
        results = np.array([method(workloads.deconvolution(dim)) for dim in DIMENSIONS])
        print(name, dict(zip(DIMENSIONS, results.round(3).tolist())))
        for ax, values, label in zip(axes, results.T, ["acceptance rate", "effective draws a step"]):
            ax.semilogx(DIMENSIONS, values, "o-", color=colour, label=name)
            ax.set(xlabel="dimensions", ylabel=label, ylim=(-0.05, 1.1))
            ax.spines[["top", "right"]].set_visible(False)
    axes[0].legend(frameon=False)
    figure.savefig(Path(__file__).resolve().parents[1] / "docs/images/refinement.png", dpi=110)


if __name__ == "__main__":
    main()
