"""`prepare` against fake_spectra, where that is installed, and on snapshots ten times larger."""

import contextlib
import importlib.util
import io
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import LYAMAP, process, seconds

from lyamap.workflows.prepare import prepare

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from snapshot_files import mesh_fields, write_gadget, write_nyx, zeldovich

COUNT, SIDE, CELLS = 64, 25.0, 32  # particles along a side, Mpc/h, and cells of 0.78 Mpc/h
REFINE = 2  # the default: skewers along a cell's side
PIXEL = 15.0  # km/s, which gives three times as many pixels as there are skewers along a side


def against_fake_spectra(folder: Path, kinds: dict) -> None:
    """Both read one Gadget file and make the same skewers, from file to flux, on all cores."""
    path, lines = write_gadget(folder / "snap_000.hdf5", kinds, SIDE), CELLS * REFINE
    pixels = prepare(path, CELLS, pixel=PIXEL).attributes["optical_depth_shape"][2]
    ours = seconds(lambda: prepare(path, CELLS, pixel=PIXEL))
    print(
        f"{COUNT}^3 particles, {lines}^2 skewers of {pixels} pixels: "
        f"{ours / lines**2 * 1e3:.3f} ms a skewer"
    )
    if importlib.util.find_spec("fake_spectra") is None:
        print("  fake_spectra is not installed")
        return
    from fake_spectra.spectra import Spectra

    centres = (np.indices((lines, lines, 1)).reshape(3, -1).T + 0.5) * 1e3 * SIDE / lines
    results = []

    def run(number: int = 0) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            spectra = Spectra(
                number,
                str(folder),
                centres,
                np.full(lines**2, 3),
                nbins=pixels,
                res=None,
                reload_file=True,
            )
            results.append(np.exp(-spectra.get_tau("H", 1, 1215)).reshape(lines, lines, pixels))

    theirs = seconds(run, 1)
    print(
        f"  fake_spectra {theirs / lines**2 * 1e3:.3f} ms a skewer "
        f"= {theirs / ours:.1f} x ours (target 2)"
    )
    # fake_spectra ends the kernel at half of Gadget's smoothing length, and takes a particle's mass
    # to be its density times that radius cubed. A second file has the particles in those terms.
    gas = kinds[0] | {"support": 2 * kinds[0]["support"], "density": kinds[0]["density"] / 8}
    write_gadget(folder / "snap_001.hdf5", kinds | {0: gas}, SIDE)
    run(1)
    for label, scale, truth in (
        ("one file, different kernels", 1.0, results[0]),
        ("one file, its kernel (--kernel-scale 0.5)", 0.5, results[0]),
        ("our default, its file restated for the whole kernel", 1.0, results[-1]),
    ):
        cells = prepare(path, CELLS, kernel_scale=scale, pixel=PIXEL)["flux_redshift"]
        skewers = prepare(path, pixels, kernel_scale=scale, pixel=PIXEL, refine=1)["flux_redshift"][
            1::3, 1::3
        ]
        print(
            f"  {label}: flux differs by {rms_difference(cells, truth):.4f} rms in cells, "
            f"{rms_difference(skewers, truth):.4f} in single pixels (target 0.02); "
            f"mean flux {cells.mean():.4f} against {truth.mean():.4f}"
        )


def rms_difference(coarse: np.ndarray, fine: np.ndarray) -> float:
    """Between a field and the block average of a finer one."""
    blocks = [size for n, m in zip(coarse.shape, fine.shape, strict=True) for size in (n, m // n)]
    return float(np.sqrt(np.mean((coarse - fine.reshape(blocks).mean(axis=(1, 3, 5))) ** 2)))


def split_particles(folder: Path, kinds: dict, files: int) -> Path:
    """A snapshot in which each particle is split into two for each file."""
    rng, copies, total = np.random.default_rng(1), 2 * files, 2 * files * COUNT**3
    for number in range(files):
        part = {
            kind: {name: np.repeat(v, 2, axis=0) for name, v in values.items()}
            for kind, values in kinds.items()
        }
        for values in part.values():
            scatter = rng.normal(0, 0.25, values["position"].shape) * part[0]["support"][:, None]
            values.update(
                position=(values["position"] + scatter) % SIDE, mass=values["mass"] / copies
            )
        part[0]["support"] /= np.cbrt(copies)
        write_gadget(folder / f"split{files}.{number}.hdf5", part, SIDE, files, (total, total))
    return folder / f"split{files}.0.hdf5"


def long_mesh(folder: Path, repeats: int) -> Path:
    """A Nyx snapshot of 160^3 cells, repeated along x."""
    fields = {
        name: values
        for name, values in mesh_fields((160,) * 3).items()
        if name[-2:] not in ("_x", "_y")
    }
    tiled = {
        name: np.tile(values, (repeats, 1, 1))
        for name, values in fields.items()
        if name[-2:] not in ("vx", "vy")
    }
    return write_nyx(folder / f"nyx{repeats}.h5", tiled, (repeats * 50.0, 50.0, 50.0))


def scaling(label: str, folder: Path, jobs: list[tuple[Path, int]]) -> None:
    """The call's time and the command's peak memory, for a snapshot and one ten times larger."""
    times = []
    for name, (path, cells) in zip((label, "  ten times larger"), jobs, strict=True):
        times.append(seconds(lambda path=path, cells=cells: prepare(path, cells, mean_flux=0.8), 1))
        command = (
            *LYAMAP,
            "prepare",
            path,
            "--cells",
            cells,
            "--mean-flux",
            0.8,
            "-o",
            "grid.h5",
            "--overwrite",
        )
        whole, peak = process(command, folder, 1)
        print(
            f"{name}: call {times[-1]:.2f} s = {times[-1] / times[0]:.1f} x; "
            f"command {whole:.2f} s, {peak / 1e9:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    particles = zeldovich(COUNT, SIDE)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        against_fake_spectra(scratch, particles)
        splits = [(split_particles(scratch, particles, files), 2 * CELLS) for files in (2, 20)]
        scaling(f"2 x {4 * COUNT**3:,} particles to {2 * CELLS}^3", scratch, splits)
        scaling(
            "Nyx, 160^3 cells to 40^3", scratch, [(long_mesh(scratch, n), 40 * n) for n in (1, 10)]
        )
