"""The classical tools of a statistics course."""
