"""Draws plain arrays on Matplotlib axes."""
