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
    """Dark matter, gas and flux from a snapshot, on `cells` cells along its longest side. It is read in pieces.

    `snapshot` is a Nyx file; a Gadget, Arepo or SWIFT snapshot's folder or any of its files; a raw or `.npy` grid
    that `raw` describes; or a snapshot in memory. `axis` is the line of sight, which becomes the grid's last axis.
    `length_unit` ("kpc/h", "Mpc/h", "kpc" or "Mpc") and `velocity_unit` ("km/s", "m/s" or "cm/s") override a file's.

    Optical depth is scaled to give `mean_flux` in redshift space, if that is given. It has at least `refine` pixels
    to a cell, each at most `pixel` km/s wide (by default 20 for particles). `hi` is "snapshot", the default where
    there is one, or "equilibrium" at the rate `photoionisation` in 1/s. `gas=False` leaves out gas and flux.

    For particles, `window` ("ngp", "cic" or "tsc") assigns dark matter, and `gas_window` (those, or "sph") assigns
    gas. `kernel_scale` multiplies smoothing lengths, and `refine` squared skewers cross each cell.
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
        if len(firsts := [*path.glob("*.0.hdf5"), *path.glob("*.0.h5")]) != 1:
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
                    f"{path} is not HDF5. If it is a raw or .npy grid, give `box`, `redshift` and `order`\n"
                    "(xyz for C order, zyx for Fortran's). Otherwise copy it again, or convert it to HDF5."
                )
            yield read_raw(path, raw, velocity_unit)
            return
        if raw is not None:
            raise InputError(
                f"{path} is HDF5, and describes itself. Leave out `box` and the other raw grid options."
            )
        with h5py.File(path) as file:
            if "Header" in file:
                yield read_particles(file, length_unit, velocity_unit)
            elif "native_fields" in file or "domain" in file:
                yield read_nyx(file, velocity_unit)
            else:
                raise InputError(
                    f"{path} has neither a Header nor native_fields; it holds {', '.join(file) or 'nothing'}.\n"
                    "Give a Nyx, Gadget, Arepo or SWIFT snapshot."
                )
