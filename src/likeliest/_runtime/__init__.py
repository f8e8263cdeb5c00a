"""What every layer needs from JAX and from its arguments: precision, compilation, keys and checks."""
