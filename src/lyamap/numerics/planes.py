"""The parts of a real 3D Fourier transform, for a field that is held a few planes at a time."""

import numpy as np
from scipy import fft

from lyamap.core.arrays import ComplexArray, FloatArray, IntArray
from lyamap.numerics.threads import thread_count


def folded(cells: int) -> IntArray:
    """The place on the octant of each of an axis's modes."""
    index = np.arange(cells)
    return np.minimum(index, cells - index)


def forward_across(planes: FloatArray) -> ComplexArray:
    """`fourier.forward` along y and z alone."""
    return fft.rfft2(planes, workers=thread_count())


def inverse_across(modes: ComplexArray, shape: tuple[int, ...]) -> FloatArray:
    """`fourier.inverse` along y and z alone, for planes of a field of this shape."""
    columns = fft.ifft(modes, axis=1, overwrite_x=True, workers=thread_count())
    return fft.irfft(columns, shape[2], workers=thread_count())
