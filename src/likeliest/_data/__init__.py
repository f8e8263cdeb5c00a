"""Checked rows and arguments, from whatever users pass."""
