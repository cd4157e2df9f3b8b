"""The record of what was wrong with a survey's data, which adds up over the parts of a map."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.sightlines import Sightlines
from lyamap.tomography.ordered import Mask

REASONS = (
    "kept",
    "no data",
    "masks",
    "sky lines",
    "outliers",
    "bad stretches",
    "absorbers",
    "bad sightlines",
)
RANGED = {"sky lines": 2.0, "bad stretches": 20.0}  # and the pixel lengths that part two of them


@dataclass(frozen=True, eq=False)
class Findings:
    """Of so many `pixels`, the number `left_out` for each reason, and what was `learned`.

    `ranges` has rows of the nearest and furthest depth, in Mpc/h, for the reasons that take out
    whole wavelengths. `absorbers` has rows of a sightline's index, a depth and log10 N_HI.
    """

    pixels: int
    left_out: Mapping[str, int]
    ranges: Mapping[str, FloatArray]
    absorbers: FloatArray
    bad_sightlines: IntArray
    learned: Mapping[str, float]

    @classmethod
    def of(
        cls,
        survey: Sightlines,
        reason: NDArray[np.uint8],
        own: Mask,
        absorbers: FloatArray | None = None,
        learned: Mapping[str, float] | None = None,
    ) -> Findings:
        """The findings on the sightlines marked as `own`, from each pixel's place in `REASONS`."""
        is_own = own[survey.line]
        reason = reason * is_own
        counts = np.bincount(reason[reason > 0], minlength=len(REASONS)).tolist()
        left_out = {name: count for name, count in zip(REASONS, counts, strict=True) if count}
        ranges = {}
        for name in RANGED.keys() & left_out:
            depth = np.sort(survey.depth()[reason == REASONS.index(name)])
            gaps = np.flatnonzero(np.diff(depth) > RANGED[name] * survey.pixel_length)
            ranges[name] = np.array([part[[0, -1]] for part in np.split(depth, gaps + 1)])
        rows = np.zeros((0, 3)) if absorbers is None else absorbers
        rows = rows[own[rows[:, 0].astype(int)]]
        rows[:, 0] = survey.indices[rows[:, 0].astype(int)]
        bad = np.unique(survey.sightline[reason == REASONS.index("bad sightlines")])
        return cls(int(is_own.sum()), left_out, ranges, rows, bad, learned or {})

    @classmethod
    def combined(cls, parts: Sequence[Findings]) -> Findings:
        """The findings of a whole survey. What was learned is averaged over the pixels."""
        left_out = sum((Counter(part.left_out) for part in parts), Counter[str]())
        ranges = {
            name: _union(np.concatenate([p.ranges[name] for p in parts if name in p.ranges]))
            for name in RANGED
            if name in left_out
        }
        learned = {}
        for name in dict.fromkeys(name for part in parts for name in part.learned):
            known = [part for part in parts if name in part.learned]
            weights = [part.pixels + 1e-9 for part in known]
            learned[name] = float(np.average([p.learned[name] for p in known], weights=weights))
        return cls(
            sum(part.pixels for part in parts),
            {name: left_out[name] for name in REASONS if name in left_out},
            ranges,
            np.concatenate([part.absorbers for part in parts]),
            np.concatenate([part.bad_sightlines for part in parts]),
            learned,
        )

    def attributes(self, survey: Sightlines) -> dict[str, Any]:
        """The findings as a map's attributes. On the sky, depths become redshifts."""

        def placed(depth: FloatArray) -> FloatArray:
            return survey.frame.redshift_at_depth(depth) if survey.frame else depth

        report: dict[str, Any] = {"pixels": self.pixels, "left_out": dict(self.left_out)}
        report["coordinate"] = "redshift" if survey.frame else "depth"
        for name in RANGED:
            rows = self.ranges.get(name, np.zeros((0, 2)))
            report[name.replace(" ", "_")] = placed(rows).round(4).tolist()
        report["absorbers"] = len(self.absorbers)
        report["bad_sightlines"] = np.sort(self.bad_sightlines).tolist()
        attributes: dict[str, Any] = {"data_report": {**report, **self.learned}}
        if len(self.absorbers):
            line, depth, log_column = self.absorbers.T
            attributes["absorbers"] = np.column_stack([line, placed(depth), log_column])
        return attributes


def _union(ranges: FloatArray) -> FloatArray:
    """Ranges in order, with those that overlap joined."""
    starts, stops = np.sort(ranges, axis=0).T
    gaps = np.flatnonzero(starts[1:] > stops[:-1])
    return np.column_stack([starts[np.append(0, gaps + 1)], stops[np.append(gaps, -1)]])
