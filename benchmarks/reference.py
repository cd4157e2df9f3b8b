"""The reference simulations and the independent yardstick, which are not part of the package."""

import argparse
import importlib
import sys
from pathlib import Path
from typing import Any

import lyamap


class Reference:
    """The folder named on the command line, which holds the two yardsticks and `data`."""

    def __init__(self, description: str) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("folder", type=Path, help="holds the yardsticks and data")
        self.folder = parser.parse_args().folder
        sys.path.insert(0, str(self.folder))
        self.yardstick = importlib.import_module("yardstick")
        self.forest_yardstick = importlib.import_module("forest_yardstick")

    def read(self, name: str) -> Any:
        """One of the files."""
        return lyamap.read(self.folder / "data" / "nyx" / f"{name}.h5")
