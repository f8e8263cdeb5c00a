"""Tracing and compiling, 64-bit mode and random keys."""
