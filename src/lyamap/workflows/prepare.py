"""A simulation's snapshot to a grid for training or painting."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from lyamap.core.errors import InputError
from lyamap.core.grid import Grid
from lyamap.io.nyx import read_nyx
from lyamap.io.particles import part_files, read_particles
from lyamap.io.raw import RawLayout, read_raw
from lyamap.io.reading import reading
from lyamap.simulation.gridding import grid_from
from lyamap.simulation.snapshot import PHOTOIONISATION, MeshSnapshot, ParticleSnapshot, Settings


def prepare(
    snapshot: str | Path | MeshSnapshot | ParticleSnapshot,
    cells: int,
    *,
    mean_flux: float | None = None,
    axis: str = "z",
    gas: bool = True,
    hi: str | None = None,
    photoionisation: float = PHOTOIONISATION,
    window: str = "cic",
    gas_window: str = "sph",
    kernel_scale: float = 1.0,
    refine: int = 2,
    pixel: float | None = None,
    length_unit: str | None = None,
    velocity_unit: str | None = None,
    raw: RawLayout | None = None,
) -> Grid:
    """Make a grid of dark matter, gas and flux from a snapshot, which is read in pieces.

    Parameters
    ----------
    snapshot
        A Nyx file; the folder or any file of a Gadget, Arepo or SWIFT snapshot; a raw or `.npy`
        grid that `raw` describes; or a snapshot in memory.
    cells
        The number of cells along the longest side.
    mean_flux
        Scale the optical depth to give this mean flux in redshift space. By default it is not
        scaled.
    axis
        The line of sight, which becomes the grid's last axis: "x", "y" or "z" (the default).
    gas
        Whether to make gas and flux, as is the default where the snapshot has gas.
    hi
        The source of neutral hydrogen: "snapshot", the default where it has any, or "equilibrium".
    photoionisation
        The photoionisation rate for equilibrium, in 1/s. By default 1.2e-12.
    window
        How dark matter particles are assigned to cells: "ngp", "cic" (the default) or "tsc".
    gas_window
        How gas particles are assigned: by one of those, or by "sph" (the default).
    kernel_scale
        A factor on the gas particles' smoothing lengths, 1 by default.
    refine
        The optical depth has at least this many pixels to a cell, 2 by default. For particles,
        `refine` squared skewers cross each cell.
    pixel
        The greatest width of those pixels, in km/s. By default it is 20 for particles, and a mesh
        has no limit.
    length_unit
        "kpc/h", "Mpc/h", "kpc" or "Mpc", to override the unit in a particle snapshot's file.
    velocity_unit
        "km/s", "m/s" or "cm/s", to override the unit in the file.
    raw
        The layout of a raw or `.npy` grid. Other snapshots describe themselves.

    Returns
    -------
    Grid
        The fields, ready for `train` or `Model.paint`.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> box = lyamap.Box((20, 20, 20), (16, 16, 16))
    >>> arrays = {"dm_density": np.ones(box.shape)}
    >>> snapshot = lyamap.MeshSnapshot(box, arrays, 2.0, lyamap.Cosmology(0.3, 0.7))
    >>> lyamap.prepare(snapshot, cells=8)["dm_density"].shape
    (8, 8, 8)
    """
    settings = Settings(
        cells,
        mean_flux,
        axis,
        gas,
        hi,
        photoionisation,
        window,
        gas_window,
        kernel_scale,
        refine,
        pixel,
    )
    if isinstance(snapshot, MeshSnapshot | ParticleSnapshot):
        return grid_from(snapshot, settings)
    with _opened(_first_file(Path(snapshot)), length_unit, velocity_unit, raw) as opened:
        if length_unit and isinstance(opened, MeshSnapshot):
            raise InputError("A mesh's size is always in Mpc/h. Leave out `length_unit`.")
        return grid_from(opened, settings)


def snapshot_files(snapshot: Path) -> list[Path]:
    """The files that make up a snapshot."""
    path = _first_file(snapshot)
    with reading(path):
        if h5py.is_hdf5(path):
            with h5py.File(path) as file:
                return part_files(path) if "Header" in file else [path]
    return [path]


def _first_file(path: Path) -> Path:
    if path.is_dir():
        if (path / "Header" / "attr-v2").exists() or (path / "attr-v2").exists():
            raise InputError(
                f"{path} is a snapshot in MP-Gadget's bigfile format, which lyamap does not read.\n"
                "Convert it to HDF5 with MP-Gadget's tools/convert_bigfile_gadget_hdf5.py."
            )
        firsts = [*path.glob("*.0.hdf5"), *path.glob("*.0.h5")]
        if len(firsts) != 1:
            raise InputError(
                f"{path} holds {len(firsts)} files named like snap.0.hdf5. Give a snapshot's file."
            )
        return firsts[0]
    return path


def _refuse_gadget_binary(path: Path) -> None:
    """Such a file starts with a Fortran record: its header, or in format 2 the label HEAD."""
    with path.open("rb") as file:
        start = file.read(4096)
    for order in ("little", "big"):
        size = int.from_bytes(start[:4], order)
        if start[4:8] == b"HEAD" or (size >= 64 and start[size + 4 : size + 8] == start[:4]):
            raise InputError(
                f"{path} is a snapshot in Gadget's binary format, which lyamap does not read.\n"
                "Convert it to HDF5 with Gadget-4's restart flag 5 and SnapFormat 3, "
                "or load it with pynbody and give prepare a ParticleSnapshot."
            )


@contextmanager
def _opened(
    path: Path, length_unit: str | None, velocity_unit: str | None, raw: RawLayout | None
) -> Iterator[MeshSnapshot | ParticleSnapshot]:
    with reading(path):
        if not h5py.is_hdf5(path):
            if raw is None:
                _refuse_gadget_binary(path)
                raise InputError(
                    f"{path} is not HDF5. "
                    "If it is a raw or .npy grid, give `box`, `redshift` and `order`\n"
                    "(xyz for C order, zyx for Fortran's). "
                    "Otherwise copy it again, or convert it to HDF5."
                )
            yield read_raw(path, raw, velocity_unit)
            return
        if raw is not None:
            raise InputError(
                f"{path} is HDF5, and describes itself. "
                "Leave out `box` and the other raw grid options."
            )
        with h5py.File(path) as file:
            if "Header" in file:
                yield read_particles(file, length_unit, velocity_unit)
            elif "native_fields" in file or "domain" in file:
                yield read_nyx(file, velocity_unit)
            else:
                raise InputError(
                    f"{path} has neither a Header nor native_fields; "
                    f"it holds {', '.join(file) or 'nothing'}.\n"
                    "Give a Nyx, Gadget, Arepo or SWIFT snapshot."
                )
