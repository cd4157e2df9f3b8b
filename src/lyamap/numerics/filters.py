"""Fourier filters that reach only a few cells, so that a box can be filtered tile by tile."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import ComplexArray, FloatArray
from lyamap.core.errors import InputError
from lyamap.numerics import fourier

REACH = 16  # cells


@dataclass(frozen=True, eq=False)
class CompactFilter:
    """A filter that is even along each axis, with a stencil of `reach` cells each way.

    `gain[i, j, l]` is its gain at k = (i, j, l) pi / reach, in radians per cell. The stencil
    interpolates between these, so the filter has the same effect at each physical wavenumber in any
    box with the same cells.
    """

    gain: FloatArray

    def __post_init__(self) -> None:
        if self.gain.shape != (len(self.gain),) * 3 or len(self.gain) < 2:
            raise InputError(
                f"A filter's gain has the shape {self.gain.shape}, not a cube's. "
                "Train the model again."
            )

    @classmethod
    def of(cls, response: Callable[[FloatArray, FloatArray], FloatArray]) -> "CompactFilter":
        """The filter with the gain `response(k, mu)`, for k in radians per cell."""
        x, y, z = np.meshgrid(*[np.linspace(0, np.pi, REACH + 1)] * 3, indexing="ij")
        k = np.sqrt(x**2 + y**2 + z**2)
        mu = np.divide(z, k, out=np.full_like(k, 3**-0.5), where=k > 0)
        return cls(response(k, mu))

    @property
    def reach(self) -> int:
        """The furthest cell, along each axis, that adds to a filtered value."""
        return len(self.gain) - 1

    def on_octant(self, shape: tuple[int, ...]) -> FloatArray:
        """The gain at the modes of a periodic mesh."""
        lags = np.arange(self.reach + 1)
        to_stencil = np.linalg.inv(np.cos(np.outer(lags, lags) * np.pi / self.reach))
        wavenumbers = (2 * np.pi * np.arange(cells // 2 + 1) / cells for cells in shape)
        x, y, z = (np.cos(np.outer(k, lags)) @ to_stencil for k in wavenumbers)
        columns = y @ np.tensordot(x, self.gain, 1)
        return columns.astype(np.float32) @ z.T.astype(np.float32)

    def with_unit_variance(self) -> "CompactFilter":
        """This filter, scaled so that it keeps the variance of white noise."""
        shape = (2 * self.reach + 1,) * 3
        count = fourier.multiplicity(shape[0])
        power = self.on_octant(shape).astype(float) ** 2
        variance = np.einsum("ijk,i,j,k", power, count, count, count) / np.prod(shape)
        return CompactFilter(self.gain / np.sqrt(variance))

    def __call__(self, field: FloatArray) -> FloatArray:
        """Filter a periodic field."""
        shape = field.shape
        modes = fourier.forward(field)
        del field  # if the caller passed a temporary, this frees it before the result is made
        return fourier.inverse(fourier.multiply(modes, self.on_octant(shape), modes), shape)

    def from_modes(self, modes: ComplexArray, shape: tuple[int, ...]) -> FloatArray:
        """Filter the periodic field with these modes, which are left as they are."""
        filtered = fourier.multiply(modes, self.on_octant(shape), np.empty_like(modes))
        return fourier.inverse(filtered, shape)


@functools.cache
def gaussian_filter(sigma: float) -> CompactFilter:
    """Gaussian smoothing by `sigma` cells, which should be at most a quarter of `REACH`."""
    return CompactFilter.of(lambda k, mu: np.exp(-0.5 * (k * sigma) ** 2))
