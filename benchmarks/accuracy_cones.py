"""Hold light cones against the real forest with the independent yardstick. It takes 20 minutes."""

import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from astropy.io import fits
from reference import Reference
from scipy.interpolate import PchipInterpolator
from scipy.stats import ks_2samp

import lyamap
from lyamap.cone.universe import planck_spectrum
from lyamap.forest.fits import PLANCK
from lyamap.io.quickquasars import read_masters
from lyamap.simulation.evolve import LINEAR
from lyamap.simulation.lagrangian import drawn_modes

CENTRES = ((0, -20), (40, 90), (150, 2), (250, 45))
RANGES = ((2.1, 2.6), (2.6, 3.2))
DR2 = {"bias": -0.135, "beta": 1.45}


def show(title: str, each: list[dict[str, Any]], yardstick: Any) -> None:
    """Print the mean of some scores over seeds, and their standard errors."""
    print(f"\n{title}")
    for name, value in yardstick.pooled(each).items():
        print(f"{name}: {np.round(value, 4).tolist()}", flush=True)


def tracer_scores(yardstick: Any, folder: Path, low: float, high: float) -> dict[str, float]:
    """The absorbers' bias, and the shift along the line of sight of the quasars' correlation.

    The absorbers take the quasars' place in the yardstick, behind skewers of no weight.
    """
    files = list(yardstick.files(folder))
    delta, weights, counts, redshift = yardstick.columns(folder, low, high)
    with fits.open(folder / "master_DLA.fits") as file:
        rows = file[1].data
        places = {"RA": rows["RA"], "DEC": rows["DEC"], "Z": rows["Z_DLA_RSD"]}
    hidden = [(own | {"Z": 0 * own["Z"]}, *rest) for own, *rest in files]
    clear = np.broadcast_to(np.float32(1), (len(rows), len(files[0][1])))
    hidden.append((places, files[0][1], clear, clear, np.broadcast_to(False, clear.shape)))
    with mock.patch.object(yardstick, "files", lambda _: hidden):
        ratio = yardstick.across_skewers(folder, low, high)["quasar_bias_ratio"]
    bias = ratio * 3.54 * ((1 + redshift) / 3.33) ** 1.44

    growth = np.linspace(1 + low, 1 + high, delta.shape[2]) / (1 + redshift)
    sums = yardstick.pair_sums(delta / growth**1.9, counts / growth**0.44)
    xi = sums / yardstick.pair_sums(weights, counts)
    lags = yardstick.CELL * (np.arange(len(xi)) - len(xi) // 2)
    x, y, z = np.meshgrid(lags, lags, lags, indexing="ij")
    used = (np.hypot(x, y) > 6) & (np.sqrt(x**2 + y**2 + z**2) < 30)
    even, odd = (xi + xi[..., ::-1]) / 2, (xi - xi[..., ::-1]) / 2
    slope = np.gradient(even, yardstick.CELL, axis=2)[used]
    return {"absorber_bias": bias, "quasar_shift": odd[used] @ slope / (slope @ slope)}


def absorber_counts(yardstick: Any, folder: Path) -> dict[str, float]:
    """The sub-damped and damped absorbers, over those that the published table predicts."""
    quasars, absorbers = read_masters(folder)
    table = fits.getdata(yardstick.TARGETS / "fN_spline_z24.fits.gz", 1)
    spline = PchipInterpolator(table["LGN"].ravel(), table["FN"].ravel())
    z = np.linspace(1.9, 4, 2000)
    path = (1 + z) ** 2 / yardstick.COSMOLOGY.efunc(z) * ((1 + z) / 3.4) ** 1.5
    length = np.trapezoid(path * (quasars.redshift[:, None] > z).sum(axis=0), z)
    scores = {}
    for name, ends in (("sub_damped", (19, 20.3)), ("damped", (20.3, 22.5))):
        log_column = np.linspace(*ends, 1000)
        expected = length * np.trapezoid(10 ** spline(log_column), 10**log_column)
        is_counted = (absorbers.log_column >= ends[0]) & (absorbers.log_column < ends[1])
        scores[f"{name}_ratio"] = np.sum(is_counted & (absorbers.redshift > z[0])) / expected
    return scores


def patches(yardstick: Any, first_seed: int, target: dict[str, float]) -> None:
    """Four patches, of the measured forest or of one with another bias and beta."""
    forest = lyamap.Forest(**target)
    model = lyamap.read("forest-skewers")
    model = lyamap.calibrate(model, forest) if target else model
    along, across = [], {ends: [] for ends in RANGES}
    for seed, centre in enumerate(CENTRES, first_seed):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            lyamap.lightcone(folder, centre=centre, radius=7, density=300, model=model, seed=seed)
            files = list(yardstick.files(folder))
            with mock.patch.object(yardstick, "files", lambda _, files=files: files):
                along.append(yardstick.along_skewers(folder) | absorber_counts(yardstick, folder))
                for ends, each in across.items():
                    found = yardstick.across_skewers(folder, *ends)
                    bias, beta = forest.biases(found["redshift"])
                    if target:  # the yardstick's own ratios are to the default forest
                        found["bias_ratio"] = found["bias"] / bias
                        found["beta_ratio"] = found["beta"] / beta
                        found["bias_along_ratio"] = found["bias_ratio"] * (1 + found["beta"])
                        found["bias_along_ratio"] /= 1 + beta
                    if ends == RANGES[0]:
                        found |= tracer_scores(yardstick, folder, *ends)
                    each.append(found)
            del files
    show(f"Along skewers, for {target or 'the measured forest'}", along, yardstick)
    for ends, each in across.items():
        show(f"Across skewers from z = {ends[0]} to {ends[1]}", each, yardstick)


def periodic_boxes(yardstick: Any) -> None:
    """The 3D power of the ready model, with a skewer in every cell of 200 Mpc/h boxes."""
    box = lyamap.Box(200, (64,) * 3)
    model = lyamap.read("forest-skewers")
    for redshift in (2.0, 2.33, 3.0, 3.6):
        each = []
        for seed in (1, 2, 3):
            modes = drawn_modes(box, planck_spectrum(), seed, fixed=True)
            linear = np.fft.irfftn(modes, box.shape, (0, 1, 2))
            grid = lyamap.Grid(box, {LINEAR: linear}, 0, PLANCK)
            painted = lyamap.paint_skewers(model, grid, redshift=redshift, seed=seed)
            # The yardstick wants matter for the biases, which are not used here.
            matter = lyamap.Grid(painted.box, {"dm_density": painted["flux_redshift"]}, 0, PLANCK)
            with tempfile.TemporaryDirectory() as name:
                paths = Path(name) / "mock.h5", Path(name) / "matter.h5"
                lyamap.write(painted, paths[0])
                lyamap.write(matter, paths[1])
                scores = yardstick.score_box(*paths)
            each.append({"power_ratio": scores["power_ratio"][:, :2]})
        show(f"Box at z = {redshift}: wedges (rows), k = 0.1 to 0.35 to 0.6", each, yardstick)


def uncalibrated(reference: Reference) -> None:
    """Train on box A, and paint box B with eight seeds."""
    model = lyamap.train_skewers(reference.read("flux_a_z2.5"), reference.read("linear_a"), seed=1)
    linear = reference.read("linear_b")
    mocks = [lyamap.paint_skewers(model, linear, seed=seed) for seed in range(2, 10)]
    painted = np.concatenate([one["flux_redshift"] for one in mocks])
    truth = reference.read("flux_b_z2.5")
    k = 2 * np.pi * np.fft.rfftfreq(truth.box.shape[2], truth.box.cell_size[2])
    bands = []
    for flux in (painted, truth["flux_redshift"]):
        power = np.mean(abs(np.fft.rfft(flux / flux.mean(dtype=float) - 1)) ** 2, axis=(0, 1))
        bands.append(np.histogram(k, [0.1, 0.35, 0.6, 1, 1.5, 2, 3], weights=power)[0])
    distance = ks_2samp(painted.ravel(), truth["flux_redshift"].ravel()).statistic
    print(f"\nBox B: 1D power {(bands[0] / bands[1]).round(3)}, CDF distance {distance:.4f}")


if __name__ == "__main__":
    reference = Reference(__doc__)
    uncalibrated(reference)
    patches(reference.forest_yardstick, 11, {})
    periodic_boxes(reference.forest_yardstick)
    patches(reference.forest_yardstick, 15, DR2)
