"""Draws the manual's figures into docs/images."""

from pathlib import Path

import numpyro.distributions as dist

import likeliest as lk

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"

lk.plot_risk(dist.Normal(0, 1), [dist.Normal(0, 1), dist.Normal(2, 1)]).figure.savefig(IMAGES / "risk.png", dpi=110)
