"""Headerless binary grids and `.npy` files."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from lyamap.core.box import Box, dimensions, side_lengths
from lyamap.core.cosmology import FIDUCIAL, Cosmology
from lyamap.core.errors import InputError, choose
from lyamap.io.foreign import Converted, in_km_per_s
from lyamap.io.reading import reading
from lyamap.simulation.snapshot import MeshSnapshot

ORDERS = tuple("".join(axes) for axes in permutations("xyz"))
TYPES = {"float32": "<f4", "float64": "<f8", "float32-big": ">f4", "float64-big": ">f8"}


@dataclass(frozen=True)
class RawLayout:
    """What a raw or `.npy` grid of dark matter density does not say about itself.

    Parameters
    ----------
    box
        One side, or three as (x, y, z), in Mpc/h.
    redshift
        The snapshot's redshift.
    order
        The file's axes from slowest to fastest: "xyz" for C order and "zyx" for Fortran's.
    cosmology
        By default Omega_m = 0.3, h = 0.685 and Omega_b = 0.047.
    fields
        Further files of the same layout, under the names that `MeshSnapshot` gives its arrays,
        such as "dm_velocity_z". By default there are none.
    shape
        The shape, in the file's order. Only a headerless file that is not a cube needs it.
    dtype
        "float32", "float64", "float32-big" or "float64-big". Only a headerless file that is not
        little-endian needs it.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> np.save("density.npy", np.ones((16, 8, 8)))
    >>> layout = lyamap.RawLayout(box=(10, 10, 20), redshift=2, order="zyx")
    >>> lyamap.prepare("density.npy", cells=16, raw=layout).box.shape
    (8, 8, 16)
    """

    box: float | Sequence[float]
    redshift: float
    order: str
    cosmology: Cosmology = FIDUCIAL
    fields: Mapping[str, str | Path] = field(default_factory=dict)
    shape: Sequence[int] | None = None
    dtype: str | None = None


def read_raw(path: Path, layout: RawLayout, velocity_unit: str | None = None) -> MeshSnapshot:
    """The snapshot whose dark matter density, or overdensity, is at `path`."""
    arrays = {}
    for name, file in {"dm_density": path, **layout.fields}.items():
        with reading(Path(file)):
            array = _RawArray(Path(file), layout)
            if name in ("dm_density", "gas_density"):
                arrays[name] = _over_mean(array)
            elif "velocity" in name:
                arrays[name] = Converted(array, in_km_per_s(velocity_unit or "km/s"))
            else:
                arrays[name] = Converted(array)
    box = Box(side_lengths(layout.box), arrays["dm_density"].shape)
    return MeshSnapshot(box, arrays, layout.redshift, layout.cosmology, str(path))


class _RawArray:
    """The file is mapped anew for each slab, so that pages that have been read are let go."""

    def __init__(self, path: Path, layout: RawLayout) -> None:
        order = choose("axis order", layout.order, ORDERS)
        self.path = path
        self.axes = [order.index(axis) for axis in "xyz"]
        self.form = None if path.suffix.lower() == ".npy" else _form(path.stat().st_size, layout)
        stored = self.mapped()
        if stored.ndim != 3 or stored.dtype.kind not in "fiu" or stored.size == 0:
            raise InputError(
                f"The array has the shape {stored.shape} and holds {stored.dtype}. "
                "Store a 3D real array."
            )
        self.shape = stored.transpose(self.axes).shape

    def mapped(self) -> np.memmap[Any, Any]:
        if self.form is None:
            return np.lib.format.open_memmap(self.path, "r")
        dtype, shape = self.form
        return np.memmap(self.path, dtype, "r", shape=shape)

    def __getitem__(self, index: Any) -> Any:
        return np.array(self.mapped().transpose(self.axes)[index], order="C")


def _form(size: int, layout: RawLayout) -> tuple[str, tuple[int, ...]]:
    """A headerless file's type and shape. Twice a cube is never a cube, so only one type fits."""
    dtypes = [TYPES[choose("dtype", layout.dtype, TYPES)]] if layout.dtype else ["<f4", "<f8"]
    for dtype in dtypes:
        values = size / np.dtype(dtype).itemsize
        shape = tuple(layout.shape or [round(math.cbrt(values))] * 3)
        if math.prod(shape) == values and min(shape) > 0:
            return dtype, shape
    expected = dimensions(layout.shape) if layout.shape else "a cube of"
    raise InputError(
        f"The file has {size} bytes, which is not {expected} "
        f"{layout.dtype or 'float32 or float64'} values.\n"
        "Check that it is whole and has no header or record markers, or give `shape`."
    )


def _over_mean(array: _RawArray) -> Converted:
    """A density in any unit, or an overdensity, which has negative values about a mean of 0."""
    with np.errstate(over="ignore", invalid="ignore"):
        planes = (array.mapped()[plane] for plane in range(len(array.mapped())))
        lows, means = np.array([(plane.min(), plane.mean(dtype=np.float64)) for plane in planes]).T
        lowest, mean = float(lows.min()), float(means.mean())
    if -1.001 <= lowest < 0 and abs(mean) < 0.05:
        return Converted(array, offset=max(1.0, -lowest))
    if lowest >= 0 and 1e-34 < mean < 1e25:
        return Converted(array, 1 / mean)
    raise InputError(
        f"The values have a minimum of {lowest:.4g} and a mean of {mean:.4g}: "
        "neither a density nor an overdensity.\n"
        "Store finite values of either. "
        "If the file is big-endian, give `dtype=float32-big` or float64-big."
    )
