"""Quadrature and tail sums, on plain arrays."""
