"""`infer_matter` on box B, on mocks of the real forest, and on CLAMATO.

Name parts to run only those: box_b, real_forest, clamato, designs and cost.
"""

import argparse
import importlib.util
import resource
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from astropy.table import Table
from scipy.ndimage import gaussian_filter

import lyamap
from lyamap.inference.galaxies import Galaxies
from lyamap.inference.masses import matter_masses
from lyamap.inference.matter import infer_matter
from lyamap.io.catalogue import read_objects
from lyamap.structure.fields import smoothed
from lyamap.structure.objects import values_at
from lyamap.structure.protoclusters import find_protoclusters, protocluster_regions
from lyamap.survey.galaxies import observe_galaxies

CELL = 0.78125
SEEDS = (1, 2, 3)
RADII = (2, 4, 8, 12)  # Mpc/h, of spheres
COLUMNS = "r", "slope", "cells", "smoothed", "densest", "truly", *(f"R={one}" for one in RADII)
FOLDS = 4


def scores(found: lyamap.Grid, truth: lyamap.Grid) -> list[float]:
    """The yardstick's r and slope, and then shares within one sigma.

    Those are of cells; of smoothed cells; of their densest twentieth in the map, and in the truth;
    and of spheres of each radius.
    """
    true = truth["dm_density"]
    agreement = YARDSTICK.score_matter(true, found["matter_density"], truth.box.size[0])
    smooth, true_smooth = found["matter_density_smoothed"], smoothed(true, found.box, 2)
    within = abs(smooth - true_smooth) < found["matter_density_smoothed_sigma"]
    row = [agreement["pearson"], agreement["slope"]]
    row += [np.mean(abs(found["matter_density"] - true) < found["matter_density_sigma"])]
    row += [within.mean()]
    row += [within[one > np.quantile(one, 0.95)].mean() for one in (smooth, true_smooth)]
    exact = replace(found, fields={"matter_density": true})
    for radius in RADII:
        centres = np.random.default_rng(0).random((200, 3)) * truth.box.size
        spheres = Table(centres, names=("x", "y", "z"))
        ours, theirs = (matter_masses(one, spheres, radius=radius) for one in (found, exact))
        row.append(np.mean(abs(ours["mass"] - theirs["mass"]) < ours["mass_error"]))
    return row


def show(
    label: str,
    truth: lyamap.Grid,
    runs: list[tuple[lyamap.Sightlines, object]],
    periodic: bool | None = None,
) -> None:
    """Print the mean scores of some pairs of sightlines and galaxies."""
    maps = [infer_matter(*run, cell=CELL, errors=True, periodic=periodic) for run in runs]
    rows = np.array([scores(one, truth) for one in maps])
    biases = [one["bias"] for grid in maps for one in grid.attributes["galaxies"]["samples"]]
    print(f"{label:26}", *(f"{value:8.3f}" for value in rows.mean(axis=0)), end="  ")
    print("r", *rows[:, 0].round(3), "slope", *rows[:, 1].round(2), end=" ")
    print(*(["bias", *np.round(biases, 1)] if biases else []), flush=True)


def box_b(data: Path) -> None:
    nyx = data / "nyx"
    truth, flux = (lyamap.read(nyx / f"{name}_b_z2.5.h5") for name in ("grid", "flux"))
    galaxies = [read_objects(nyx / f"galaxies_b_{seed}.csv") for seed in SEEDS]
    surveys = {
        "PFS": [lyamap.read(nyx / f"survey_b_{seed}.h5") for seed in SEEDS],
        "PFS, dirty": [lyamap.read(nyx / f"survey_b_{seed}_dirty.h5") for seed in SEEDS],
        "TMT": [lyamap.observe(flux, "tmt", seed=seed) for seed in SEEDS],
    }
    print(" " * 26, *(f"{name:>8}" for name in COLUMNS))
    for name, three in surveys.items():
        for label, periodic in ((name, None), (f"{name}, open", False))[: 2 - ("dirty" in name)]:
            show(label, truth, [(survey, ()) for survey in three], periodic)
            show(f"{label}, galaxies", truth, list(zip(three, galaxies, strict=True)), periodic)
    for bias in (2, 0):
        drawn = [observe_galaxies(truth, galaxy_bias=bias, seed=seed) for seed in SEEDS]
        show(f"PFS, galaxies of bias {bias}", truth, list(zip(surveys["PFS"], drawn, strict=True)))


def mock(side: float, redshift: float, seed: int) -> tuple[lyamap.Grid, lyamap.Grid]:
    """Dark matter, and the real forest on it. Training's seeds start at 1000."""
    model = lyamap.read("forest")
    cells = round(side / CELL)
    dark = lyamap.evolve(
        box=side, cells=cells, redshift=redshift, seed=seed, **model.evolve_settings
    )
    return dark, model.paint(dark, seed=seed)


def real_forest(data: Path) -> None:
    """Larger boxes at other redshifts and spacings, taken to be open as a real survey is."""
    print(" " * 26, *(f"{name:>8}" for name in COLUMNS))
    for seed, (redshift, spacing) in enumerate([(2.3, 2.4), (3.2, 3.5), (2.3, 10)]):
        dark, flux = mock(75, redshift, seed)
        survey = lyamap.observe(flux, spacing=spacing, seed=seed)
        label = f"z {redshift}, {spacing} Mpc/h"
        show(label, dark, [(survey, ())], False)
        show(f"{label}, galaxies", dark, [(survey, observe_galaxies(dark, seed=seed))], False)


def clamato_data(data: Path) -> tuple[lyamap.Sightlines, Table]:
    folder = data / "clamato"
    sightlines = lyamap.ingest(folder / "pixel_radecz.bin", frame="clamato", redshift=(2.05, 2.55))
    return sightlines, read_objects(folder / "galaxies.dat")


def by_survey(galaxies: Table) -> list[Galaxies]:
    """Near-infrared redshifts come from nebular lines, and are better than ultraviolet ones."""
    errors = {"MOSDEF": 80, "ZFIRE": 80, "3DHST": 1000}
    return [
        Galaxies(galaxies[galaxies["source"] == name], None, errors.get(name, 300), name=name)
        for name in np.unique(galaxies["source"]).tolist()
    ]


def left_out(sightlines: lyamap.Sightlines, galaxies: Table, alone: lyamap.Grid) -> None:
    """The smoothed density at galaxies that a map has not seen. Close pairs share a fold.

    Several surveys may list one galaxy, which would otherwise predict itself.
    """
    from scipy.sparse.csgraph import connected_components

    galaxies = values_at(alone, galaxies)
    galaxies = galaxies[galaxies["in_map"] == 1]
    across = np.hypot(*(np.subtract.outer(galaxies[n].data, galaxies[n].data) for n in "xy"))
    _, group = connected_components(across < 0.05)
    fold = np.random.default_rng(0).permutation(group.max() + 1)[group] % FOLDS
    before = np.log(galaxies["matter_density_smoothed"].data)
    for label, samples in (("one sample", lambda table: table), ("six samples", by_survey)):
        after = np.empty(len(galaxies))
        for number in range(FOLDS):
            found = infer_matter(sightlines, samples(galaxies[fold != number]), errors=True)
            at = values_at(found, galaxies[fold == number])
            after[fold == number] = np.log(at["matter_density_smoothed"])
        gain = after - before
        print(
            f"{len(galaxies)} left-out galaxies, as {label}: mean density "
            f"{np.exp(before).mean():.2f} alone and {np.exp(after).mean():.2f} with the others; "
            f"its log rises by {gain.mean():.3f} +- {gain.std() / len(gain) ** 0.5:.3f}"
        )


def clamato(data: Path) -> None:
    sightlines, galaxies = clamato_data(data)
    alone = infer_matter(sightlines, errors=True)
    both = infer_matter(sightlines, by_survey(galaxies), errors=True)
    Table(both.attributes["galaxies"]["samples"]).pprint_all()
    print(f"Mean density {alone.mean('matter_density'):.3f}, {both.mean('matter_density'):.3f}")

    flux_map = lyamap.reconstruct(sightlines, cell=1)
    found = find_protoclusters(flux_map)
    near = abs(found["redshift"] - 2.45) < 0.025
    found["id", "ra", "dec", "redshift", "volume", "log_mass", "log_mass_error"][near].pprint_all()
    regions = protocluster_regions(flux_map)
    for grid in (alone, both):
        for table in (matter_masses(grid, regions), matter_masses(grid, found, radius=4)):
            table["id", "volume", "density", "mass", "mass_error"][near].pprint_all()
    print("Lee et al. (arXiv:1509.02833): (9 +- 4)e13 Msun/h within the deepest absorption")
    if FIGURE:
        galaxies.meta["kind"] = "galaxies"
        at = found["dec"][near][0]
        figure = lyamap.plot(both, "matter_density_smoothed", axis="y", at=at, catalogue=[galaxies])
        figure.savefig(FIGURE)
    left_out(sightlines, galaxies, alone)


def features(flux_map: lyamap.Grid) -> np.ndarray:
    """Smoothings of a map and their curvature along the line of sight, with all their products."""
    delta = flux_map["delta_flux"] / 0.08
    linear = [np.ones_like(delta)]
    for width in (1.0, 2.0, 3.5, 6.0):
        smooth = gaussian_filter(delta, width / CELL)
        linear += [smooth, np.gradient(np.gradient(smooth, axis=2), axis=2) * (width / CELL) ** 2]
    terms = [one * other for n, one in enumerate(linear) for other in linear[n:]]
    terms += [one**3 for one in linear[1::2]]
    return np.stack(
        [gaussian_filter(one, 2 / CELL, mode="wrap")[::2, ::2, ::2] for one in terms], -1
    )


def designs(data: Path) -> None:
    """On box A, the network beside a polynomial that is fitted to mocks of the same survey."""
    truth, flux = (lyamap.read(data / "nyx" / f"{name}_a_z2.5.h5") for name in ("grid", "flux"))
    like = lyamap.observe(flux, seed=0)

    def sampled(density: np.ndarray) -> np.ndarray:
        return gaussian_filter(density, 2 / CELL, mode="wrap")[::2, ::2, ::2].ravel()

    def terms(survey: lyamap.Sightlines) -> np.ndarray:
        values = features(lyamap.reconstruct(survey, cell=CELL, clean=False))
        return values.reshape(-1, values.shape[-1]).astype(float)

    start, normal, right = time.process_time(), 0, 0
    for seed in range(12):
        dark, painted = mock(50, 2.5, 100 + seed)
        matrix = terms(lyamap.observe(painted, like, seed=seed))
        normal, right = normal + matrix.T @ matrix, right + matrix.T @ sampled(dark["dm_density"])
    weights = np.linalg.solve(normal, right)
    print(f"The fit took {time.process_time() - start:.0f} s")
    true = sampled(truth["dm_density"])
    surveys = [lyamap.observe(flux, like, seed=seed) for seed in SEEDS]
    estimates = {
        "polynomial": [terms(survey) @ weights for survey in surveys],
        "network": [
            sampled(infer_matter(survey, periodic=False)["matter_density"]) for survey in surveys
        ],
    }
    for name, maps in estimates.items():
        r, slope = np.mean(
            [(np.corrcoef(x, true)[0, 1], np.polyfit(x, true, 1)[0]) for x in maps], 0
        )
        print(f"{name}: r {r:.3f}, slope {slope:.2f}")


def cost(data: Path) -> None:
    """CLAMATO with its galaxies and errors, and then ever more copies of box B's survey."""

    def timed(label: str, sightlines: lyamap.Sightlines, galaxies: object) -> None:
        wall, cpu = time.perf_counter(), time.process_time()
        infer_matter(sightlines, galaxies, errors=True, periodic=False)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(
            f"{label}, {np.prod(sightlines.box_size):.3g} (Mpc/h)^3: "
            f"{time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} s of CPU, "
            f"{peak:.2f} GB so far"
        )

    timed("CLAMATO", *clamato_data(data))
    dark, flux = mock(50, 2.5, 1)
    for copies in ((2, 2, 2), (2, 2, 4), (4, 4, 4)):
        box = lyamap.Box(tuple(50.0 * n for n in copies), tuple(64 * n for n in copies))
        fields = {
            name: np.tile(values, copies) for name, values in (dark.fields | flux.fields).items()
        }
        grid = replace(dark, box=box, fields=fields, kinds={})
        timed("Mock", lyamap.observe(grid, seed=1), observe_galaxies(grid, seed=1))


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (cost, box_b, real_forest, clamato, designs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder with data/ and yardstick.py")
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--figure", type=Path, help="where to draw CLAMATO")
    options = parser.parse_args()
    FIGURE = options.figure
    spec = importlib.util.spec_from_file_location("yardstick", options.shared / "yardstick.py")
    YARDSTICK = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(YARDSTICK)
    for name in options.parts:
        PARTS[name](options.shared / "data")
