"""The package's errors, and the checks that several modules share."""

import math
from collections.abc import Collection


class LyamapError(Exception):
    """A run that failed for a reason that the message explains.

    It is the base of `InputError` and `ConvergenceError`, so catching it catches both.

    Examples
    --------
    >>> import lyamap
    >>> try:
    ...     lyamap.Cosmology(omega_m=3, hubble=0.7)
    ... except lyamap.LyamapError as error:
    ...     print(error)
    omega_m is 3. Give a value above 0 and at most 1.
    """


class InputError(LyamapError, ValueError):
    """A file, array or setting that cannot be used. The message names it and the remedy.

    Examples
    --------
    >>> import lyamap
    >>> try:
    ...     lyamap.Cosmology(omega_m=0.3, hubble=70)
    ... except lyamap.InputError as error:
    ...     print(error)
    hubble is 70. Give H0 / (100 km/s/Mpc), such as 0.7.
    """


class ConvergenceError(LyamapError, RuntimeError):
    """A solver that ran out of iterations, such as one of those behind `reconstruct`.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> box = lyamap.Box(16, (16, 16, 16))
    >>> fields = {"flux_redshift": np.full(box.shape, 0.8)}
    >>> grid = lyamap.Grid(box, fields, 2.3, lyamap.Cosmology(0.3, 0.685))
    >>> try:
    ...     lyamap.reconstruct(lyamap.observe(grid, seed=1), "wiener", max_iterations=1)
    ... except lyamap.ConvergenceError:
    ...     print("Allow more iterations.")
    Allow more iterations.
    """


class LyamapWarning(UserWarning):
    """Something that the user should know about a run that went ahead.

    Examples
    --------
    >>> import lyamap
    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", lyamap.LyamapWarning)  # stop at any such warning
    ...     grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    """


def require_positive(name: str, value: float, *, or_zero: bool = False) -> None:
    """Refuse a value that is negative, not finite or, unless allowed, zero."""
    if not (math.isfinite(value) and (value > 0 or (or_zero and value == 0))):
        allowed = "of 0 or more" if or_zero else "above 0"
        raise InputError(f"{name} is {value:g}. Give a finite value {allowed}.")


def require_within(name: str, value: float, lowest: float, highest: float, units: str = "") -> None:
    """Refuse a value that is outside a range, or is NaN."""
    if not lowest <= value <= highest:
        allowed = f"{lowest:g} to {highest:g} {units}".strip()
        raise InputError(f"{name} is {value:g}. Give {allowed}.")


def choose(name: str, value: str, choices: Collection[str]) -> str:
    """The one of `choices` that `value` names, in any letter case."""
    choice = value.strip().lower()
    if choice not in choices:
        raise InputError(f"There is no {name} {value!r}. Choose from: {', '.join(choices)}.")
    return choice
