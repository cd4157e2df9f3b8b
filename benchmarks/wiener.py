"""Time the Wiener filter against dachshund, as whole processes."""

import argparse
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import LYAMAP, forest, paper_survey, process, report, seconds

import lyamap

DACHSHUND_TOLERANCE = 1e-3


def clamato_survey() -> lyamap.Sightlines:
    """64,000 pixels in CLAMATO's 30 x 24 x 438 Mpc/h."""
    survey = lyamap.observe(forest((60, 48, 876)), "clamato", seed=7)
    first = np.random.default_rng(7).integers(0, 876 - 500, survey.count).repeat(876)
    depth = np.tile(np.arange(876), survey.count)
    return survey.select((depth >= first) & (depth < first + 500))


def dachshund(
    program: Path, folder: Path, survey: lyamap.Sightlines, settings: dict, shape: tuple
) -> float:
    """The seconds that dachshund takes for a map of this shape."""
    np.column_stack([survey.position, survey.sigma, survey.delta]).tofile(folder / "pixel_data.bin")
    config = dict(
        zip(
            ("lx", "ly", "lz", "map_nx", "map_ny", "map_nz"),
            (*survey.box_size, *shape),
            strict=True,
        )
    )
    config |= {
        "num_pixels": len(survey.delta),
        "pcg_tol": DACHSHUND_TOLERANCE,
        "pcg_max_iter": 1000,
    }
    config |= {"corr_var_s": settings["variance"], "corr_l_perp": settings["sigma_perp"]}
    config |= {"corr_l_para": settings["sigma_par"]}
    (folder / "input.cfg").write_text(
        "".join(f"{key} = {value}\n" for key, value in config.items())
    )
    start = time.perf_counter()
    subprocess.run([program, "input.cfg"], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def compare(label: str, survey: lyamap.Sightlines, program: Path | None, folder: Path) -> None:
    """Time one survey."""
    lyamap.write(survey, folder / "survey.h5", overwrite=True)
    call = seconds(lambda: lyamap.reconstruct(survey, "wiener", cell=0.5))
    options = ["--method", "wiener", "--cell", 0.5, "--overwrite"]
    command = process([*LYAMAP, "reconstruct", "survey.h5", "-o", "map.h5", *options], folder, 5)
    ours = lyamap.read(folder / "map.h5")
    shape, settings = ours.box.shape, ours.attributes["settings"]
    report(f"Wiener, {label}, {len(survey.delta)} pixels", call, command, shape)
    if program is None:
        return
    theirs = dachshund(program, folder, survey, settings, shape)
    other = np.fromfile(folder / "map.bin").reshape(shape)
    note = f"maps differ by {np.std(ours['delta_flux'] - other) / other.std():.2%} rms"
    print(
        f"  dachshund {theirs:.0f} s = {theirs / command[0]:.0f} x our command ({note})", flush=True
    )


def main() -> None:
    """Run at CLAMATO's size and at the ORCA paper's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--dachshund", type=lambda path: Path(path).resolve(), help="a dachshund program"
    )
    program, paper = parser.parse_args().dachshund, paper_survey()
    tilted = paper.position * [0.98, 0.98, 1] + paper.position[:, 2:] * [0.02, 0.02, 0]
    with tempfile.TemporaryDirectory() as folder:
        compare("CLAMATO's size", clamato_survey(), program, Path(folder))
        compare("the paper's size", paper, None, Path(folder))  # dachshund would take hours
        compare("the paper's size, oblique", replace(paper, position=tilted), None, Path(folder))


if __name__ == "__main__":
    main()
