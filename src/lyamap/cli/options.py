"""Arguments and options that several commands share."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from lyamap.core.errors import InputError

if TYPE_CHECKING:
    from lyamap.core.sightlines import Sightlines
    from lyamap.forest.description import Forest

LARGE_JOBS = "Large jobs"
ForestOption = partial(Option, rich_help_panel="The forest, by default the measured one")

GridFile = Annotated[Path, Argument(metavar="GRID", help="A grid file.")]
Output = Annotated[Path, Option("--output", "-o", help="The file to write.")]
Folder = Annotated[Path, Option("--output", "-o", help="The folder to write in.")]
Truth = Annotated[Path, Option(help="The grid that holds the true field.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing output.")]
Seed = Annotated[
    int | None, Option(help="Random seed. By default one is drawn and recorded in the output.")
]
Field = Annotated[
    str | None,
    Option(help="The dataset to use. By default the flux, or else the grid's main field."),
]
Memory = Annotated[
    str | None,
    Option(
        metavar="SIZE",
        help="Each process's budget, such as 8GB; half the machine's by default. "
        "Larger jobs are tiled.",
        rich_help_panel=LARGE_JOBS,
    ),
]
Workers = Annotated[
    int | None, Option(help="Start this many local Dask workers.", rich_help_panel=LARGE_JOBS)
]
Scheduler = Annotated[
    str | None,
    Option(
        metavar="ADDRESS", help="Use this Dask scheduler's workers.", rich_help_panel=LARGE_JOBS
    ),
]
ModelFile = Annotated[
    Path, Argument(metavar="MODEL", help="A model from `train`, or the ready model forest.")
]
Edges = Annotated[str | None, Option(metavar="K,K,...", help="Bin edges in h/Mpc.")]
Bias = Annotated[float | None, ForestOption(help="The flux's bias at z = 2.33, such as -0.135.")]
Beta = Annotated[float | None, ForestOption(help="Its beta at z = 2.33, such as 1.45.")]
MeanFlux = Annotated[float | None, ForestOption(help="The mean flux at z = 2.33.")]
ForestTables = Annotated[
    list[Path] | None,
    ForestOption("--forest", metavar="TABLE", help="Your own mean flux, biases or power."),
]
DarkMatter = Annotated[
    list[Path] | None,
    Option(metavar="GRID", help="The dark matter that was painted, for the bias. One for each."),
]


def forest_of(
    tables: list[Path] | None, bias: float | None, beta: float | None, mean_flux: float | None
) -> "Forest | None":
    """The forest that these options describe, if any of them was given."""
    if tables:
        from lyamap.io.forest_description import read_forest

        return read_forest(tables, bias=bias, beta=beta, mean_flux=mean_flux)
    from lyamap.forest.description import Forest

    return None if (bias, beta, mean_flux) == (None,) * 3 else Forest(bias, beta, mean_flux)


def survey_of(preset: str | None, like: Path | None) -> "str | Sightlines | None":
    """A preset's name, or the survey that is to be copied."""
    if not like:
        return preset
    if preset:
        raise InputError("Give either --survey or --like.")
    from lyamap.io.sightlines import read_sightlines

    return read_sightlines(like)


def numbers(option: str, text: str | None) -> list[float] | None:
    """The numbers in an option's comma-separated list."""
    try:
        return None if text is None else [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"{option} is {text!r}. Give numbers with commas between them.") from None


def given(**settings: Any) -> dict[str, Any]:
    """The settings that the user gave."""
    return {name: value for name, value in settings.items() if value is not None}


def as_options(message: str) -> str:
    """A library message, with each `parameter` or `parameter=value` spelled as its option."""

    def option(match: re.Match[str]) -> str:
        name, value = match[1].replace("_", "-"), match[2]
        if value in (None, "True"):
            return f"--{name}"
        return f"--no-{name}" if value == "False" else f"--{name} {value}"

    return re.sub(r"`([a-z][a-z0-9_]*)(?:=([\w.-]+))?`", option, message)


class GroupedHelp(TyperCommand):
    """Plain help, with the options under their `rich_help_panel`. Rich itself is slow to load."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                kind = "Arguments" if parameter.param_type_name == "argument" else "Options"
                title = getattr(parameter, "rich_help_panel", None) or kind
                groups.setdefault(title, []).append(record)
        for title, records in groups.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


def grouped(title: str) -> Callable[..., Any]:
    """`Option`, for those that the help lists under this title."""
    return partial(Option, rich_help_panel=title)
