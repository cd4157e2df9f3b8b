"""Real 3D Fourier transforms, and arrays on one octant of their modes.

Every spectrum and filter here is even in each component of k, so it is stored only for
kx, ky, kz >= 0.
"""

import numpy as np
from scipy import fft, fftpack

from lyamap.core.arrays import ComplexArray, FloatArray, IntArray
from lyamap.numerics.threads import by_planes, compiled, over_range, thread_count


def forward(field: FloatArray) -> ComplexArray:
    """The unnormalised modes of a real field, for kz >= 0."""
    return fft.rfftn(field, workers=thread_count())


def inverse(modes: ComplexArray, shape: tuple[int, ...]) -> FloatArray:
    """The real field with these modes, which are overwritten to save the copy in `irfftn`."""
    columns = fft.ifftn(modes, axes=(0, 1), overwrite_x=True, workers=thread_count())
    return fft.irfft(columns, shape[2], workers=thread_count())


def folded(cells: int) -> IntArray:
    """The place on the octant of each of an axis's modes."""
    index = np.arange(cells)
    return np.minimum(index, cells - index)


def forward_across(planes: FloatArray) -> ComplexArray:
    """`forward` along y and z alone."""
    return fft.rfft2(planes, workers=thread_count())


def inverse_across(modes: ComplexArray, shape: tuple[int, ...]) -> FloatArray:
    """`inverse` along y and z alone, for planes of a field of this shape."""
    columns = fft.ifft(modes, axis=1, overwrite_x=True, workers=thread_count())
    return fft.irfft(columns, shape[2], workers=thread_count())


def forward_planes(field: FloatArray, out: FloatArray) -> FloatArray:
    """Fill `out`, which may be the field, with each plane's series of cosines and sines in y and z.

    Along each axis the terms are in the order of `term_modes`. An `out` that is shorter along z
    takes the first of them.
    """

    def transform(planes: FloatArray) -> FloatArray:
        columns = fftpack.rfft(planes, overwrite_x=out is field)[..., : out.shape[2]]
        return fftpack.rfft(columns, axis=1, overwrite_x=True)

    return by_planes(transform, field, out=out)


def inverse_planes(terms: FloatArray) -> FloatArray:
    """Undo `forward_planes`, in place."""

    def transform(planes: FloatArray) -> FloatArray:
        return fftpack.irfft(fftpack.irfft(planes, axis=1, overwrite_x=True), overwrite_x=True)

    return by_planes(transform, terms, out=terms)


def term_modes(terms: int) -> IntArray:
    """The mode of each term of a series: the mean, and then each cosine followed by its sine."""
    return (np.arange(terms) + 1) // 2


def multiplicity(cells: int) -> FloatArray:
    """How many of an axis's modes have each non-negative wavenumber."""
    index = np.arange(cells // 2 + 1)
    return np.where((index == 0) | (2 * index == cells), 1.0, 2.0)


def multiply(modes: ComplexArray, octant: FloatArray, out: ComplexArray) -> ComplexArray:
    """Fill `out`, which may be `modes`, with the modes times a gain given on the octant."""
    over_range(_multiply, len(modes), modes, octant, out)
    return out


@compiled
def _multiply(
    start: int, stop: int, modes: ComplexArray, octant: FloatArray, out: ComplexArray
) -> None:
    nx, ny, nz = modes.shape
    for i in range(start, stop):
        for j in range(ny):
            gain = octant[min(i, nx - i), min(j, ny - j)]
            for k in range(nz):
                out[i, j, k] = modes[i, j, k] * gain[k]


def folded_product(a: ComplexArray, b: ComplexArray, scale: float) -> FloatArray:
    """`scale` Re(a b*) on the octant, averaged over the signs of k's components."""
    octant = np.zeros((a.shape[0] // 2 + 1, a.shape[1] // 2 + 1, a.shape[2]), np.float32)
    factor = np.float32(np.sqrt(scale / 4))
    over_range(_fold, len(octant), a.view(np.float32), b.view(np.float32), factor, octant)
    return octant


@compiled
def _fold(
    start: int, stop: int, a: FloatArray, b: FloatArray, factor: np.float32, octant: FloatArray
) -> None:
    nx, ny, _ = a.shape
    for i in range(start, stop):
        for x in (i, -i % nx):
            for j in range(octant.shape[1]):
                for y in (j, -j % ny):
                    first, second, out = a[x, y], b[x, y], octant[i, j]
                    for k in range(len(out)):
                        real = (first[2 * k] * factor) * (second[2 * k] * factor)
                        out[k] += real + (first[2 * k + 1] * factor) * (second[2 * k + 1] * factor)
