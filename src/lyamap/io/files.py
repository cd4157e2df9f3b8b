"""Read and write any of the package's files."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py

from lyamap.core.grid import Grid
from lyamap.core.sightlines import Sightlines
from lyamap.io import hdf5
from lyamap.io.grid import read_grid, write_grid
from lyamap.io.hdf5 import located
from lyamap.io.sightlines import read_sightlines, write_sightlines

if TYPE_CHECKING:
    from astropy.table import Table

    from lyamap.mock.model import Model


def kind(path: str | Path) -> str:
    """Whether a file is a "grid", "sightlines", a "model" or a "catalogue"."""
    if Path(path).name.lower().removesuffix(".gz").endswith(
        (".fits", ".ecsv", ".csv")
    ) and not h5py.is_hdf5(path):
        return "catalogue"
    with hdf5.opened(located(path)) as file:
        return hdf5.kind_of(file)


def read(path: str | Path) -> Any:
    """The `Grid`, `Sightlines`, `Model` or catalogue in a file, or the ready model of this name. Lengths are Mpc/h."""
    if (found := kind(path)) == "catalogue":
        from lyamap.io.catalogue import read_catalogue

        return read_catalogue(path)
    if found == "ensemble":
        from lyamap.io.ensemble import read_ensemble

        return read_ensemble(path)
    if found != "model":
        return read_grid(path) if found == "grid" else read_sightlines(path)
    from lyamap.io.model import read_model

    return read_model(path)


def write(
    item: "Grid | Sightlines | Model | Table", path: str | Path, *, overwrite: bool = False
) -> None:
    """Write a file, whole or not at all. An existing file is replaced only with `overwrite`."""
    if isinstance(item, Grid):
        write_grid(item, Path(path), overwrite)
    elif isinstance(item, Sightlines):
        write_sightlines(item, Path(path), overwrite)
    elif hasattr(item, "colnames"):
        from lyamap.io.catalogue import write_catalogue

        write_catalogue(item, Path(path), overwrite)
    else:
        from lyamap.io.model import write_model

        write_model(item, Path(path), overwrite)
