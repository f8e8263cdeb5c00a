"""Validators for the arguments that several public functions share."""

from collections.abc import Collection
from numbers import Integral, Real


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Require one of a few names."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_number(name: str, value: object) -> float:
    """Require one real number, which may be a NumPy or JAX scalar."""
    if getattr(value, "shape", None) == ():
        value = value.item()  # type: ignore[attr-defined]
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    return float(value)


def check_probability(name: str, value: object) -> float:
    """Require a number strictly between 0 and 1."""
    number = check_number(name, value)
    if not 0 < number < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value!r}.")
    return number


def check_count(name: str, value: object, least: int = 1) -> int:
    """Require a whole number of at least ``least``."""
    number = check_number(name, value)
    if not (number.is_integer() and number >= least):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value) if isinstance(value, Integral) else int(number)
