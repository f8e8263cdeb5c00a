"""Turns whatever a user passes into a law."""
