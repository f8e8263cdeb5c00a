"""How often the rule is wrong, and the study sizes that follow."""
