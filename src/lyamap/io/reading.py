"""Errors for files that other programs or people wrote."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lyamap.core.errors import InputError


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report any fault that the block finds in another program's file under that file's name."""
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (OSError, ValueError, TypeError, KeyError, IndexError, AttributeError, OverflowError) as error:
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise InputError(
            f"{path} cannot be read ({reason}).\nCheck that it is whole and of the right kind, and save text as UTF-8."
        ) from error
