"""How a fault in any input file is reported."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lyamap.core.errors import InputError

DAMAGE = (OSError, EOFError, LookupError, RuntimeError, TypeError, ValueError, AttributeError, OverflowError)


def require_file(path: Path) -> None:
    """Refuse a path that is not a regular file."""
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report what the block, or a library that it calls, finds wrong with a file, under that file's name."""
    require_file(path)
    try:
        yield
    except InputError as error:
        raise InputError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    except (PermissionError, BlockingIOError) as error:
        raise InputError(f"{path} is locked or not readable. Close it elsewhere, or check its permissions.") from error
    except DAMAGE as error:
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise InputError(
            f"{path} is truncated, damaged or of another kind ({reason}).\nCopy or make the file again."
        ) from error
