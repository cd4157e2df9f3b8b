"""Output that appears whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lyamap.core.errors import InputError, LyamapError

SCRATCH_PREFIX = ".lyamap-"


def require_writable(path: Path, overwrite: bool, inputs: Sequence[Path] = ()) -> None:
    """Refuse an output file that would destroy data or cannot be made, before any work is spent on it."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is both an input and the output. Write to another file.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file. Write to another path.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Add --overwrite to replace it, or write to another file.")
    folder = _nearest_folder(path)
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{path} cannot be made, because {folder} is not a writable folder. Write elsewhere.")


def require_space(path: Path, size: float) -> None:
    """Refuse a large output of `size` bytes that its disk has no room for."""
    if size > 1e9 and size > (free := shutil.disk_usage(_nearest_folder(path)).free):
        raise InputError(
            f"{path} would take {size / 1e9:.3g} GB, but its disk has {free / 1e9:.3g} GB free.\n"
            "Write elsewhere, or use fewer cells."
        )


def _nearest_folder(path: Path) -> Path:
    return next(parent for parent in path.absolute().parents if parent.exists())


def require_folder(folder: Path, names: Iterable[str], overwrite: bool, inputs: Sequence[Path] = ()) -> None:
    """`require_writable` for the named files of a folder."""
    for name in names:
        require_writable(folder / name, overwrite, inputs)


@contextmanager
def staged(folder: Path, overwrite: bool, names: Sequence[str]) -> Iterator[Path]:
    """A scratch folder whose named files are moved into `folder` if the block succeeds.

    Those that the block does not write are removed from `folder`, so that a report never mixes two runs.
    """
    require_folder(folder, names, overwrite)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=folder) as scratch:
            yield Path(scratch)
            require_folder(folder, names, overwrite)
            for name in names:
                if (written := Path(scratch) / name).exists():
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    written.replace(folder / name)
                else:
                    (folder / name).unlink(missing_ok=True)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise LyamapError(f"Could not write {folder / names[0]}: {reason}.") from error


@contextmanager
def staged_file(path: Path, overwrite: bool) -> Iterator[Path]:
    """A scratch path whose file is moved to `path` if the block succeeds."""
    with staged(path.parent, overwrite, [path.name]) as scratch:
        yield scratch / path.name
