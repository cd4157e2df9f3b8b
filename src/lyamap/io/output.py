"""The one rule for output: a run replaces only what lyamap wrote as that same output, and only
after every check has passed.

Everything is written in a scratch folder beside its place, and then moved in. A file that the user
names is that output by definition. In a folder, the `Output` must know which files are its own:
reports keep a record there, and the folders that a run continues recognise their files' headers.
"""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from lyamap.core.errors import InputError, LyamapError

SCRATCH_PREFIX = ".lyamap-"
RECORD = ".lyamap.json"
LOCK = ".lyamap.lock"


@dataclass(frozen=True)
class Output:
    """A place in `folder` for one output. An earlier run of it wrote the files named in `own`."""

    folder: Path
    own: Collection[str]
    overwrite: bool

    def require_free(self, names: Iterable[str]) -> None:
        """Refuse names under which a new file would destroy data, or cannot be made."""
        for name in names:
            path = self.folder / name
            parent = _nearest_folder(path)
            if not (parent.is_dir() and os.access(parent, os.W_OK)):
                raise InputError(
                    f"{path} cannot be made, because {parent} is not a writable folder. "
                    "Write elsewhere."
                )
            try:
                path.lstat()  # unlike `exists`, this tells of a name that is too long
            except FileNotFoundError:
                continue
            if path.is_dir():
                raise InputError(f"{path} is a folder. Give the name of a file to write.")
            if path.exists() and not path.is_file():
                raise InputError(f"{path} is not a regular file. Write to another path.")
            if name not in self.own:
                raise InputError(
                    f"{path} exists, and lyamap did not write it as part of this output.\n"
                    "Move it, or write to another folder."
                )
            if not self.overwrite:
                raise InputError(
                    f"{path} exists. Add `overwrite=True` to replace it, or write to another file."
                )

    def move_in(self, scratch: Path, names: Collection[str], stale: Collection[str] = ()) -> None:
        """Move the named files from `scratch`, and remove the earlier run's `stale` ones."""
        self.require_free([*names, *stale])
        for name in stale:
            (self.folder / name).unlink(missing_ok=True)
        for name in names:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).replace(self.folder / name)


def require_writable(path: Path, overwrite: bool, inputs: Sequence[Path] = ()) -> None:
    """Refuse an output file before any work is spent on it."""
    if path.is_file() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is both an input and the output. Write to another file.")
    Output(path.parent, [path.name], overwrite).require_free([path.name])


def require_space(path: Path, size: float) -> None:
    """Refuse an output of `size` bytes, if it is over 1 GB and its disk has no room for it."""
    if size <= 1e9:
        return
    free = shutil.disk_usage(_nearest_folder(path)).free
    if size > free:
        raise InputError(
            f"{path} would take {size / 1e9:.3g} GB, but its disk has {free / 1e9:.3g} GB free.\n"
            "Write elsewhere, or ask for less."
        )


@contextmanager
def staged_file(path: Path, overwrite: bool) -> Iterator[Path]:
    """A scratch path whose file is moved to `path` if the block succeeds."""
    require_writable(path, overwrite)
    with scratch_in(path.parent, path) as scratch:
        yield scratch / path.name
        Output(path.parent, [path.name], overwrite).move_in(scratch, [path.name])


@dataclass(frozen=True)
class Report:
    """A `kind` of output that always has these `files`, and sometimes more.

    The folder's record lists what each kind of report wrote there, with each file's checksum.
    """

    kind: str
    files: tuple[str, ...]

    def require_free(self, folder: Path, overwrite: bool) -> None:
        """Refuse a folder before any work is spent on it."""
        self._output(folder, overwrite).require_free(self.files)

    @contextmanager
    def staged(self, folder: Path, overwrite: bool) -> Iterator[Path]:
        """A scratch folder whose files replace the earlier report if the block succeeds."""
        self.require_free(folder, overwrite)
        with scratch_in(folder, folder) as scratch:
            yield scratch
            with locked(folder, wait=60):
                self._commit(scratch, folder, overwrite)

    def _output(self, folder: Path, overwrite: bool) -> Output:
        own: Collection[str] = _read_record(folder).get(self.kind, {})
        if not own and all((folder / name).is_file() for name in self.files):
            own = self.files  # a whole report, copied without its hidden record
        return Output(folder, own, overwrite)

    def _commit(self, scratch: Path, folder: Path, overwrite: bool) -> None:
        output = self._output(folder, overwrite)
        record = _read_record(folder)
        earlier = record.pop(self.kind, {})
        written = {path.name: _checksum(path) for path in scratch.iterdir()}
        shared = {name for files in record.values() for name in files}
        changed = [name for name in written if _checksum(folder / name) != written[name]]
        dropped = earlier.keys() - written.keys() - shared
        stale = [name for name in dropped if _checksum(folder / name) == earlier[name]]
        output.require_free([*changed, *stale])
        # The record goes first, so that a run killed in between still knows its own files.
        (scratch / RECORD).write_text(json.dumps(record | {self.kind: written}, indent=1))
        (scratch / RECORD).replace(folder / RECORD)
        output.move_in(scratch, changed, stale)


@contextmanager
def locked(folder: Path, wait: float = 0) -> Iterator[None]:
    """Keep other runs out of a folder. The system drops the lock when its process dies."""
    lock = FileLock(folder / LOCK, timeout=wait)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{folder} is locked by another run, which may be suspended.\n"
            "Let that one finish or stop it, or write to another folder."
        ) from None
    try:
        yield
    finally:
        _release(lock)


@contextmanager
def scratch_in(folder: Path, target: Path) -> Iterator[Path]:
    """A hidden folder in `folder`. Neither is left behind by a failed write of `target`."""
    try:
        with ExitStack() as stack:
            missing = [path for path in (folder, *folder.parents) if not path.exists()]
            stack.callback(_remove_if_empty, missing)
            folder.mkdir(parents=True, exist_ok=True)
            _remove_abandoned(folder)
            scratch = folder / f"{SCRATCH_PREFIX}{secrets.token_hex(8)}"
            lock = FileLock(scratch.with_suffix(".lock"))
            stack.callback(_release, lock)
            lock.acquire()
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            scratch.mkdir()
            yield scratch
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise LyamapError(f"Could not write {target}: {reason}.") from error


def _remove_abandoned(folder: Path) -> None:
    """Remove the scratch folders of killed runs, whose locks nobody holds."""
    for path in folder.glob(f"{SCRATCH_PREFIX}{'[0-9a-f]' * 16}.lock"):
        if path.with_suffix("").is_dir():
            with suppress(OSError):  # which includes a lock that is held
                lock = FileLock(path, timeout=0)
                lock.acquire()
                shutil.rmtree(path.with_suffix(""), ignore_errors=True)
                _release(lock)


def _release(lock: FileLock) -> None:
    if lock.is_locked:
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()


def _remove_if_empty(folders: Iterable[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()


def _nearest_folder(path: Path) -> Path:
    return next(parent for parent in path.absolute().parents if parent.exists())


def _checksum(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_record(folder: Path) -> dict[str, dict[str, str | None]]:
    """An unreadable record claims nothing, and no record claims a file outside its folder."""
    try:
        record = json.loads((folder / RECORD).read_text())
        return {
            kind: {name: files[name] for name in files if Path(name).name == name}
            for kind, files in record.items()
        }
    except OSError, ValueError, AttributeError, TypeError:
        return {}
