"""Output that appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lyamap.core.errors import InputError, LyamapError


def require_writable(path: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse an output file that would destroy data or cannot be made, before any work is spent on it."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is both an input and the output. Write to another file.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file. Write to another path.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Add --overwrite to replace it, or write to another file.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{path} cannot be made, because {folder} is not a writable folder. Write elsewhere.")


@contextmanager
def staged(paths: Iterable[Path], overwrite: bool) -> Iterator[Path]:
    """A scratch folder in which to write files named as `paths`, which share a folder.

    They are moved into place only if the block succeeds.
    """
    paths = list(paths)
    for path in paths:
        require_writable(path, overwrite)
    folder = paths[0].parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".lyamap-", dir=folder) as scratch:
            yield Path(scratch)
            for path in paths:
                require_writable(path, overwrite)
            for path in paths:
                (Path(scratch) / path.name).replace(path)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise LyamapError(f"Could not write {', '.join(map(str, paths))}: {reason}.") from error
