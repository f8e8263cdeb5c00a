"""Simulation studies over a grid of scenarios."""
