"""Read and write any of the package's files."""

from pathlib import Path
from typing import TYPE_CHECKING

import h5py

from lyamap.core.errors import InputError
from lyamap.core.grid import Grid
from lyamap.core.sightlines import Sightlines
from lyamap.io import hdf5
from lyamap.io.grid import read_grid, write_grid
from lyamap.io.hdf5 import located
from lyamap.io.sightlines import read_sightlines, write_sightlines

if TYPE_CHECKING:
    from astropy.table import Table

    from lyamap.cone.skewer_model import SkewerModel
    from lyamap.mock.model import Model
    from lyamap.stats.cone_ensemble import ConeEnsemble
    from lyamap.stats.ensemble import Ensemble


def kind(path: str | Path) -> str:
    """Whether a file is a "grid", "sightlines", a "model", an "ensemble" or a "catalogue"."""
    name = Path(path).name.lower().removesuffix(".gz")
    if name.endswith((".fits", ".ecsv", ".csv")) and not h5py.is_hdf5(path):
        return "catalogue"
    with hdf5.opened(located(path)) as file:
        return hdf5.kind_of(file)


def read(
    path: str | Path,
) -> "Grid | Sightlines | Model | SkewerModel | Ensemble | ConeEnsemble | Table":
    """Read any of lyamap's files.

    Parameters
    ----------
    path
        One of lyamap's HDF5 files, a catalogue that ends in .fits, .ecsv or .csv, or the name of
        a ready model.

    Returns
    -------
    Grid, Sightlines, Model, SkewerModel, Ensemble, ConeEnsemble or astropy.table.Table
        Whichever the file holds. Lengths are in Mpc/h.

    Examples
    --------
    >>> import lyamap
    >>> lyamap.write(lyamap.evolve(box=25, cells=32, redshift=2, seed=1), "nbody.h5")
    >>> lyamap.read("nbody.h5").box.shape
    (32, 32, 32)
    """
    found = kind(path)
    if found == "catalogue":
        from lyamap.io.catalogue import read_any_catalogue

        return read_any_catalogue(Path(path))
    if found == "ensemble":
        from lyamap.io.ensemble import read_ensemble

        return read_ensemble(path)
    if found.endswith("model"):
        from lyamap.io.model import read_any_model

        return read_any_model(path)
    return read_grid(path) if found == "grid" else read_sightlines(path)


def write(
    item: "Grid | Sightlines | Model | SkewerModel | Table",
    path: str | Path,
    *,
    overwrite: bool = False,
) -> None:
    """Write a file, whole or not at all.

    Parameters
    ----------
    item
        A grid, sightlines or a model, which is written as HDF5, or a catalogue.
    path
        The file to write. For a catalogue, the extension chooses the format: .fits, .ecsv or .csv.
    overwrite
        Whether to replace an existing file. By default it is refused.

    Examples
    --------
    >>> import lyamap
    >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> lyamap.write(grid, "dark_matter.h5")
    >>> lyamap.read("dark_matter.h5").box == grid.box
    True
    """
    if isinstance(item, Grid):
        write_grid(item, Path(path), overwrite)
    elif isinstance(item, Sightlines):
        write_sightlines(item, Path(path), overwrite)
    elif hasattr(item, "colnames"):
        from lyamap.io.catalogue import write_catalogue

        write_catalogue(item, Path(path), overwrite)
    elif type(item).__name__.endswith("Model"):
        from lyamap.io.model import write_model

        write_model(item, Path(path), overwrite)
    else:
        raise InputError(
            f"{type(item).__name__} has no file of its own. "
            "Give a grid, sightlines, a model or a catalogue."
        )
