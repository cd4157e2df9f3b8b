"""The inputs of `timings.py`. Each is made and written when a job first names it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from astropy.table import Table
from common import forest, repeated

import lyamap

CENTRE = (143, -21)


@dataclass(frozen=True)
class Size:
    """The `shape` of grids, whose sides are primes, and a light cone's `area` in square degrees."""

    shape: tuple[int, int, int]
    area: float

    @property
    def cells(self) -> int:
        """The side of a cube with as many cells."""
        return round(math.prod(self.shape) ** (1 / 3))


def radius_of(area: float) -> float:
    """The radius in degrees of a small patch of so many square degrees."""
    return round(math.sqrt(area / math.pi), 3)


class Inputs(dict[str, Any]):
    """The content of each file in the working directory, by its name."""

    def __init__(self, size: Size) -> None:
        self.size = size

    def __missing__(self, name: str) -> Any:
        self[name] = item = MAKERS[name](self)
        if not Path(name).exists():
            lyamap.write(item, name)
        return item


def _grid(made: Inputs) -> lyamap.Grid:
    grid = repeated("a", made.size.shape)
    densities = {name: grid[name] / grid.mean(name) for name in grid.fields if "density" in name}
    return replace(grid, fields={**grid.fields, **densities})


def _linear(made: Inputs) -> lyamap.Grid:
    grid = made["grid.h5"]
    fields = {"linear_overdensity": 2 * np.log(grid["dm_density"] + 0.4)}
    return replace(grid, box=lyamap.Box(grid.box.shape, grid.box.shape), fields=fields)


def _pixel_table(made: Inputs) -> Table:
    survey = made["survey.h5"]
    x, y, z = survey.position.T
    places = {"ra": x / 68, "dec": y / 68, "z": 2.2 + z / 900}
    return Table(places | {"delta": survey.delta, "sigma": survey.sigma})


def _configuration(made: Inputs) -> None:
    """dachshund's, beside its pixels."""
    survey = made["survey.h5"]
    lyamap.export(survey, "dachshund", "pixel_data.bin")
    settings = {"corr_var_s": 0.05, "corr_l_perp": 2.5, "corr_l_para": 2}
    for axis, length, cells in zip("xyz", survey.box_size, made.size.shape, strict=True):
        settings |= {f"l{axis}": length, f"map_n{axis}": cells}
    Path("input.cfg").write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))


def _snapshot(made: Inputs) -> None:
    """A cube in Nyx's layout."""
    grid = repeated("a", (made.size.cells,) * 3)
    gas, matter = (grid[name] / grid.mean(name) for name in ("hii_density", "dm_density"))
    fields = {"baryon_density": gas, "dark_matter_density": matter, "temperature": 1e4 * gas**0.6}
    for axis in "xyz":
        fields[f"velocity_{axis}"] = fields[f"particle_v{axis}"] = grid["dm_velocity_z"]
    universe = {"hubble": 0.685, "omega_b": 0.047, "omega_m": 0.3, "omega_l": 0.7, "redshift": 2.0}
    with h5py.File("snapshot.h5", "w") as file:
        file.attrs["format"] = "nyx-lyaf"
        file.create_group("domain").attrs.update(shape=grid.box.shape, size=grid.box.size)
        file.create_group("universe").attrs.update(universe)
        file.create_group("native_fields").update(fields)


def _galaxies(made: Inputs) -> Table:
    hosts = replace(repeated("b", made.size.shape, 0.5), redshift=2.5)
    return lyamap.observe_galaxies(hosts, galaxy_density=0.003, galaxy_bias=2, seed=1)


def _clustered(made: Inputs) -> lyamap.Sightlines:
    """Three in four of the sightlines crowd into the middle."""
    plain = made["survey.h5"]
    middle = np.array([*np.divide(plain.box_size[:2], 2), 0])
    pull = np.where(plain.sightline[:, None] % 4, [0.15, 0.15, 1], 1)
    return replace(plain, position=middle + (plain.position - middle) * pull)


def _ungridded(made: Inputs) -> lyamap.Sightlines:
    """Each forest's pixels are moved by its own fraction of a pixel."""
    plain = made["desi.h5"]
    ra, dec, redshift = plain.frame.to_sky(plain.position)
    shift = np.random.default_rng(1).uniform(-3e-4, 3e-4, plain.count)[plain.line]
    position = plain.frame.to_box(ra, dec, redshift + shift)
    return replace(plain, position=position.clip(0, plain.box_size))


def _with_snr(snr: float) -> Callable[[Inputs], lyamap.Sightlines]:
    return lambda made: lyamap.observe(made["truth.h5"], snr_min=snr, snr_max=snr, seed=1)


MAKERS: dict[str, Callable[[Inputs], Any]] = {
    "grid.h5": _grid,
    "linear.h5": _linear,
    "snapshot.h5": _snapshot,
    "model.h5": lambda made: lyamap.train(repeated("a", (64,) * 3), seed=1),
    "mock.h5": lambda made: made["model.h5"].paint(made["grid.h5"], seed=1),
    "truth.h5": lambda made: forest(made.size.shape),
    "survey.h5": lambda made: lyamap.observe(made["truth.h5"], seed=1),
    "pixels.csv": _pixel_table,
    "input.cfg": _configuration,
    "map.h5": lambda made: lyamap.reconstruct(made["survey.h5"], cell=0.5),
    "galaxies.csv": _galaxies,
    "matter.h5": lambda made: lyamap.infer_matter(made["survey.h5"], errors=True, periodic=False),
    "sky": lambda made: lyamap.lightcone(
        "sky", centre=CENTRE, radius=radius_of(made.size.area), seed=1
    ),
    "desi.h5": lambda made: lyamap.observe_cone(made["sky"].folder, seed=1),
    "ungridded.h5": _ungridded,
    "thin.h5": lambda made: lyamap.observe(forest((17, 19, made.size.cells**3 // 323)), seed=1),
    "clustered.h5": _clustered,
    "snr100.h5": _with_snr(100),
    "snr0.1.h5": _with_snr(0.1),
}
