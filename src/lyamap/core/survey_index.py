"""Where each sightline's pixels are stored, so that a part of a huge survey can be read alone."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import IntArray
from lyamap.core.sightlines import PIXEL_ARRAYS, SPACING_SAMPLE, Sightlines

PAGE = 512  # pixels; a sightline is looked up by the pages that it touches
BLOCK = 512 * PAGE  # pixels that are read at once


class SurveyIndex:
    """A survey whose pixel `arrays` stay where they are, in memory or in an open file.

    `build` makes `Sightlines` from such arrays, given by name. The `outline` is the survey with
    only the two ends of each sightline, and `counts` holds the number of pixels on each.
    """

    def __init__(self, arrays: Mapping[str, Any], build: Callable[..., Sightlines]) -> None:
        self._arrays, self._build = arrays, build
        self.pixels = max(len(array) for array in arrays.values())
        stride = max(1, self.pixels // SPACING_SAMPLE)
        ends, indices, counts, pages, sample, lengths = [], [], [], [], [], []
        for start in range(0, max(self.pixels, 1), BLOCK):
            part = build(**self._rows(start, start + BLOCK))
            ends.append(part.ends.reshape(-1, 3))
            indices.append(part.indices)
            counts.append(np.bincount(part.line))
            page = np.arange(len(part.line)) // PAGE
            page, line = np.divmod(np.unique(page * part.count + part.line), part.count)
            pages.append(np.stack([page + start // PAGE, part.indices[line]]))
            sample.append(part.position[-start % stride :: stride].copy())
            lengths.append(part.pixel_length)
        index = np.concatenate(indices).repeat(2)
        blank = {"delta": np.zeros(len(index)), "sigma": np.ones(len(index))}
        outline = build(position=np.concatenate(ends), sightline=index, **blank)
        scales = outline.spacing_among(np.concatenate(sample)), float(np.median(lengths))
        self.outline = replace(outline, scales=outline.scales or scales)
        self.counts = np.bincount(outline.line[::2], np.concatenate(counts)).astype(np.int64)
        self._page, on_page = np.concatenate(pages, axis=1)
        self._line_on_page = np.searchsorted(outline.indices, on_page)

    @classmethod
    def of(cls, survey: Sightlines) -> SurveyIndex:
        """The index of a survey in memory."""
        return cls({name: getattr(survey, name) for name in PIXEL_ARRAYS}, partial(replace, survey))

    def read(self, lines: IntArray) -> Sightlines:
        """Some of the `outline`'s sightlines, with all their pixels."""
        is_wanted = np.zeros(self.outline.count, bool)
        is_wanted[lines] = True
        wanted = self.outline.indices[is_wanted]
        pages = np.unique(self._page[is_wanted[self._line_on_page]])
        breaks = (np.diff(pages) > 1) | (pages[1:] * PAGE % BLOCK == 0)
        pieces = []
        for run in np.split(pages, np.flatnonzero(breaks) + 1):
            rows = self._rows(run[0] * PAGE, (run[-1] + 1) * PAGE)
            index = rows["sightline"]
            keep = wanted.take(np.searchsorted(wanted, index), mode="clip") == index
            pieces.append({name: values[keep] for name, values in rows.items()})
        joined = {name: np.concatenate([one[name] for one in pieces]) for name in PIXEL_ARRAYS}
        return self._build(**joined, scales=self.outline.scales)

    def _rows(self, start: int, stop: int) -> dict[str, NDArray[Any]]:
        return {name: array[start:stop] for name, array in self._arrays.items()}
