"""The command line. Commands import what they need when they run, so that start-up stays quick."""

import atexit
import errno
import gc
import os
import signal
import sys
import warnings
from functools import partial
from typing import Annotated

import typer

from lyamap.cli import (
    cones,
    correlations,
    ensembles,
    files,
    maps,
    matter,
    mocks,
    simulations,
    statistics,
    structures,
    surveys,
)
from lyamap.cli.options import GroupedHelp, as_options
from lyamap.cli.progress import progress_bars
from lyamap.core.errors import InputError, LyamapError, LyamapWarning
from lyamap.core.machine import keep_freed_memory
from lyamap.core.version import __version__

STOPS = [stop for stop in signal.Signals if stop.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGXCPU")]

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
MOCKS = (simulations, mocks, ensembles, statistics, cones)
for group in (files, *MOCKS, surveys, correlations, maps, matter, structures):
    for command in group.COMMANDS:
        app.command(cls=GroupedHelp)(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    """Mocks and 3D maps of the Lyman-alpha forest. Lengths are comoving Mpc/h."""


def main() -> None:
    """The program. A command is short-lived, so it skips work that only a long process needs."""
    # Jobs use their own threads, and idle BLAS threads would spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing Numba makes so many objects that collecting them would take a quarter of its time.
    gc.set_threshold(200_000)
    keep_freed_memory()
    atexit.register(gc.freeze)
    for stop in STOPS:  # so that a batch system's stop or a closed terminal leaves no scratch files
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, _stop)
    run(sys.argv[1:])


def _stop(number: int, _: object) -> None:
    """Leave by an exception, and let no further signal interrupt the tidying up."""
    for stop in STOPS:
        signal.signal(stop, lambda *_: None)
    sys.exit(128 + number)


def _show_warning(shown: set[str], message: Warning | str, *_: object, **__: object) -> None:
    """Print each warning once, although a job may pass its cause several times."""
    if str(message) not in shown:
        shown.add(str(message))
        print(as_options(str(message)), file=sys.stderr)


def run(arguments: list[str]) -> None:
    """Run a command, and exit with 2 for bad input or 1 for a failed run."""
    try:
        with progress_bars(), warnings.catch_warnings():
            warnings.simplefilter("always", LyamapWarning)
            warnings.showwarning = partial(_show_warning, set())
            app(arguments, prog_name="lyamap")
    except LyamapError as error:
        print(as_options(str(error)), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            print(f"{error.filename} is too long a name. Use a shorter one.", file=sys.stderr)
            sys.exit(2)
        print(error, file=sys.stderr)
        sys.exit(1)
    except MemoryError:
        print("The machine ran out of memory. Use a smaller box or larger cells.", file=sys.stderr)
        sys.exit(1)
