"""From other programs' pixel files to sightlines."""

import glob
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from lyamap.core import progress
from lyamap.core.absorption import observed_mean_flux
from lyamap.core.arrays import FloatArray
from lyamap.core.cosmology import Cosmology
from lyamap.core.errors import InputError, choose, require_positive
from lyamap.core.fields import CONTRAST, checked
from lyamap.core.forests import Forests, has_data
from lyamap.core.sightlines import Sightlines
from lyamap.core.sky import FRAMES, ClamatoFrame
from lyamap.io.dachshund import read_pixels, sky_columns
from lyamap.io.reading import reading
from lyamap.tomography.cuts import NO_DATA, Cuts
from lyamap.tomography.placing import place, trace_sightlines

FITS, TEXT = (".fits", ".fit", ".fits.gz", ".fit.gz"), (".csv", ".tsv", ".txt")
OUTSIDE = "outside CLAMATO's frame"
BOX_REDSHIFT = 2.3


def ingest(
    paths: str | Path | Iterable[str | Path],
    *,
    frame: str = "comoving",
    omega_m: float = 0.31,
    hubble: float = 0.7,
    resolution_sigma: float = 0.7,
    continuum_modes: int | None = None,
    box_size: tuple[float, float, float] | None = None,
    box_redshift: float | None = None,
    **cuts: Any,
) -> Sightlines:
    """Read picca's deltas, tables, or CLAMATO's or dachshund's pixels, from files, folders or globs.

    `frame` is "comoving" or "clamato", and `resolution_sigma` is in Mpc/h. `continuum_modes` counts the terms, mean
    then slope, that were fitted out of each forest: by default 2 for picca's files and 0 for others. `cuts` are the
    fields of `Cuts`. dachshund's pixels have no sky position, so they take a `box_size` in Mpc/h and a `box_redshift`.
    `attributes["settings"]` records the pixels and sightlines that each cut removed.
    """
    files, chosen, cosmology = find_files(paths), Cuts(**cuts), Cosmology(omega_m, hubble)
    fixed = ClamatoFrame() if choose("sky frame", frame, FRAMES) == "clamato" else None
    require_positive("resolution_sigma", resolution_sigma, or_zero=True)
    if fixed and omega_m != fixed.omega_m:
        raise InputError(f"omega_m is {omega_m:g}, but CLAMATO's frame has {fixed.omega_m}. Leave out --omega-m.")
    pixels, lines, parts = Counter[str](), Counter[str](), []
    settings = {"files": len(files), **asdict(chosen), "pixels_removed": pixels, "sightlines_removed": lines}
    for done, (path, found) in enumerate(zip(files, _read_ahead(files), strict=True)):
        progress.report("Reading", done / len(files))
        with reading(path):
            if not isinstance(found, Forests):
                if len(files) > 1 or fixed or chosen != Cuts(sigma_floor=chosen.sigma_floor):
                    raise InputError(
                        "dachshund's pixels have no sky position. Ingest them alone, with no cut or frame."
                    )
                attributes = {"continuum_modes": continuum_modes or 0, "settings": settings}
                return _in_box(found, chosen, box_size, box_redshift, cosmology, resolution_sigma, attributes)
            if box_size or box_redshift:
                raise InputError("Its pixels have sky positions. Leave out --box-size and --box-redshift.")
            found = chosen.apply(found, pixels, lines)
        if fixed:
            inside = fixed.to_box(found.columns["ra"], found.columns["dec"], found.redshift, found.line) >= -1e-9
            whole, found = found, found.select(np.asarray(inside.all(axis=1)))
            pixels[OUTSIDE] += len(whole.line) - len(found.line)
            lines[OUTSIDE] += whole.count - found.count
        parts += [found] * bool(found.count)
    progress.report("Reading", 1)
    if not parts:
        raise _nothing_left(files, pixels)
    attributes = {
        "noise_rule": "; ".join(dict.fromkeys(part.noise_rule for part in parts)),
        "blinding": " ".join(sorted({part.blinding for part in parts} - {"none"})) or "none",
        "continuum_modes": max(part.continuum_modes for part in parts) if continuum_modes is None else continuum_modes,
    }
    return place(parts, fixed, cosmology, resolution_sigma, attributes | {"settings": settings})


def find_files(paths: str | Path | Iterable[str | Path]) -> list[Path]:
    """Each file that the paths name, once. A folder stands for its FITS files, or those of its Delta folder."""
    files = []
    for path in map(Path, [paths] if isinstance(paths, str | Path) else paths):
        matches = [path] if path.exists() else map(Path, sorted(glob.glob(os.path.expanduser(path))))  # noqa: PTH111, PTH207
        found = [file for match in matches for file in (_in_folder(match) if match.is_dir() else [match])]
        if not found:
            raise InputError(f"{path} {'holds no FITS files' if path.exists() else 'does not exist'}. Check the path.")
        files += [file for file in found if not file.name.startswith("delta_attributes")]
    if not files:
        raise InputError("There are no pixel files, other than delta_attributes. Give picca's Delta folder.")
    return list({file.resolve(): file for file in files}.values())


def _in_folder(folder: Path) -> list[Path]:
    folder = folder / "Delta" if (folder / "Delta").is_dir() else folder
    return [file for file in sorted(folder.iterdir()) if file.name.lower().endswith(FITS) and file.name[0] != "."]


def _read_ahead(files: Sequence[Path]) -> Iterator[Forests | FloatArray]:
    """Each file's content. Two are read at a time, so that one unpacks while the other is parsed."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(2) as pool:
        waiting = [pool.submit(_read, path) for path in files[:2]]
        for path in files[2:]:
            waiting.append(pool.submit(_read, path))
            yield waiting.pop(0).result()
        yield from (future.result() for future in waiting)


def _read(path: Path) -> Forests | FloatArray:
    """A file's forests, or dachshund's rows of x, y, z, sigma and delta."""
    name = path.name.lower()
    with reading(path):
        if name.endswith(FITS):
            from lyamap.io.picca import read_picca, unpacked

            with unpacked(path) as plain:
                return read_picca(plain) or _table(plain, "fits")
        if name.endswith((*TEXT, ".ecsv")):
            return _table(path, "ascii.csv" if name.endswith(TEXT) else "ascii.ecsv")
        if (columns := sky_columns(rows := read_pixels(path))) is None:
            return rows
        from lyamap.io.forest_table import grouped

        return grouped({"ra": columns[0], "dec": columns[1]}, columns[2], columns[4], columns[3])


def _table(path: Path, kind: str) -> Forests:
    from lyamap.io.forest_table import read_forest_table

    return read_forest_table(path, kind)


def _in_box(
    rows: FloatArray, cuts: Cuts, size: tuple[float, ...] | None, redshift: float | None, cosmology: Cosmology,
    resolution_sigma: float, attributes: dict[str, Any],
) -> Sightlines:  # fmt: skip
    """dachshund's pixels keep their coordinates, unless some are negative."""
    keep = has_data(rows[:, 4], rows[:, 3])
    attributes["settings"]["pixels_removed"][NO_DATA] = int(np.sum(~keep))
    if not keep.any():
        raise InputError("No pixel has a finite delta and a sigma above 0. Check the order of its columns.")
    position, (sigma, delta) = checked("position", rows[keep, :3], CONTRAST, np.float64), rows[keep, 3:].T
    shift = -np.floor(position.min(axis=0).clip(None, 0))
    position, redshift = position + shift, BOX_REDSHIFT if redshift is None else redshift
    require_positive("box_redshift", redshift)
    return Sightlines(
        position,
        delta,
        sigma.clip(cuts.sigma_floor or 0),
        trace_sightlines(position),
        size or tuple(np.ceil(position.max(axis=0)).clip(1)),
        redshift,
        observed_mean_flux(redshift),
        resolution_sigma,
        cosmology,
        attributes={"noise_rule": Forests.noise_rule, "position_shift": shift + 0.0, **attributes},
    )


def _nothing_left(files: Sequence[Path], pixels: Counter[str]) -> InputError:
    source = f"{files[0]}" + f" and {len(files) - 1} more" * (len(files) > 1)
    if not (removed := [(name, count) for name, count in pixels.items() if count]):
        return InputError(f"{source}: there are no pixels. Give a file that holds forests.")
    name, count = removed[-1]
    remedy = {NO_DATA: "Check delta and its noise.", OUTSIDE: "Leave out --frame."}.get(name, "Widen that cut.")
    return InputError(f'{source}: the cut "{name}" removed the last {count} pixels.\n{remedy}')
