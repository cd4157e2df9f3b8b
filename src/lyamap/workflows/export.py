"""Files for other programs."""

from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from lyamap.core.absorption import MEAN_FLUX_LAW
from lyamap.core.errors import InputError, choose, require_positive
from lyamap.core.fields import FLUX
from lyamap.core.grid import Grid, main_field
from lyamap.core.sightlines import Sightlines
from lyamap.core.sky import ComovingFrame, blinding_of
from lyamap.io.output import staged_file

if TYPE_CHECKING:
    from astropy.table import Table

FORMATS = ("fits", "dachshund", "vtk", "quickquasars")


def export(
    item: "Grid | Sightlines | Table", to: str, path: str | Path, *, overwrite: bool = False
) -> None:
    """Write a grid, sightlines or a catalogue as "fits", "dachshund" or "vtk". Lengths stay in Mpc/h.

    "quickquasars" is `export_quickquasars` with its defaults.
    """
    to, path = choose("export format", to, FORMATS), Path(path)
    if to == "quickquasars":
        export_quickquasars(cast(Grid, item), path, overwrite=overwrite)
        return
    with staged_file(path, overwrite) as scratch:
        {"fits": _fits, "dachshund": _dachshund, "vtk": _vtk}[to](item, scratch)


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
        vtk.write_image(
            item.box,
            {name: item[name] for name in [main_field(item.fields), *item.fields]},
            title,
            path,
        )
    elif isinstance(item, Sightlines):
        vtk.write_points(
            item.position,
            {name: getattr(item, name) for name in ("delta", "sigma", "sightline")},
            title,
            path,
        )
    else:
        columns = {
            name: np.asarray(one)
            for name, one in item.items()
            if one.dtype.kind in "biuf" and one.ndim == 1
        }
        vtk.write_points(
            np.column_stack([columns.pop(axis) for axis in "xyz"]), columns, title, path
        )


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

    `quasars` is a catalogue of ra, dec and redshift. Otherwise `quasar_density` per square degree are drawn within
    `radius` degrees of `centre`, from the `dark_matter` if given and otherwise from the mock's own matter.
    `mean_flux_law` is (A, gamma) in exp(-A (1 + z)^gamma).
    """
    from lyamap.io.catalogue import read_quasars
    from lyamap.io.quickquasars import write_transmissions
    from lyamap.numerics.random import settle_seed
    from lyamap.stats.power import require_same_mesh
    from lyamap.survey.observe import flux_field
    from lyamap.survey.quasars import (
        Quasars,
        Transmission,
        centred_on,
        draw_quasars,
        ids_by_position,
    )

    if not isinstance(mock, Grid) or mock.kind(main_field(mock.fields)) is not FLUX:
        raise InputError(
            f"{getattr(mock, 'source', 'A catalogue')} holds no flux. Export a mock from `lyamap paint`."
        )
    field, seed = flux_field(mock.fields), settle_seed(seed)
    require_positive("The mean flux law's amplitude", mean_flux_law[0])
    require_positive("The mean flux law's exponent", mean_flux_law[1], or_zero=True)
    if quasars:
        ra, dec, redshift, ids = read_quasars(Path(quasars))
        chosen = Quasars(
            ra, dec, redshift, redshift, ids_by_position(ra, dec) if ids is None else ids
        )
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
    transmission = Transmission(mock, field, frame, seed, chosen.redshift.max(), mean_flux_law)
    return write_transmissions(chosen, transmission, nside, cards, Path(folder), overwrite)
