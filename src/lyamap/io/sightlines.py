"""The `lyamap-sightlines` format."""

from pathlib import Path

from lyamap.core.grid import require_fields
from lyamap.core.sightlines import PIXEL_ARRAYS, Sightlines
from lyamap.io import hdf5
from lyamap.io.output import staged_file

SCALARS = ("box_size", "mean_flux", "resolution_sigma")


def read_sightlines(path: str | Path) -> Sightlines:
    """Read sightlines. Datasets other than the pixels' become `columns`."""
    with hdf5.opened(Path(path), "sightlines") as file:
        arrays = hdf5.load(hdf5.datasets(file))
        require_fields(str(path), arrays, PIXEL_ARRAYS)
        position, delta, sigma, sightline = (arrays.pop(name) for name in PIXEL_ARRAYS)
        return Sightlines(
            position,
            delta,
            sigma,
            sightline,
            box_size=hdf5.attribute(file, "box_size"),
            mean_flux=hdf5.number(file, "mean_flux"),
            resolution_sigma=hdf5.number(file, "resolution_sigma"),
            columns=arrays,
            **hdf5.read_header(file, SCALARS),
        )


def write_sightlines(sightlines: Sightlines, path: Path, overwrite: bool) -> None:
    """Write sightlines."""
    scalars = {name: getattr(sightlines, name) for name in SCALARS}
    pixels = {name: getattr(sightlines, name) for name in PIXEL_ARRAYS}
    attributes = {**sightlines.attributes, **sightlines.sky_attributes(), **scalars}
    arrays = {**sightlines.columns, **pixels}
    header = ("sightlines", sightlines.redshift, sightlines.cosmology, attributes)
    with staged_file(path, overwrite) as scratch:
        hdf5.write_file(scratch, *header, lambda file: file.update(arrays))
