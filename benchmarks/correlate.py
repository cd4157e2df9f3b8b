"""The accuracy and the speed of `correlate`. Each check prints its figures.

picca       Both correlations and their cost against picca's, on 3,000 mock forests and on eBOSS's
area        The cost from 100 to 1,000 square degrees, at DESI's density
yardstick   The fitted biases against forest_yardstick.py, on the same light cones
power       The 1D power of a noisy survey against its noiseless skewers'
covariance  The sub-sample variance against that between 50 mock surveys
"""

import argparse
import importlib.util
import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import fitsio
import numpy as np
from common import LYAMAP, process

from lyamap import observe_cone
from lyamap.cone.footprint import pixel_of
from lyamap.core.machine import keep_freed_memory
from lyamap.forest.fits import pixel_variance
from lyamap.forest.tracers import quasar_counts
from lyamap.survey.targets import FOREST
from lyamap.workflows.cone_ensemble import cone_ensemble
from lyamap.workflows.correlate import correlate
from lyamap.workflows.lightcone import lightcone

CENTRE = (150, 20)
TO_DELTAS = """
from picca.raw_io import convert_transmission_to_deltas as convert
convert("sky/master.fits", "mock/Delta", in_dir="sky", lin_spaced=True, delta_lambda=2.4, nproc=1)
"""


def timed(command: list[object], folder: Path) -> np.ndarray:
    """The wall and the CPU seconds of a whole process."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(list(map(str, command)), cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array([time.perf_counter() - start, sum(after[:2]) - sum(before[:2])])


def worst_bin(ours: Path, theirs: Path) -> float:
    """The largest difference between two of picca's files, over the first one's own error."""
    means = []
    for path in (theirs, ours):
        rows = fitsio.read(path, "COR")
        total = np.where(rows["WE"].any(axis=0), rows["WE"].sum(axis=0), np.inf)
        means.append((rows["WE"] * rows["DA"]).sum(axis=0) / total)
    sigma = np.linalg.norm(rows["WE"] * (rows["DA"] - means[1]), axis=0) / total
    known = np.count_nonzero(rows["WE"], axis=0) > 1
    return float(np.max(abs(means[0] - means[1])[known] / sigma[known]))


def write_quasars(path: Path, *columns: np.ndarray) -> None:
    fitsio.write(path, dict(zip(("TARGETID", "RA", "DEC", "Z"), columns, strict=True)))


def copy_for_picca(source: Path, folder: Path) -> None:
    """Real deltas, their quasars and their fit's order. Any without weights get BOSS's."""
    (folder / "Delta").mkdir(parents=True)
    (folder / "Log").mkdir()
    quasars = []
    with fitsio.FITS(source) as file, fitsio.FITS(folder / "Delta/delta-1.fits", "rw") as copy:
        for hdu in file[1:]:
            rows, header = hdu.read(), hdu.read_header()
            columns = {name: rows[name] for name in ("LOGLAM", "DELTA")}
            if "DIFF" in rows.dtype.names:
                variance = pixel_variance(10 ** rows["LOGLAM"] / 1215.67 - 1)
                columns["WEIGHT"] = rows["IVAR"] / (1 + rows["IVAR"] * variance)
            else:
                columns["WEIGHT"] = rows["WEIGHT"]
            keys = ("RA", "DEC", "Z", "THING_ID", "PLATE", "MJD", "FIBERID", "ORDER")
            columns["CONT"] = np.ones(len(rows))
            copy.write(columns, header={key: header[key] for key in keys})
            angles = np.degrees([header["RA"], header["DEC"]])
            quasars.append((header["THING_ID"], *angles, header["Z"]))
    write_quasars(folder / "quasars.fits", *map(np.array, zip(*quasars, strict=True)))
    attributes = {"extname": "FIT_METADATA", "header": {"FITORDER": header["ORDER"]}}
    fitsio.write(folder / "Log/delta_attributes.fits.gz", {"NONE": np.zeros(1)}, **attributes)


def against_picca(folder: Path, survey: Path, raw: bool) -> None:
    """Run both programs on one survey. lyamap reads `survey`, and picca the folder's Delta."""
    common = ["--in-dir", "Delta", "--nproc", options.cores, *["--no-project"] * raw]
    quasars = ["--drq", "quasars.fits", "--mode", "desi_mocks"]
    quasars += ["--no-remove-mean-lambda-obs"] * raw
    auto = timed([options.picca / "picca_cf.py", "--out", "cf.fits", *common], folder)
    cross = timed([options.picca / "picca_xcf.py", "--out", "xcf.fits", *common, *quasars], folder)
    command = [*LYAMAP, "correlate", survey, "-o", "xi", "--overwrite"]
    command += ["--continuum-modes", 0] * raw
    crossed = [*command, "--tracers", "quasars.fits"]
    for label, theirs, ours in (("auto", auto, command), ("both", auto + cross, crossed)):
        cost = np.median([timed(ours, folder) for _ in range(3)], axis=0)
        print(f"  {label}, wall and CPU seconds: picca {theirs.round(1)}, lyamap {cost.round(1)},")
        print(f"    ratios {(theirs / cost).round(1)}")
    for name in ("cf.fits", "xcf.fits"):
        print(f"  {name}: worst bin {worst_bin(folder / 'xi' / name, folder / name):.3f} sigma")
    export = [options.picca / "picca_export.py", "--data", "xi/cf.fits", "--out", "exported.fits"]
    timed([*export, "--do-not-smooth-cov"], folder)


def picca(folder: Path) -> None:
    for name in ("eboss/delta-19.fits.gz", "picca/table_loglam_weight.fits.gz"):
        source = options.shared.absolute() / "data" / name
        copy_for_picca(source, folder / source.stem)
        print(name)
        against_picca(folder / source.stem, source, raw=False)
    lightcone(folder / "sky", centre=CENTRE, radius=4, seed=1)
    (folder / "mock/Delta").mkdir(parents=True)
    timed([options.picca / "python", "-c", TO_DELTAS], folder)
    rows = fitsio.read(folder / "sky/master.fits", 1)
    write_quasars(
        folder / "mock/quasars.fits", *(rows[n] for n in ("MOCKID", "RA", "DEC", "Z_QSO_RSD"))
    )
    print(sum(len(fitsio.FITS(path)) - 1 for path in folder.glob("mock/Delta/*")), "mock forests")
    against_picca(folder / "mock", Path("Delta"), raw=True)


def noise_deltas(folder: Path, area: float) -> None:
    """Delta files of noise in pixels of 2.4 Angstrom, for 60 quasars in each square degree."""
    rng, count = np.random.default_rng(1), int(60 * area)
    table = np.linspace(2.1, 3.8, 500)
    redshift = rng.choice(table, count, p=quasar_counts(table) / quasar_counts(table).sum())
    ra = rng.uniform(0, np.radians(area**0.5), count) + 1
    dec = np.arcsin(rng.uniform(-0.5, 0.5, count) * np.radians(area**0.5))
    wavelength, pixel = 3600 + 2.4 * np.arange(900), pixel_of(np.degrees(ra), np.degrees(dec), 16)
    folder.mkdir()
    for one in np.unique(pixel):
        rows = np.flatnonzero(pixel == one)
        inside = abs(wavelength / (1 + redshift[rows, None]) - 1120) < 80
        with fitsio.FITS(folder / f"delta-{one}.fits", "rw") as file:
            file.write(None)
            file.write(wavelength, extname="LAMBDA")
            places = {"LOS_ID": rows, "RA": ra[rows], "DEC": dec[rows], "Z": redshift[rows]}
            file.write(places, extname="METADATA")
            file.write(np.where(inside, rng.normal(0, 0.5, inside.shape), np.nan), extname="DELTA")
            file.write(4.0 * inside, extname="WEIGHT")


def area(folder: Path) -> None:
    for size in (100, 300, 1000):
        noise_deltas(folder / f"{size}", size)
        command = [*LYAMAP, "correlate", size, "-o", f"xi{size}", "--tracers", "quasars"]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        wall, peak = process([*command, "--memory", "1GB"], folder, repeats=1)
        cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        print(f"{size} square degrees: {wall:.1f} s, {cpu:.1f} CPU s, {peak / 1e9:.2f} GB")
        print(
            f"  {cpu / size:.3f} CPU s each, or {14_000 * cpu / size / 3600:.2f} hours for 14,000"
        )


def yardstick(folder: Path) -> None:
    spec = importlib.util.spec_from_file_location("it", options.shared / "forest_yardstick.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    rows = []
    for seed in range(1, (options.count or 8) + 1):
        lightcone(folder / "sky", centre=CENTRE, radius=4, seed=seed, overwrite=True)
        theirs = module.across_skewers(folder / "sky", 2.1, 2.6)
        fit = correlate(folder / "sky", redshift=(2.1, 2.6), r_max=80).fit
        quasars = theirs["quasar_bias_ratio"] * 3.54 * ((1 + theirs["redshift"]) / 3.33) ** 1.44
        along = theirs["bias"] * (1 + theirs["beta"])
        names = ("bias", "beta", "bias_along", "tracer_bias")
        rows.append([
            [getattr(fit, name) for name in names],
            [theirs["bias"], theirs["beta"], along, quasars],
            [getattr(fit, f"{name}_error") for name in names],
        ])  # fmt: skip
        print(f"z = {fit.redshift:.3f}, {theirs['redshift']:.3f}:", np.round(rows[-1], 3).tolist())
    ours, theirs, errors = np.swapaxes(rows, 0, 1)
    print("Columns are", names)
    print("Mean of ours", ours.mean(axis=0), "and of the yardstick's", theirs.mean(axis=0))
    print("The yardstick's standard error", theirs.std(axis=0, ddof=1) / len(rows) ** 0.5)
    print("Largest difference over our error", abs((ours - theirs) / errors).max(axis=0))
    print("Our error over our scatter", errors.mean(axis=0) / ours.std(axis=0, ddof=1))


def power(folder: Path) -> None:
    lightcone(folder / "sky", centre=CENTRE, radius=6, seed=1)
    clean = correlate(folder / "sky", r_max=8, tracers="none", rest_wavelength=FOREST).power_1d
    seeds = range(options.count or 12)
    surveys = [correlate(observe_cone(folder / "sky", seed=n), r_max=8).power_1d for n in seeds]
    print("Noisy over noiseless 1D power in bands of 0.002 s/km: the seeds' mean, and its error")
    for redshift in (2.0, 2.2, 2.4, 2.6, 2.8, 3.0, 3.2):
        truth, *noisy = (
            one.power[(one.redshift == redshift) & (one.k < 0.021)] for one in (clean, *surveys)
        )
        ratios = noisy / truth
        error = ratios.std(axis=0, ddof=1) / len(ratios) ** 0.5
        print(f"z = {redshift}: {ratios.mean(axis=0).round(3)}, overall {ratios.mean():.3f}")
        print(f"      +- {error.round(3)}")


def covariance(folder: Path) -> None:
    mocks = cone_ensemble(folder, count=options.count or 50, centre=CENTRE, radius=2, seed=1)
    ratios = mocks.own_variance / mocks.covariance.diagonal()
    print("Sub-sample variance over that between mocks")
    for kind in ("auto", "cross"):
        own, between = mocks.bins[f"{kind}_variance"], mocks.bins[kind].var(axis=0, ddof=1)
        # Each bin has the same say, and the noise of a variance does not bias a ratio of means.
        ratio = 1 / np.mean(between[own > 0] / own[own > 0])
        print(f"  {kind}, in bins of (r_par, r_perp): {ratio:.3f}")
    for name in dict.fromkeys(mocks.statistic):
        print(f"  {name}: {1 / np.mean(1 / ratios[np.array(mocks.statistic) == name]):.3f}")


CHECKS = {check.__name__: check for check in (picca, area, yardstick, power, covariance)}
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("shared", type=Path, help="the folder of reference data")
parser.add_argument("check", choices=CHECKS)
parser.add_argument("--picca", type=Path, help="the bin folder of an environment that has picca")
parser.add_argument("--cores", type=int, default=os.cpu_count())
parser.add_argument("--count", type=int, help="the number of seeds")
parser.add_argument("--keep", type=Path, help="a new folder in which to work and keep the files")
options = parser.parse_args()
os.environ["NUMBA_NUM_THREADS"] = str(options.cores)
keep_freed_memory()
with tempfile.TemporaryDirectory() as scratch:
    work = (options.keep or Path(scratch)).absolute()
    work.mkdir(exist_ok=True)
    CHECKS[options.check](work)
