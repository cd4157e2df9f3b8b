"""Small inputs, and the reference data where it is present."""

import importlib.util
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table

from lyamap import Box, Cosmology, Grid, Sightlines

COSMOLOGY = Cosmology(0.3, 0.685)
FIXTURES = Path(__file__).parent / "fixtures"
CASES = FIXTURES / "cases"
FROZEN = FIXTURES / "release_0_2"
SHARED = Path(__file__).parents[2] / "shared"
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the reference data in ../shared is absent"
)


def nyx(name):
    return SHARED / "data" / "nyx" / f"{name}.h5"


def yardstick(name="yardstick"):
    spec = importlib.util.spec_from_file_location(name, SHARED / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def grid_of(size, periodic=True, redshift=2.5, attributes=None, **fields):
    shape = next(iter(fields.values())).shape
    return Grid(Box(size, shape, periodic), fields, redshift, COSMOLOGY, attributes or {})


def wavevectors(box):
    return np.meshgrid(
        *(2 * np.pi * np.fft.fftfreq(n, d) for n, d in zip(box.shape, box.cell_size, strict=True)),
        indexing="ij",
    )


def centres(box):
    return np.stack(np.meshgrid(*map(box.centres, range(3)), indexing="ij"), axis=-1)


def lagged(rows, lag):
    """The correlation along the rows, between samples this far apart."""
    return np.mean(rows[:, lag:] * rows[:, :-lag]) / np.mean(rows**2)


def sky_rows(ra=150.0, dec=2.0, lines=30, width=0.5, redshift=(2.2, 2.4), pixels=60, seed=0):
    """Columns of pixels in forests within `width` degrees of a place. Their deltas are noise."""
    rng = np.random.default_rng(seed)
    places = SkyCoord(ra, dec, unit="deg").directional_offset_by(
        rng.uniform(0, 360, lines) * u.deg, width * np.sqrt(rng.random(lines)) * u.deg
    )
    return Table(
        {
            "id": (2**62 + 1 + np.arange(lines)).repeat(pixels),
            "ra": places.ra.deg.repeat(pixels),
            "dec": places.dec.deg.repeat(pixels),
            "redshift": np.tile(np.linspace(*redshift, pixels), lines),
            "delta": rng.normal(0, 0.3, lines * pixels),
            "sigma": rng.uniform(0.1, 0.5, lines).repeat(pixels),
        }
    )


def picca_table(columns, blinding="none", count=3):
    hdus = [fits.PrimaryHDU()]
    for n in range(count):
        header = {
            "RA": 0.001 * (n - 1) % (2 * np.pi),
            "DEC": 0.5,
            "Z": 2.6,
            "LOS_ID": 2**62 + n,
            "BLINDING": blinding,
        }
        hdus.append(fits.BinTableHDU(Table(columns).as_array(), fits.Header(header)))
    return fits.HDUList(hdus)


def ragged_survey(seed=0, lines=14, size=(10.0, 8.0, 20.0), tilt=0.1, sigma=(0.1, 0.6), **changes):
    """Oblique, gapped and unevenly sampled sightlines through noise."""
    rng = np.random.default_rng(seed)
    position, index = [], []
    for line in range(lines):
        depth = np.sort(rng.uniform(0, size[2], 50))
        depth = depth[abs(depth - rng.uniform(0, size[2])) > 2]
        across = rng.uniform(0, size[:2]) + np.outer(
            depth - size[2] / 2, rng.uniform(-tilt, tilt, 2)
        )
        inside = np.all((across >= 0) & (across <= size[:2]), axis=1)
        position.append(np.column_stack([across, depth])[inside])
        index += [line] * inside.sum()
    noise = rng.uniform(*sigma, len(index))
    values = {
        "position": np.concatenate(position),
        "delta": rng.normal(0, np.hypot(noise, 0.2)),
        "sigma": noise,
        "sightline": np.array(index),
        "box_size": size,
        "redshift": 2.5,
        "mean_flux": 0.8,
        "resolution_sigma": 1.0,
        "cosmology": COSMOLOGY,
    }
    return Sightlines(**values | changes)
