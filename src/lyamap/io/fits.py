"""FITS files for other programs: cubes with a WCS, and tables of pixels."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.cosmology import Cosmology
from lyamap.core.grid import Grid, main_field
from lyamap.core.machine import require_memory
from lyamap.core.sightlines import Sightlines
from lyamap.core.sky import Frame, is_wide
from lyamap.core.version import __version__

KEYWORDS = {"mean_flux": "MEANFLUX", "blinding": "BLINDING", "frame": "FRAME", "seed": "SEED"}
KEYWORDS |= {"frame_ra": "FRAMERA", "frame_dec": "FRAMEDEC", "frame_omega_m": "FRAMEOM"}
KEYWORDS |= {"continuum_modes": "CONTMODE", "noise_rule": "NOISE"}
BOX_KEYS = ("BOXSIZEX", "BOXSIZEY", "BOXSIZEZ")
STEPPED = ("web_class", "mask")


def write_cubes(grid: Grid, path: Path) -> None:
    """One image for each field, the main one first, with x along the first FITS axis.

    A map on the sky also has each field as `<NAME>_SKY`, resampled to right ascension, declination
    and redshift.
    """
    names = list(dict.fromkeys([main_field(grid.fields), *grid.fields]))
    cubes = [(name, name, grid[name].T, _box_header(grid.box)) for name in names]
    if frame := grid.frame:
        wcs, shape = _sky_mesh(grid, frame)
        size = 8.0 * len(names) * np.prod(shape)
        require_memory(f"The sky cubes of {grid.source}", size, "Use larger cells.")
        resampled = _on_sky(grid, names, frame, wcs, shape)
        for name, values in zip(names, resampled, strict=True):
            cubes.append((f"{name}_sky", name, values, wcs.to_header()))
    hdus = fits.HDUList()
    for label, name, values, header in cubes:
        unit = _unit(grid.kind(name).units)
        header.update(_cards(grid), EXTNAME=_ascii(label).upper(), BUNIT=unit)
        hdu_type = fits.ImageHDU if len(hdus) else fits.PrimaryHDU
        hdus.append(hdu_type(np.ascontiguousarray(values, ">f4"), header))
    hdus.writeto(path)


def write_pixels(sightlines: Sightlines, path: Path) -> None:
    """A table with a row for each pixel, from which `read_exported_pixels` restores the survey."""
    table = Table(dict(zip("xyz", sightlines.position.T, strict=True)), meta=_cards(sightlines))
    if frame := sightlines.frame:
        table["ra"], table["dec"], table["redshift"] = frame.to_sky(sightlines.position)
    for name in ("delta", "sigma", "sightline"):
        table[name] = getattr(sightlines, name)
    for name, values in sightlines.columns.items():
        table[_ascii(name)] = values[sightlines.sightline]
    table.meta |= {"MEANFLUX": sightlines.mean_flux, "RESSIGMA": sightlines.resolution_sigma}
    table.meta |= dict(zip(BOX_KEYS, sightlines.box_size, strict=True))
    table.meta["COLUMNS"] = json.dumps(list(sightlines.columns))
    table.write(path, format="fits")


def read_exported_pixels(path: Path) -> Sightlines | None:
    """The survey in a table from `write_pixels`, or None for any other FITS file."""
    header = fits.getheader(path, 1)
    if not (str(header.get("CREATOR")).startswith("lyamap") and "COLUMNS" in header):
        return None
    table = Table.read(path, format="fits", hdu=1, mask_invalid=False)
    attributes = {name: header[key] for name, key in KEYWORDS.items() if key in header}
    if "frame" in attributes:
        attributes["frame_origin"] = [header[f"FRAME{axis}0"] for axis in "XYZ"]
    index = np.asarray(table["sightline"], np.int64)
    row = np.zeros(max(index.max(initial=0), 0) + 1, int)
    row[index] = np.arange(len(index))
    columns = {name: np.asarray(table[_ascii(name)])[row] for name in json.loads(header["COLUMNS"])}
    return Sightlines(
        np.column_stack([table[axis] for axis in "xyz"]),
        table["delta"],
        table["sigma"],
        index,
        tuple(header[key] for key in BOX_KEYS),
        header["REDSHIFT"],
        header["MEANFLUX"],
        header["RESSIGMA"],
        Cosmology(header["OMEGA_M"], header["HUBBLE"], header.get("OMEGA_B")),
        {name: values.astype(values.dtype.newbyteorder("=")) for name, values in columns.items()},
        attributes,
    )


def _ascii(text: str) -> str:
    return text.encode("unicode_escape").decode()


def _unit(units: str) -> str:
    return units if units in ("km/s", "K") else ""


def _cards(item: Grid | Sightlines) -> dict[str, Any]:
    attributes = {**item.attributes, **item.sky_attributes()}
    cards = {key: attributes[name] for name, key in KEYWORDS.items() if name in attributes}
    if frame := item.frame:
        cards |= {f"FRAME{axis}0": at for axis, at in zip("XYZ", frame.origin, strict=True)}
    cosmology = item.cosmology
    cards |= {"REDSHIFT": item.redshift, "OMEGA_M": cosmology.omega_m, "HUBBLE": cosmology.hubble}
    if cosmology.omega_b:
        cards["OMEGA_B"] = cosmology.omega_b
    if isinstance(item, Grid):
        cards["PERIODIC"] = item.box.periodic
    cards["CREATOR"] = f"lyamap {__version__}"
    return {key: _ascii(value) if isinstance(value, str) else value for key, value in cards.items()}


def _box_header(box: Box) -> fits.Header:
    """FITS has no unit for Mpc/h, so the axes' names carry it."""
    wcs = WCS(naxis=3)
    wcs.wcs.ctype = list("XYZ")
    wcs.wcs.cname = [f"{axis} [comoving Mpc/h]" for axis in "xyz"]
    wcs.wcs.crpix = [1, 1, 1]
    wcs.wcs.cdelt = box.cell_size
    wcs.wcs.crval = np.divide(box.cell_size, 2)
    return wcs.to_header()


def _sky_mesh(grid: Grid, frame: Frame) -> tuple[WCS, tuple[int, ...]]:
    """An equal-area mesh that holds the map and is about as fine, and its NumPy shape."""
    box = grid.box
    middle = np.divide(box.size, 2)
    outline: FloatArray = np.indices((17,) * 3).reshape(3, -1).T / 16 * box.size
    if is_wide(frame, box.size) and grid.known is not None:  # most of such a box is empty
        centre = np.array([[frame.ra], [frame.dec], [grid.redshift]])
        middle = frame.to_box(*centre)[0]
        outline = _known_outline(grid.known, box)
    (ra, _), (dec, _), (redshift, _) = frame.to_sky(np.array([middle, middle]))
    wcs = WCS(naxis=3)
    wcs.wcs.ctype = ["RA---ZEA", "DEC--ZEA", "ZOPT"]
    wcs.wcs.cunit = ["deg", "deg", ""]
    wcs.wcs.radesys = "ICRS"
    wcs.wcs.crval = [ra, dec, redshift]
    wcs.wcs.crpix = [1, 1, 1]
    wcs.wcs.restwav = 1.21567e-7  # Lyman alpha, in metres
    # Small steps in declination and in redshift give the size of a cell in each.
    nudged = frame.to_box(np.full(2, ra), dec + np.array([1e-3, 0]), redshift + np.array([0, 1e-3]))
    degrees, depth = 1e-3 * min(box.cell_size) / np.linalg.norm(nudged - middle, axis=1)
    wcs.wcs.cdelt = [-degrees, degrees, depth]
    pixels = np.array(wcs.wcs_world2pix(*frame.to_sky(outline), 0))
    low, high = np.floor(np.nanmin(pixels, axis=1)), np.ceil(np.nanmax(pixels, axis=1))
    wcs.wcs.crpix = 1 - low
    return wcs, tuple(int(cells) for cells in (high - low + 1)[::-1])


def _known_outline(known: NDArray[np.bool_], box: Box) -> FloatArray:
    """The places, in Mpc/h, at which a row along z enters or leaves the constrained volume."""
    ends = []
    for x, plane in enumerate(known):
        y, z = np.nonzero(np.diff(plane, prepend=False, append=False))
        ends.append(np.column_stack([np.full(len(y), x + 0.5), y + 0.5, z]))
    return np.concatenate(ends) * box.cell_size


def _on_sky(
    grid: Grid, names: list[str], frame: Frame, wcs: WCS, shape: tuple[int, ...]
) -> FloatArray:
    """The fields on that mesh, with NaN outside the box."""
    ra, dec = wcs.celestial.wcs_pix2world(*np.indices(shape[1:])[::-1], 0)
    redshifts = wcs.wcs.crval[2] + (np.arange(shape[0]) + 1 - wcs.wcs.crpix[2]) * wcs.wcs.cdelt[2]
    cubes = np.full((len(names), *shape), np.nan, np.float32)
    for plane, redshift in enumerate(redshifts):
        position = frame.to_box(ra, dec, np.array(redshift))
        inside = np.all((position >= 0) & (position <= grid.box.size), axis=-1)
        cells = grid.box.in_cells(position[inside]).T
        for cube, name in zip(cubes, names, strict=True):
            order = 0 if grid.kinds[name] in STEPPED else 1
            cube[plane][inside] = map_coordinates(grid[name], cells, order=order, mode="nearest")
    return cubes
