"""Time cloud-in-cell assignment against abacusutils and Pylians, where those are installed."""

import importlib.util
import os
from collections.abc import Callable

import numpy as np
from common import seconds

from lyamap import Box
from lyamap.numerics.assignment import deposit

THREADS = os.cpu_count()
Job = Callable[[np.ndarray], object]


def particles(box: Box) -> dict[str, np.ndarray]:
    """One particle near each cell's centre: in the cells' order, and then shuffled."""
    rng = np.random.default_rng(0)
    lattice = np.stack(np.meshgrid(*map(box.centres, range(3)), indexing="ij"), axis=-1).reshape(
        -1, 3
    )
    position = ((lattice + rng.normal(0, box.cell_size[0], lattice.shape)) % box.size[0]).astype(
        np.float32
    )
    position[position >= box.size[0]] = 0
    return {"grid order": position, "random order": rng.permutation(position)}


def peers(box: Box, position: np.ndarray) -> dict[str, Job]:
    """The other programs' routines, with particles moved half a cell as they sample at corners."""
    side, jobs = box.size[0], {}
    moved = (position - np.float32(box.cell_size[0] / 2)) % np.float32(side)
    moved[moved >= side] = 0
    if importlib.util.find_spec("abacusnbody"):
        from abacusnbody.analysis.cic import cic_serial

        jobs["abacusutils"] = lambda mesh: cic_serial(moved, mesh, side)
    if importlib.util.find_spec("MAS_library"):
        import MAS_library

        jobs["Pylians"] = lambda mesh: MAS_library.MA(moved, mesh, side, "CIC")
        jobs["Pylians, OpenMP"] = lambda mesh: MAS_library.CICc3D(moved, mesh, side, THREADS)
    return jobs


def timed(job: Job, box: Box) -> tuple[float, np.ndarray]:
    """A job's seconds, and the mesh that one run of it gives."""
    mesh, scratch = np.zeros(box.shape, np.float32), np.zeros(box.shape, np.float32)
    job(mesh)
    return seconds(lambda: job(scratch), 5), mesh


def compare(label: str, box: Box, position: np.ndarray) -> None:
    """Print our time, and each peer's as a multiple of it."""
    ours, mesh = timed(lambda mesh: deposit(mesh, box, position), box)
    print(
        f"CIC, {box.shape[0]}^3 particles and cells, {label}, {THREADS} cores: {ours * 1000:.0f} ms"
    )
    for name, job in (jobs := peers(box, position)).items():
        theirs, other = timed(job, box)
        print(
            f"  {name} {theirs * 1000:.0f} ms = {theirs / ours:.2f} x ours; "
            f"largest difference {abs(other - mesh).max():.1e} of the mean"
        )
    if not jobs:
        print("  neither abacusutils nor Pylians is installed")


if __name__ == "__main__":
    for cells in (128, 256):
        cube = Box(500.0, (cells,) * 3)
        for order, sample in particles(cube).items():
            compare(order, cube, sample)
