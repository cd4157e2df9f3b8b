"""Make the mock surveys on which `fit_matter.py` trains, one file for each seed.

Each box is cut into eight, and each part gets surveys and galaxy samples of random design. Half of
the boxes hold the real forest. The rest hold the uncalibrated model's, which is a simulation's.
"""

import argparse
import itertools
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

import lyamap
from lyamap.inference import inputs
from lyamap.numerics.separable import gaussian_smoothing, resampling
from lyamap.numerics.threads import limited_to
from lyamap.survey.galaxies import observe_galaxies

SIDE, CELLS = 100.0, 128
SURVEYS, SAMPLES = 2, 6  # for each part
PART = lyamap.Box(SIDE / 2, (CELLS // 2,) * 3, periodic=False)
MESH = lyamap.Box.covering(PART.size, inputs.CELL)
CORNERS = list(itertools.product((0, 1), repeat=3))


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def part_of(values: np.ndarray, corner: tuple[int, ...]) -> np.ndarray:
    return values[tuple(slice(n * CELLS // 2, (n + 1) * CELLS // 2) for n in corner)]


def halved(values: np.ndarray) -> np.ndarray:
    half = len(values) // 2
    return values.reshape(half, 2, half, 2, half, 2).mean(axis=(1, 3, 5))


def covered(position: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Which positions lie within a random edge of a survey, across or along the line of sight."""
    angle = rng.uniform(0, 2 * np.pi)
    normal = (
        [np.cos(angle), np.sin(angle), 0] if rng.random() < 0.7 else [0, 0, rng.choice([-1, 1])]
    )
    return (position - SIDE / 4) @ normal < rng.uniform(-5, 15)


def random_survey(rng: np.random.Generator) -> lyamap.Survey:
    spacings = [(0.9, 1.7), (1.7, 3.3), (3.3, 18)][rng.choice(3, p=[0.25, 0.55, 0.2])]
    spacing = log_uniform(rng, *spacings)
    snr = log_uniform(rng, 1.8, 4) if spacing < 1.7 else log_uniform(rng, 1.0, 2.6)
    modes = 2 * int(spacing > 8 and rng.random() < 0.3)
    resolution = rng.uniform(0.5, 1.3)
    return lyamap.Survey(spacing, snr, resolution_sigma=resolution, continuum_modes=modes)


def forest(flux: lyamap.Grid, corner: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """The inputs from one survey of a part, whose optical depth is scaled a little."""
    whole = flux["flux_redshift"].clip(0, 1) ** np.float32(rng.uniform(0.9, 1.1))
    grid = replace(flux, box=PART, fields={"flux_redshift": part_of(whole, corner)}, kinds={})
    survey = lyamap.observe(grid, random_survey(rng), seed=int(rng.integers(2**32)))
    mean_flux = float(whole.mean(dtype=float))
    if not survey.continuum_modes:
        delta = (1 + survey.delta) * survey.mean_flux / mean_flux - 1
        survey = replace(survey, delta=delta, mean_flux=mean_flux)
    if rng.random() < 0.2 and survey.count > 30:
        survey = survey.select(covered(survey.position, rng))
    flux_map = inputs.coarsened(inputs.flux_map_for(survey, clean=False, tolerance=0.004), survey)
    fields = inputs.forest_inputs(flux_map, survey)
    spread = resampling(flux_map.box, MESH)
    return np.stack([spread(values) for values in fields], axis=-1)


def galaxies(dark: lyamap.Grid, rng: np.random.Generator) -> list[np.ndarray]:
    """The inputs from one sample in each part. Its hosts vary, and its bias is known roughly."""
    hosts = gaussian_smoothing(dark.box, rng.choice([0.01, 0.01, 0.5, 0.8]))(dark["dm_density"])
    if rng.random() < 0.3:
        hosts = hosts / (1 + hosts / log_uniform(rng, 30, 300))
    grid = replace(dark, fields={**dark.fields, "dm_density": hosts})
    bias = rng.uniform(2, 4.5) if rng.random() < 0.8 else rng.uniform(0.7, 2)
    most = 8e-3
    table = observe_galaxies(
        grid, galaxy_density=most, galaxy_bias=bias, velocity_error=0, seed=int(rng.integers(2**32))
    )
    exact = np.column_stack([table[axis] for axis in "xyz"])
    centres = np.stack(np.meshgrid(*map(MESH.centres, range(3)), indexing="ij"), axis=-1)
    found = []
    for corner in CORNERS:
        density = float(np.clip(rng.lognormal(np.log(1e-3), 1.0), 5e-5, most))
        velocity = min(rng.lognormal(np.log(180), 0.7), 2500)
        error = velocity * dark.cosmology.length_per_velocity(dark.redshift)
        position = exact[rng.random(len(exact)) < density / most]
        position[:, 2] += rng.normal(0, error, len(position))
        position = position % SIDE - np.multiply(corner, SIDE / 2)
        position = position[np.all((position > 0) & (position < SIDE / 2), axis=1)]
        footprint = covered(centres, rng) if rng.random() < 0.15 else np.ones(MESH.shape, bool)
        position = position[footprint[tuple((position // inputs.CELL).astype(int).T)]]
        expected = (footprint * density * rng.lognormal(0, 0.1)).astype(np.float32)
        stated = error * rng.lognormal(0, 0.15)
        counts = inputs.counted(MESH, position, np.full(len(position), stated), None)
        sample = inputs.Tracers(counts, expected, stated, bias * rng.lognormal(0, 0.12))
        found.append(np.stack(inputs.galaxy_inputs(MESH, [sample]), axis=-1))
    return found


def mocks(seed: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    model = lyamap.read("forest")
    is_real = seed % 2
    redshift = rng.uniform(2, 2.9) if seed % 6 != 1 else rng.uniform(2.9, 3.6)
    dark = lyamap.evolve(
        box=SIDE, cells=CELLS, redshift=redshift, seed=seed, **model.evolve_settings
    )
    model = model if is_real else model.with_fits(model.fits)
    flux = model.paint(dark, seed=seed, any_dark_matter=True)
    surveys = [[forest(flux, corner, rng) for _ in range(SURVEYS)] for corner in CORNERS]
    samples = [galaxies(dark, rng) for _ in range(SAMPLES)]
    parts = [part_of(dark["dm_density"], corner) for corner in CORNERS]
    arrays = {
        "forest": surveys,
        "galaxies": np.swapaxes(samples, 0, 1),
        "density": [halved(part) for part in parts],
        "fine": [part[::2, ::2, ::2] for part in parts],
    }
    return {name: np.asarray(values, np.float16) for name, values in arrays.items()}


def save(path: Path) -> None:
    with limited_to(1):
        np.savez(path, **mocks(int(path.stem)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--boxes", type=int, default=56)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    paths = [options.folder / f"{seed}.npz" for seed in range(1000, 1000 + options.boxes)]
    with ProcessPoolExecutor() as pool:
        list(pool.map(save, [path for path in paths if not path.exists()]))
