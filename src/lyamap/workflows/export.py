"""Files for other programs."""

from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from lyamap.core.errors import InputError, choose, require_positive
from lyamap.core.fields import FLUX
from lyamap.core.grid import Grid, main_field
from lyamap.core.sightlines import Sightlines
from lyamap.core.sky import ComovingFrame, blinding_of
from lyamap.forest.fits import MEAN_FLUX_LAW
from lyamap.io.output import staged_file

if TYPE_CHECKING:
    from astropy.table import Table

FORMATS = ("fits", "dachshund", "vtk", "quickquasars")


def export(
    item: "Grid | Sightlines | Table", to: str, path: str | Path, *, overwrite: bool = False
) -> None:
    """Write a grid, sightlines or a catalogue for another program. Lengths stay in Mpc/h.

    Parameters
    ----------
    item
        The grid, sightlines or catalogue.
    to
        "fits", "dachshund" or "vtk"; or "quickquasars", which is `export_quickquasars` with its
        defaults. dachshund has no format for a catalogue, and takes only a grid's main field.
    path
        The file to write, or for quickquasars the folder.
    overwrite
        Whether to replace an existing file. By default it is refused.

    Examples
    --------
    >>> import lyamap
    >>> from astropy.io import fits
    >>> lyamap.export(lyamap.evolve(box=25, cells=32, redshift=2, seed=1), "fits", "cube.fits")
    >>> fits.getdata("cube.fits", "DM_DENSITY").shape
    (32, 32, 32)
    """
    to = choose("export format", to, FORMATS)
    if not (isinstance(item, Grid | Sightlines) or hasattr(item, "colnames")):
        raise InputError(
            f"{type(item).__name__} cannot be exported. Give a grid, sightlines or a catalogue."
        )
    if to == "quickquasars":
        export_quickquasars(cast(Grid, item), path, overwrite=overwrite)
        return
    write = {"fits": _fits, "dachshund": _dachshund, "vtk": _vtk}[to]
    with staged_file(Path(path), overwrite) as scratch:
        write(item, scratch)


def _fits(item: "Grid | Sightlines | Table", path: Path) -> None:
    from lyamap.io import catalogue, fits

    if isinstance(item, Grid):
        fits.write_cubes(item, path)
    elif isinstance(item, Sightlines):
        fits.write_pixels(item, path)
    else:
        catalogue.write_table(item, path, "fits")


def _dachshund(item: "Grid | Sightlines | Table", path: Path) -> None:
    if isinstance(item, Grid):
        item[main_field(item.fields)].astype("<f8").tofile(path)
    elif isinstance(item, Sightlines):
        np.column_stack([item.position, item.sigma, item.delta]).astype("<f8").tofile(path)
    else:
        raise InputError("dachshund has no catalogue format. Export it `to` fits or vtk.")


def _vtk(item: "Grid | Sightlines | Table", path: Path) -> None:
    from lyamap.io import vtk

    blinding = item.blinding if isinstance(item, Grid | Sightlines) else blinding_of(item.meta)
    title = f"lyamap, in comoving Mpc/h; blinding: {blinding or 'none'}"
    if isinstance(item, Grid):
        fields = {name: item[name] for name in [main_field(item.fields), *item.fields]}
        vtk.write_image(item.box, fields, title, path)
    elif isinstance(item, Sightlines):
        columns = {name: getattr(item, name) for name in ("delta", "sigma", "sightline")}
        vtk.write_points(item.position, columns, title, path)
    else:
        numeric = [name for name, one in item.items() if one.dtype.kind in "biuf" and one.ndim == 1]
        columns = {name: np.asarray(item[name]) for name in numeric}
        if not columns.keys() >= set("xyz"):
            raise InputError("The catalogue has no x, y and z. Export it `to=fits`.")
        position = np.column_stack([columns.pop(axis) for axis in "xyz"])
        vtk.write_points(position, columns, title, path)


def export_quickquasars(
    mock: Grid,
    folder: str | Path,
    *,
    quasars: str | Path | None = None,
    dark_matter: Grid | None = None,
    centre: tuple[float, float] = (180.0, 30.0),
    radius: float = 1.5,
    quasar_density: float = 60.0,
    mean_flux_law: tuple[float, float] = MEAN_FLUX_LAW,
    nside: int = 16,
    seed: int | None = None,
    overwrite: bool = False,
) -> dict[Path, int]:
    """Write HEALPix transmission files of skewers through copies of a periodic mock.

    Parameters
    ----------
    mock
        A periodic grid of flux.
    folder
        Where to write the files. Several patches of sky may share it.
    quasars
        The file of a catalogue of ra and dec, in degrees, and redshift. By default quasars are
        drawn at random.
    dark_matter
        The grid that quasars are drawn from. By default it is the mock's own matter.
    centre
        The right ascension and declination about which they are drawn, in degrees. By default
        (180, 30).
    radius
        The radius within which they are drawn, in degrees. By default 1.5.
    quasar_density
        The number that are drawn in each square degree, 60 by default.
    mean_flux_law
        (A, gamma) in the mean flux exp(-A (1 + z)^gamma). By default (0.00246, 3.62).
    nside
        The HEALPix resolution of the files, a power of 2 up to 1024. By default 16.
    seed
        The random seed. By default one is drawn, and recorded in the files.
    overwrite
        Whether to replace earlier skewers of the same patch of sky. By default that is refused.

    Returns
    -------
    dict
        The number of skewers that went into each file, by its path.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> box = lyamap.Box((100, 100, 100), (16, 16, 16))
    >>> flux = np.random.default_rng(1).uniform(0.6, 1, box.shape)
    >>> mock = lyamap.Grid(box, {"flux_redshift": flux}, 2.3, lyamap.Cosmology(0.3, 0.7))
    >>> np.savetxt("quasars.txt", [[180, 30, 2.5], [180.1, 30, 2.8]], header="ra dec z")
    >>> files = lyamap.export_quickquasars(mock, "skewers", quasars="quasars.txt", seed=1)
    >>> sum(files.values())
    2
    """
    from lyamap.io.catalogue import read_quasars
    from lyamap.io.exported_patches import write_patch
    from lyamap.numerics.random import settle_seed
    from lyamap.stats.power import require_same_mesh
    from lyamap.survey.observe import flux_field
    from lyamap.survey.quasars import Transmission, centred_on, draw_quasars, ids_by_position
    from lyamap.survey.transmissions import Quasars

    if not isinstance(mock, Grid) or mock.kind(main_field(mock.fields)) is not FLUX:
        raise InputError(
            f"{getattr(mock, 'source', 'A catalogue')} holds no flux. "
            "Export a mock from `lyamap paint`."
        )
    field = flux_field(mock.fields)
    seed = settle_seed(seed)
    require_positive("The mean flux law's amplitude", mean_flux_law[0])
    require_positive("The mean flux law's exponent", mean_flux_law[1], or_zero=True)
    if quasars:
        ra, dec, redshift, ids = read_quasars(Path(quasars))
        if ids is None:
            ids = ids_by_position(ra, dec)
        chosen = Quasars(ra, dec, redshift, redshift, ids)
        frame = centred_on(chosen, mock.cosmology.omega_m)
    else:
        if not (abs(centre[0]) <= 360 and abs(centre[1]) <= 90):
            raise InputError(
                f"The centre is {centre}. Give a right ascension and a declination in degrees."
            )
        require_same_mesh(mock, dark_matter or mock)
        frame = ComovingFrame(*centre, mock.cosmology.omega_m)
        chosen = draw_quasars(dark_matter or mock, frame, radius, quasar_density, seed)
    cards = {"SEED": seed, "TAU0": mean_flux_law[0], "TAUSLOPE": mean_flux_law[1]}
    furthest = float(chosen.redshift.max())
    transmission = Transmission(mock, field, frame, seed, furthest, mean_flux_law)
    return write_patch(chosen, transmission, nside, cards, Path(folder), overwrite)
