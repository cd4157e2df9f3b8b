"""Find a survey's pixel files, and read each with the reader for its kind."""

import functools
import glob
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError
from lyamap.core.forests import Forests
from lyamap.core.sightlines import Sightlines
from lyamap.io.dachshund import read_pixels, sky_columns
from lyamap.io.reading import reading

FITS = (".fits", ".fit")
TEXT = (".csv", ".tsv", ".txt", ".ecsv", ".tbl")

Content = Forests | Sightlines | FloatArray
"""Forests on the sky, a survey that lyamap exported, or dachshund's x, y, z, sigma and delta."""


def find_files(paths: str | Path | Iterable[str | Path]) -> list[Path]:
    """Each file that the paths name, once, without the files that pipelines keep beside deltas.

    A folder stands for its FITS files, or for those of its Delta folder.
    """
    files = []
    for path in map(Path, [paths] if isinstance(paths, str | Path) else paths):
        pattern = os.path.expanduser(path)  # noqa: PTH111
        matches = [path] if path.exists() else list(map(Path, sorted(glob.glob(pattern))))  # noqa: PTH207
        if not matches:
            raise InputError(f"{path} does not exist. Check the path.")
        files += [file for match in matches for file in _files_of(match)]
    if len(files) > 1:
        beside = {file.parent for file in files if _is_delta_file(file)}
        files = [file for file in files if not _is_by_product(file, file.parent in beside)]
    if not files:
        raise InputError(f"{path} holds no FITS files of deltas. Give the pipeline's Delta folder.")
    return list({file.resolve(): file for file in files}.values())


def read_ahead(files: Sequence[Path]) -> Iterator[Content]:
    """Each file's content. Two are read at once, so that one unpacks while the other is parsed."""
    from concurrent.futures import ThreadPoolExecutor

    @functools.cache
    def order_in(folder: Path) -> int | None:
        from lyamap.io.picca import fitted_order

        return fitted_order(folder)

    with ThreadPoolExecutor(2) as pool:
        waiting = [pool.submit(_read, path, order_in) for path in files[:2]]
        for path in files[2:]:
            waiting.append(pool.submit(_read, path, order_in))
            yield waiting.pop(0).result()
        yield from (future.result() for future in waiting)


def _has(path: Path, extensions: tuple[str, ...]) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(extensions)


def _files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    folder = path / "Delta" if (path / "Delta").is_dir() else path
    return [file for file in sorted(folder.iterdir()) if _has(file, FITS) and file.name[0] != "."]


def _is_delta_file(path: Path) -> bool:
    return path.name.lower().startswith("delta-") and _has(path, FITS)


def _is_by_product(path: Path, beside_deltas: bool) -> bool:
    """Whether a file among others is a pipeline's attributes, catalogue, log or settings."""
    if path.name.startswith("delta_attributes"):
        return True
    if _is_delta_file(path):
        return False
    if not _has(path, FITS):
        return beside_deltas and path.suffix.lower() in (".log", ".ini", ".txt", ".json", ".yaml")
    from lyamap.io.picca import holds_deltas, unpacked

    with reading(path), unpacked(path) as plain:
        return not holds_deltas(plain)


def _read(path: Path, order_in: Callable[[Path], int | None]) -> Content:
    with reading(path):
        if _has(path, FITS):
            from lyamap.io.picca import read_picca, unpacked

            with unpacked(path) as plain:
                return read_picca(plain, order_in(path.parent)) or _read_fits_table(plain)
        if _has(path, TEXT):
            from lyamap.io.forest_table import read_forest_table

            return read_forest_table(path)
        rows = read_pixels(path)
        columns = sky_columns(rows)
        if columns is None:
            return rows
        from lyamap.io.forest_table import grouped

        return grouped(*columns)


def _read_fits_table(path: Path) -> Forests | Sightlines:
    from lyamap.io.fits import read_exported_pixels
    from lyamap.io.forest_table import read_forest_table

    return read_exported_pixels(path) or read_forest_table(path)
