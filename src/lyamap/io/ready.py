"""The trained models that ship with the package."""

from pathlib import Path

FOLDER = Path(__file__).parents[1] / "data"
READY_MODELS = ("pm-z2",)


def located(path: str | Path) -> Path:
    """The file of the ready model with this name, unless a file has that name; any other path as it is."""
    name = str(path).lower()
    return FOLDER / f"{name}.h5" if name in READY_MODELS and not Path(path).is_file() else Path(path)
