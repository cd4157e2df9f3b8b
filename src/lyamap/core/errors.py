"""The package's errors, and the checks that several modules share."""

import math
from collections.abc import Collection


class LyamapError(Exception):
    """A run that failed for a reason that the message explains."""


class InputError(LyamapError, ValueError):
    """A file, array or setting that cannot be used. The message names it and the remedy."""


class ConvergenceError(LyamapError, RuntimeError):
    """A solver that ran out of iterations."""


class LyamapWarning(UserWarning):
    """Something that the user should know about a run that went ahead."""


def require_positive(name: str, value: float, *, or_zero: bool = False) -> None:
    """Refuse a value that is negative, not finite or, unless allowed, zero."""
    if not (math.isfinite(value) and (value > 0 or (or_zero and value == 0))):
        raise InputError(
            f"{name} is {value:g}. Give a finite value {'of 0 or more' if or_zero else 'above 0'}."
        )


def choose(name: str, value: str, choices: Collection[str]) -> str:
    """The one of `choices` that `value` names, in any letter case."""
    choice = value.strip().lower()
    if choice not in choices:
        raise InputError(f"There is no {name} {value!r}. Choose from: {', '.join(choices)}.")
    return choice
