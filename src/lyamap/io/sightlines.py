"""The `lyamap-sightlines` format."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from lyamap.core.box import side_lengths
from lyamap.core.grid import require_fields
from lyamap.core.sightlines import PIXEL_ARRAYS, Sightlines
from lyamap.core.sky import Frame, frame_of
from lyamap.core.survey_index import SurveyIndex
from lyamap.io import hdf5
from lyamap.io.output import staged_file

SCALARS = ("box_size", "mean_flux", "resolution_sigma")


def read_sightlines(path: str | Path) -> Sightlines:
    """Read sightlines. Datasets other than the pixels' become `columns`."""
    with hdf5.opened(Path(path), "sightlines") as file:
        pixels, build = _contents(file)
        return build(**hdf5.load(pixels))


def read_geometry(path: str | Path) -> tuple[Frame | None, tuple[float, ...]]:
    """A sightlines file's sky frame, if it has one, and the sides of its box."""
    with hdf5.opened(Path(path), "sightlines") as file:
        frame = frame_of(hdf5.read_header(file)["attributes"])
        return frame, side_lengths(hdf5.attribute(file, "box_size"))


@contextmanager
def indexed_sightlines(path: str | Path) -> Iterator[SurveyIndex]:
    """A sightlines file, held open so that its pixels can be read a few sightlines at a time."""
    with ExitStack() as stack:
        with hdf5.opened(Path(path), "sightlines"):  # only faults of reading get the file's name
            index = SurveyIndex(*_contents(stack.enter_context(h5py.File(path))))
        yield index


def read_span(path: Path, span: slice) -> Sightlines:
    """The survey with only a span of the file's pixels."""
    with hdf5.opened(path, "sightlines") as file:
        pixels, build = _contents(file)
        return build(**{name: values[span] for name, values in pixels.items()})


def span_bounds(path: Path, size: int) -> list[int]:
    """Where to divide a file's pixels into spans of about this size, between whole sightlines.

    A file whose pixels are not in order of their sightlines is one span.
    """
    with hdf5.opened(path, "sightlines") as file:
        pixels = _contents(file)[0]
        index, end = pixels["sightline"], max(map(len, pixels.values()))
        if index.shape != (end,) or index.dtype.kind not in "iu":
            return [0, end]
        bounds = [0]
        for first in range(0, end, size):
            steps = np.diff(index[first : first + size + 1].astype(np.int64))
            if np.any(steps < 0):
                return [0, end]
            if first + size < end and steps.any():
                bounds.append(first + int(np.flatnonzero(steps)[-1]) + 1)
        return [*bounds, end]


def _contents(file: h5py.File) -> tuple[dict[str, h5py.Dataset], Callable[..., Sightlines]]:
    """The pixels' datasets, and a function that makes the survey from their values."""
    arrays = hdf5.datasets(file)
    require_fields(file.filename, arrays, PIXEL_ARRAYS)
    pixels = {name: arrays.pop(name) for name in PIXEL_ARRAYS}
    return pixels, partial(
        Sightlines,
        box_size=hdf5.attribute(file, "box_size"),
        mean_flux=hdf5.number(file, "mean_flux"),
        resolution_sigma=hdf5.number(file, "resolution_sigma"),
        columns=hdf5.load(arrays),
        **hdf5.read_header(file, SCALARS),
    )


def write_sightlines(sightlines: Sightlines, path: Path, overwrite: bool) -> None:
    """Write sightlines."""
    scalars = {name: getattr(sightlines, name) for name in SCALARS}
    pixels = {name: getattr(sightlines, name) for name in PIXEL_ARRAYS}
    attributes = {**sightlines.attributes, **sightlines.sky_attributes(), **scalars}
    arrays = {**sightlines.columns, **pixels}
    header = ("sightlines", sightlines.redshift, sightlines.cosmology, attributes)
    with staged_file(path, overwrite) as scratch:
        hdf5.write_file(scratch, *header, lambda file: file.update(arrays))
