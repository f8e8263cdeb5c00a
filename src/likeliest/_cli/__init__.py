"""The ``likeliest`` command."""
