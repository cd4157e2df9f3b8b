"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lyamap.core.errors import InputError

GridFile = Annotated[Path, Argument(metavar="GRID", help="A grid file.")]
Output = Annotated[Path, Option("--output", "-o", help="The file to write.")]
Folder = Annotated[Path, Option("--output", "-o", help="The folder to write in.")]
Truth = Annotated[Path, Option(help="The grid that holds the true field.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing output.")]
Seed = Annotated[int | None, Option(help="Random seed. By default one is drawn and recorded in the output.")]
Field = Annotated[str | None, Option(help="The dataset to use. By default the flux, or else the grid's main field.")]
Memory = Annotated[
    str | None,
    Option(
        metavar="SIZE", help="Each process's budget, such as 8GB; half the machine's by default. Larger jobs are tiled."
    ),
]
Workers = Annotated[int | None, Option(help="Start this many local Dask workers.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Use this Dask scheduler's workers.")]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model from `train`, or the ready model pm-z2.")]
Edges = Annotated[str | None, Option(metavar="K,K,...", help="Bin edges in h/Mpc.")]


def numbers(option: str, text: str | None) -> list[float] | None:
    """The numbers in an option's comma-separated list."""
    try:
        return None if text is None else [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"{option} is {text!r}. Give numbers with commas between them.") from None


def given(**settings: Any) -> dict[str, Any]:
    """The settings that the user gave."""
    return {name: value for name, value in settings.items() if value is not None}
