"""The law of the score log p(X), and of its mean. The rule sees nothing else, in any dimension."""
