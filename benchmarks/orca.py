"""Time ORCA at the paper's size."""

import tempfile
from pathlib import Path

from common import LYAMAP, paper_survey, process, report, seconds

import lyamap


def main() -> None:
    """Time the call and the command."""
    survey = paper_survey()
    box = lyamap.Box.covering(survey.box_size, 0.5)
    call = seconds(lambda: lyamap.reconstruct(survey, "orca", cell=0.5), 1)
    with tempfile.TemporaryDirectory() as folder:
        lyamap.write(survey, Path(folder) / "survey.h5")
        command = [
            *LYAMAP,
            "reconstruct",
            "survey.h5",
            "-o",
            "map.h5",
            "--method",
            "orca",
            "--cell",
            0.5,
        ]
        report("ORCA", call, process(command, Path(folder), 1), box.shape)


if __name__ == "__main__":
    main()
