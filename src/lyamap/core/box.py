"""The geometry of a regular mesh."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError, require_positive


def side_lengths(size: ArrayLike) -> tuple[float, ...]:
    """Three checked lengths, from three or from a cube's one."""
    sides = np.ravel(size).astype(float)
    if len(sides) not in (1, 3) or not np.all(np.isfinite(sides) & (sides > 0)):
        raise InputError(f"box_size is {sides.tolist()}. Give three lengths above 0, in Mpc/h.")
    return tuple(np.broadcast_to(sides, 3).tolist())


def by(values: Iterable[float]) -> str:
    """Numbers written as `a x b x c`."""
    return " x ".join(f"{value:.4g}" if isinstance(value, float) else str(value) for value in values)


@dataclass(frozen=True)
class Box:
    """A mesh of `shape` cells over `size` comoving Mpc/h. The last axis is the line of sight."""

    size: tuple[float, ...]
    shape: tuple[int, ...]
    periodic: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", side_lengths(self.size))
        object.__setattr__(self, "shape", tuple(int(cells) for cells in self.shape))
        if len(self.shape) != 3 or min(self.shape) < 1:
            raise InputError(f"The shape is {self.shape}. A grid needs three axes, each with at least one cell.")

    @classmethod
    def covering(cls, size: tuple[float, ...], cell: float) -> "Box":
        """The open box of this size whose cells are nearest to `cell` Mpc/h."""
        require_positive("cell", cell)
        return cls(size, tuple(max(1, round(min(side / cell, 1e15))) for side in size), periodic=False)

    @property
    def cell_size(self) -> tuple[float, ...]:
        """The sides of one cell, in Mpc/h."""
        return tuple(side / cells for side, cells in zip(self.size, self.shape, strict=True))

    @property
    def cells(self) -> int:
        """The number of cells."""
        return math.prod(self.shape)

    @property
    def volume(self) -> float:
        """The volume in (Mpc/h)^3."""
        return math.prod(self.size)

    @property
    def nyquist(self) -> float:
        """The highest wavenumber that every axis resolves, in h/Mpc."""
        return math.pi / max(self.cell_size)

    def centres(self, axis: int) -> FloatArray:
        """Cell centres along one axis, in Mpc/h."""
        return (np.arange(self.shape[axis]) + 0.5) * self.cell_size[axis]

    def wavenumbers(self, axis: int) -> FloatArray:
        """The non-negative wavenumbers along one axis, in h/Mpc."""
        return np.arange(self.shape[axis] // 2 + 1) * (2 * math.pi / self.size[axis])
