"""Compare each method's map and time on a GPU with the CPU's, at the ORCA paper's size."""

from functools import partial

import numpy as np
from common import paper_survey, seconds

import lyamap


def main() -> None:
    """Run each method on both."""
    survey = paper_survey()
    for method in ("matched", "wiener", "orca"):
        gpu, cpu = (
            partial(lyamap.reconstruct, survey, method, cell=0.5, device=name)
            for name in ("cuda", "cpu")
        )
        found, expected = gpu()["delta_flux"], cpu()["delta_flux"]
        difference = np.std(found - expected) / expected.std()
        print(
            f"{method}: GPU {seconds(gpu):.2f} s, CPU {seconds(cpu):.2f} s; "
            f"maps differ by {difference:.1e} rms"
        )


if __name__ == "__main__":
    main()
