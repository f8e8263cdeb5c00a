"""Posteriors and evidence for any NumPyro model, by pCN and its relatives."""
