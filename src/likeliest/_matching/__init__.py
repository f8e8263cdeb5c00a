"""Which population does one observation come from?"""
