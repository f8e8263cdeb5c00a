"""Safe, compiled log densities and samplers, read from NumPyro distributions and models."""
