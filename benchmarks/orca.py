"""Time ORCA at the paper's size, against SciPy's L-BFGS-B on the same loss."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from common import LYAMAP, paper_survey, process, report, seconds
from scipy.optimize import OptimizeResult, minimize

import lyamap
from lyamap.tomography.orca import Orca


def main() -> None:
    """Run ORCA, then SciPy from the mean flux until it is as low or out of time."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=float, default=15, help="stop SciPy after this many times our own time")
    limit, survey = parser.parse_args().limit, paper_survey()
    box = lyamap.Box.covering(survey.box_size, 0.5)
    call = seconds(lambda: lyamap.reconstruct(survey, "orca", cell=0.5), 1)
    with tempfile.TemporaryDirectory() as folder:
        lyamap.write(survey, Path(folder) / "survey.h5")
        command = [*LYAMAP, "reconstruct", "survey.h5", "-o", "map.h5", "--method", "orca", "--cell", 0.5]
        report("ORCA", call, process(command, Path(folder), 1), box.shape)

    flux, loss, _ = Orca().minimise(survey, box)
    goal, start = loss.value(flux), time.perf_counter()

    def value_and_gradient(cells: np.ndarray) -> tuple[float, np.ndarray]:
        trial = cells.astype(np.float32).reshape(box.shape)
        return loss.value(trial), loss.gradient(trial).astype(float).ravel()

    def watch(intermediate_result: OptimizeResult) -> None:
        if intermediate_result.fun <= goal or time.perf_counter() - start > limit * call:
            raise StopIteration

    first = np.full(box.cells, survey.mean_flux)
    result = minimize(
        value_and_gradient, first, jac=True, method="L-BFGS-B", callback=watch, options={"ftol": 0, "gtol": 0}
    )
    theirs = time.perf_counter() - start
    print(
        f"  SciPy L-BFGS-B: loss {result.fun:.1f} after {result.nit} iterations and {theirs:.0f} s, against our "
        f"{goal:.1f}; {'' if result.fun <= goal else 'more than '}{theirs / call:.1f} x our call"
    )


if __name__ == "__main__":
    main()
