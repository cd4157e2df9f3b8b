"""Fourier filters that reach only a few cells, so that a box can be filtered tile by tile."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import ComplexArray, FloatArray
from lyamap.core.errors import InputError
from lyamap.numerics import fourier
from lyamap.numerics.stencils import REACH as REACH
from lyamap.numerics.stencils import convolve_across, convolve_along


def _series(wavenumbers: FloatArray) -> FloatArray:
    """The matrix from an even stencil's weights to its gains at these radians per cell."""
    lags = np.arange(REACH + 1)
    return np.cos(np.outer(wavenumbers, lags)) * np.where(lags, 2, 1)


@functools.cache
def _to_stencil() -> FloatArray:
    """The matrix from a filter's gains along an axis to its stencil's weights."""
    return np.linalg.inv(_series(np.linspace(0, np.pi, REACH + 1)))


def _to_modes(cells: int) -> FloatArray:
    """The matrix from a filter's gains along an axis to those at a periodic axis's modes."""
    return _series(2 * np.pi * np.arange(cells // 2 + 1) / cells) @ _to_stencil()


@dataclass(frozen=True, eq=False)
class CompactFilter:
    """A filter that is even along each axis, with a stencil of `REACH` cells each way.

    `gain[i, j, l]` is its gain at k = (i, j, l) pi / REACH, in radians per cell. The stencil
    interpolates between these, so the filter has the same effect at each physical wavenumber in any
    box with the same cells.
    """

    gain: FloatArray

    def __post_init__(self) -> None:
        if self.gain.shape != (REACH + 1,) * 3:
            raise InputError(
                f"A filter's gain has the shape {self.gain.shape}, not {REACH + 1} a side. "
                "Train the model again."
            )

    @classmethod
    def of(cls, response: Callable[[FloatArray, FloatArray], FloatArray]) -> CompactFilter:
        """The filter with the gain `response(k, mu)`, for k in radians per cell."""
        x, y, z = np.meshgrid(*[np.linspace(0, np.pi, REACH + 1)] * 3, indexing="ij")
        k = np.sqrt(x**2 + y**2 + z**2)
        mu = np.divide(z, k, out=np.full_like(k, 3**-0.5), where=k > 0)
        return cls(response(k, mu))

    def on_octant(self, shape: tuple[int, ...]) -> FloatArray:
        """The gain at the modes of a periodic mesh."""
        return self._along_axes(*map(_to_modes, shape))

    def _along_axes(self, x: FloatArray, y: FloatArray, z: FloatArray) -> FloatArray:
        """The gain, with a matrix applied along each axis."""
        columns = y @ np.tensordot(x, self.gain, 1)
        return columns.astype(np.float32) @ z.T.astype(np.float32)

    def with_unit_variance(self) -> CompactFilter:
        """This filter, scaled so that it keeps the variance of white noise."""
        shape = (2 * REACH + 1,) * 3
        count = fourier.multiplicity(shape[0])
        power = self.on_octant(shape).astype(float) ** 2
        variance = np.einsum("ijk,i,j,k", power, count, count, count) / np.prod(shape)
        return CompactFilter(self.gain / np.sqrt(variance))

    def __call__(self, field: FloatArray, out: FloatArray | None = None) -> FloatArray:
        """Filter a periodic field, into `out` if that is given. It may be the field itself."""
        out = np.empty(field.shape, np.float32) if out is None else out
        return fourier.inverse_planes(self.in_planes(field, out))

    def in_planes(self, field: FloatArray, out: FloatArray) -> FloatArray:
        """The `forward_planes` of the filtered field.

        Along x the stencil is applied as it is, which is quicker than two more transforms.
        """
        nx, ny, nz = field.shape
        y = _to_modes(ny)[fourier.term_modes(ny)]
        z = _to_modes(nz)[fourier.term_modes(out.shape[2])]
        weights = self._along_axes(_to_stencil(), y, z).reshape(REACH + 1, -1)
        terms = fourier.forward_planes(field, out).reshape(1, nx, -1)
        convolve_across(terms, weights, terms)
        return out

    def from_modes(self, modes: ComplexArray, shape: tuple[int, ...]) -> FloatArray:
        """Filter the periodic field with these modes, which are left as they are."""
        filtered = fourier.multiply(modes, self.on_octant(shape), np.empty_like(modes))
        return fourier.inverse(filtered, shape)


class SeparableFilter(CompactFilter):
    """A filter whose gain is a product of one function of each axis, which is 1 at k = 0.

    It needs no transforms.
    """

    def __call__(self, field: FloatArray, out: FloatArray | None = None) -> FloatArray:
        out = np.empty(field.shape, np.float32) if out is None else out
        field = np.ascontiguousarray(field, out.dtype)
        weights = (_to_stencil() @ self.gain[0, 0]).astype(np.float32)
        sheets = (1, len(field), -1)
        convolve_across(field.reshape(sheets), weights[:, None], out.reshape(sheets))
        convolve_across(out, weights[:, None], out)
        convolve_along(out, weights)
        return out


@functools.cache
def gaussian_filter(sigma: float) -> CompactFilter:
    """Gaussian smoothing by `sigma` cells, which should be at most a quarter of `REACH`."""
    return SeparableFilter.of(lambda k, mu: np.exp(-0.5 * (k * sigma) ** 2))
