"""Write a small file of each kind that is new in this release, for the tests to keep for good."""

import argparse
import contextlib
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import repeated

import lyamap
from lyamap.workflows.demo import DATA

CENTRE = (45, 20)  # within one HEALPix pixel, so that the light cone has one file


def write_cones() -> None:
    """A skewer model, its light cone and its ensemble, and that cone's survey and correlations."""
    shutil.copy(DATA / "forest-skewers.h5", "skewers.h5")
    sky = {"centre": CENTRE, "radius": 0.1, "density": 300, "model": "skewers.h5", "seed": 1}
    lyamap.lightcone("sky", **sky)
    lyamap.observe_file("sky", "survey.h5", spacing=6, pixel=8, absorbers="masked", seed=1)
    found = lyamap.correlate("sky", bin_size=10, r_max=20)
    lyamap.write_correlations(found, "correlations")
    Path("correlations/correlations.png").unlink()
    lyamap.cone_ensemble("ensemble", count=2, survey="none", bin_size=10, r_max=20, **sky)


def write_maps() -> None:
    """A cleaned map with errors, the matter, and the catalogues that are made from those."""
    grid = repeated("b", (40, 40, 40))
    survey = lyamap.observe(grid, "tmt", spacing=3, seed=1)
    flux_map = lyamap.reconstruct(survey, cell=2.5, errors=True, seed=1)
    galaxies = lyamap.observe_galaxies(grid, galaxy_density=0.003, galaxy_bias=2, seed=1)
    matter = lyamap.infer_matter(survey, lyamap.Galaxies(galaxies, 2), cell=2.5, errors=True)
    regions = lyamap.protocluster_regions(flux_map, peak=2, contour=1.5)
    files = {"map.h5": flux_map, "matter.h5": matter, "regions.h5": regions}
    files["galaxies.fits"] = galaxies
    files["protoclusters.fits"] = lyamap.find_protoclusters(flux_map, peak=2, contour=1.5)
    files["masses.ecsv"] = lyamap.matter_masses(matter, regions)
    for name, item in files.items():
        lyamap.write(item, name)


def write_wide_map() -> None:
    """A map in patches, of two copies of the light cone's survey that lie far apart."""
    survey = lyamap.read("survey.h5")
    ra, dec, redshift = survey.frame.to_sky(survey.position)
    rows = np.flatnonzero(abs(redshift - 2.8) < 0.1)
    columns = ra, dec, redshift, survey.delta, survey.sigma
    pixels = np.column_stack(columns)[rows]
    both = np.vstack([pixels, pixels + np.array([15, 0, 0, 0, 0])])
    np.savetxt("pixels.txt", both, header="ra dec redshift delta sigma")
    lyamap.write(lyamap.ingest("pixels.txt"), "pixels.h5")
    lyamap.reconstruct_file("pixels.h5", "wide_map.h5", cell=15, seed=1)
    for name in ("pixels.txt", "pixels.h5"):
        Path(name).unlink()


def write_model() -> None:
    """A calibrated model that spans two redshifts, and what it paints between them."""
    low = lyamap.read(DATA / "box_a.h5")
    deeper = {**low.fields, "flux_redshift": low["flux_redshift"] ** 1.8}
    boxes = [low, replace(low, fields=deeper, redshift=2.5)]
    model = lyamap.calibrate(lyamap.train(boxes, "fgpa", seed=1), dark_matter=boxes, seed=1)
    lyamap.write(model, "calibrated.h5")
    dark = repeated("b", (12, 12, 12))
    fields = {"dm_density": dark["dm_density"] / dark.mean("dm_density")}
    dark = replace(dark, fields=fields | {"dm_velocity_z": dark["dm_velocity_z"]}, redshift=2.25)
    mock = model.paint(dark, seed=1, any_dark_matter=True)
    lyamap.write(replace(dark, fields={**dark.fields, **mock.fields}), "mock.h5")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one, such as tests/fixtures/release_0_3")
    folder = parser.parse_args().folder
    folder.mkdir()  # an earlier release's files are never written again
    with contextlib.chdir(folder):
        for write in (write_model, write_maps, write_cones, write_wide_map):
            write()
