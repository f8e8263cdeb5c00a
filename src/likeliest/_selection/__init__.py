"""The rule that picks a sample, and how sure it is."""
