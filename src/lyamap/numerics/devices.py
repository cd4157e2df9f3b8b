"""The array library for each kind of device."""

import numpy as np

from lyamap.core.arrays import Array, Namespace
from lyamap.core.errors import InputError, choose
from lyamap.core.optional import optional

DEVICES = ("cpu", "cuda")


def array_library(device: str) -> Namespace:
    """NumPy for "cpu", and CuPy, with the array API's names, for "cuda"."""
    if choose("device", device, DEVICES) == "cpu":
        return np
    if not optional("cupy", "cuda", "`device=cuda`").cuda.is_available():
        raise InputError(
            "`device=cuda` needs an NVIDIA GPU, and CuPy finds none.\n"
            "Leave it out, or check the driver."
        )
    return optional("array_api_compat.cupy", "cuda", "`device=cuda`")


def to_host(values: Array) -> Array:
    """An array of any library, as NumPy's."""
    return values.get() if hasattr(values, "get") else np.from_dlpack(values)
