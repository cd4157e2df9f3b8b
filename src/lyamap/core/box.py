"""The geometry of a regular mesh."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError, require_positive
from lyamap.core.fields import plain


def side_lengths(size: ArrayLike) -> tuple[float, ...]:
    """Three checked lengths, from three or from a cube's one."""
    sides = plain("box_size", size, "Mpc/h").ravel()
    has_lengths = sides.dtype.kind in "iuf" and len(sides) in (1, 3)
    if not (has_lengths and np.all((sides > 0) & (sides < 1e12))):
        raise InputError(
            f"box_size is {sides.tolist()}. Give three lengths between 0 and 1e12, in Mpc/h."
        )
    return tuple(np.broadcast_to(sides, 3).astype(float).tolist())


def dimensions(values: Iterable[float]) -> str:
    """Numbers written as `a x b x c`."""
    words = (f"{value:.4g}" if isinstance(value, float) else str(value) for value in values)
    return " x ".join(words)


@dataclass(frozen=True)
class Box:
    """A regular mesh of cells over a comoving volume. The last axis is the line of sight.

    Parameters
    ----------
    size
        The lengths of the three sides, or the one side of a cube, in comoving Mpc/h.
    shape
        The number of cells along each of the three axes.
    periodic
        Whether opposite faces join, as they do by default. A map of a survey is open instead.
    origin
        The position of the lowest corner in Mpc/h, by default (0, 0, 0). Only a tile of a larger
        box has any other.

    Examples
    --------
    >>> import lyamap
    >>> box = lyamap.Box((50, 50, 100), (25, 25, 100))
    >>> box.cell_size
    (2.0, 2.0, 1.0)
    """

    size: tuple[float, ...]
    shape: tuple[int, ...]
    periodic: bool = True
    origin: tuple[float, ...] = field(default=(0.0, 0.0, 0.0), repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", side_lengths(self.size))
        object.__setattr__(self, "shape", tuple(int(cells) for cells in self.shape))
        if len(self.shape) != 3 or min(self.shape) < 1:
            raise InputError(
                f"The shape is {self.shape}. A grid needs three axes, each with at least one cell."
            )

    @classmethod
    def covering(cls, size: tuple[float, ...], cell: float) -> "Box":
        """The open box of this size whose cells are nearest to `cell` Mpc/h."""
        require_positive("cell", cell)
        shape = tuple(max(1, round(min(side / cell, 1e15))) for side in size)
        return cls(size, shape, periodic=False)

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
        """The coordinates of the cells' centres along one axis.

        Parameters
        ----------
        axis
            0, 1 or 2, for x, y or the line of sight z.

        Returns
        -------
        ndarray
            One coordinate for each cell along that axis, in Mpc/h.

        Examples
        --------
        >>> import lyamap
        >>> lyamap.Box(8, (4, 4, 4)).centres(2)
        array([1., 3., 5., 7.])
        """
        return self.origin[axis] + (np.arange(self.shape[axis]) + 0.5) * self.cell_size[axis]

    def in_cells(self, position: FloatArray) -> FloatArray:
        """Positions in Mpc/h, as cells from the first centre."""
        return (position - self.origin) / self.cell_size - 0.5

    def part(self, spans: Sequence[slice]) -> "Box":
        """The open box of these cells."""
        start, stop = np.array([(span.start, span.stop) for span in spans]).T
        origin = self.origin + start * self.cell_size
        shape = stop - start
        size = shape * self.cell_size
        return Box(tuple(size), tuple(shape), periodic=False, origin=tuple(origin.tolist()))

    def spans(self, low: ArrayLike, high: ArrayLike) -> tuple[slice, ...]:
        """The cells that overlap the block between two corners in Mpc/h."""
        start = np.floor(self.in_cells(np.asarray(low)) + 0.5 + 1e-6)
        stop = np.ceil(self.in_cells(np.asarray(high)) + 0.5 - 1e-6)
        start = start.clip(0, np.subtract(self.shape, 1))
        stop = stop.clip(start + 1, self.shape)
        return tuple(slice(int(first), int(last)) for first, last in zip(start, stop, strict=True))

    def around(self, other: "Box") -> "Box":
        """The part of this box that covers another."""
        return self.part(self.spans(other.origin, np.add(other.origin, other.size)))

    def coarsened(self, cell: ArrayLike) -> "Box":
        """The same volume in cells of about `cell` Mpc/h, along the axes where those are larger."""
        shape = np.rint(np.divide(self.size, cell)).clip(1, self.shape)
        return Box(self.size, tuple(shape), self.periodic, self.origin)

    def wavenumbers(self, axis: int) -> FloatArray:
        """The non-negative wavenumbers along one axis, in h/Mpc."""
        return np.arange(self.shape[axis] // 2 + 1) * (2 * math.pi / self.size[axis])
