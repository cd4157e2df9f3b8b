"""Time the default map, its errors, and the structures in it, at the ORCA paper's size."""

import tempfile
from functools import partial
from pathlib import Path

from common import LYAMAP, forest, paper_survey, process, report, seconds

import lyamap


def main() -> None:
    """Time each job as a Python call and as a command."""
    survey, truth = paper_survey(), forest((200, 200, 200))
    flux_map = lyamap.reconstruct(survey)
    jobs = {
        "reconstruct survey.h5 -o out.h5": partial(lyamap.reconstruct, survey),
        "reconstruct survey.h5 -o out.h5 --errors": partial(
            lyamap.reconstruct, survey, errors=True
        ),
        "web map.h5 -o out.h5": partial(lyamap.find_web, flux_map),
        "web truth.h5 -o out.h5": partial(lyamap.find_web, truth),
        "voids map.h5 -o out.fits": partial(lyamap.find_voids, flux_map),
        "voids truth.h5 -o out.fits": partial(lyamap.find_voids, truth),
        "clusters map.h5 -o out.fits": partial(lyamap.find_clusters, flux_map),
        "score map.h5 --truth truth.h5 -o out": partial(lyamap.score, flux_map, truth),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, item in {"survey": survey, "map": flux_map, "truth": truth}.items():
            lyamap.write(item, Path(folder) / f"{name}.h5")
        for line, job in jobs.items():
            repeats = 1 if "errors" in line or "score" in line else 3
            call = seconds(job, repeats)
            report(
                line,
                call,
                process([*LYAMAP, *line.split(), "--overwrite"], Path(folder), repeats),
                truth.box.shape,
            )


if __name__ == "__main__":
    main()
