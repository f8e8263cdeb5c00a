"""Draws the manual's figures into docs/images; benchmarks/refinement.py draws its own."""

from pathlib import Path

import numpy as np
import numpyro.distributions as dist

import likeliest as lk

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"

lk.plot_risk(dist.Normal(0, 1), [dist.Normal(0, 1), dist.Normal(2, 1)]).figure.savefig(IMAGES / "risk.png", dpi=110)

rng = np.random.default_rng(0)
samples = {"narrow": rng.normal(0, 0.5, 80), "faithful": rng.normal(0, 1, 150), "shifted": rng.normal(1, 1, 60)}
figure = lk.closest(samples, dist.Normal(0, 1)).plot_ecdf().figure
figure.set_size_inches(7, 3)
figure.savefig(IMAGES / "ecdf.png", dpi=110)
