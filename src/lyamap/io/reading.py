"""How a fault in any input file is reported."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lyamap.core.errors import InputError

PARSERS = ("h5py", "astropy.io", "fitsio", "isal", "gzip", "numpy.lib", "numpy._core.memmap")
DAMAGE = (LookupError, RuntimeError, TypeError, ValueError, OverflowError, UserWarning)


def require_file(path: Path) -> None:
    """Refuse a path that is not a regular file."""
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Check the path.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report what the block, or a parser that it calls, finds wrong with a file, under its name.

    Any other exception is a fault in the program, and passes as it is.
    """
    require_file(path)
    try:
        yield
    except InputError as error:
        raise InputError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8."
        ) from error
    except (PermissionError, BlockingIOError) as error:
        raise InputError(
            f"{path} is locked or not readable. Close it elsewhere, or check its permissions."
        ) from error
    except Exception as error:
        if not _is_damage(error):
            raise
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise InputError(
            f"{path} is truncated, damaged or of another kind ({reason}).\n"
            "Copy or make the file again."
        ) from error


def _is_damage(error: Exception) -> bool:
    if isinstance(error, OSError | EOFError) or type(error).__module__.startswith(PARSERS):
        return True
    frames = traceback.walk_tb(error.__traceback__)
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in frames]
    return isinstance(error, DAMAGE) and any(name.startswith(PARSERS) for name in modules)
