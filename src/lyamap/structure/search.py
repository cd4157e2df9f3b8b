"""The search for voids or clusters in one field, and the three ways to set its thresholds."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.errors import InputError
from lyamap.core.fields import DENSITY
from lyamap.core.grid import Grid
from lyamap.stats.detection import smoothed_inside
from lyamap.structure.fields import filled_contrast, is_flux, require_smoothing, smoothed
from lyamap.structure.sensitivity import expected_rms
from lyamap.structure.spheres import Spheres, covered, find_spheres, neighbourhood

FLUX_VOIDS = (0.192, 0.152)  # the ORCA paper's thresholds in delta, for a seed and for a mean
LEVEL_RATIO = FLUX_VOIDS[1] / FLUX_VOIDS[0]
MOST_TRIES = 14
TOLERANCE = 0.03  # the relative error in the filled volume at which calibration stops


@dataclass(frozen=True, eq=False)
class Found:
    """Spheres, the share of the constrained volume that they fill, and their two `levels`."""

    spheres: Spheres
    filled: float
    levels: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Search:
    """A search for peaks in `height`, which is a field's smoothed contrast times `sign`.

    Holes hold the mean height, `base`. So does the space beyond an open box, unless the search has
    the paper's edges. A density's own values are `zero` + its contrast.
    """

    grid: Grid
    kind: str
    sigma: float
    min_radius: float
    paper_edges: bool
    height: FloatArray
    base: float
    sign: int
    zero: int

    @classmethod
    def of(
        cls, grid: Grid, field: str, kind: str, sigma: float, min_radius: float, paper_edges: bool
    ) -> Search:
        """The search for "voids" or "clusters", after smoothing by `sigma` Mpc/h."""
        require_smoothing(sigma, grid.box)
        sign = 1 if is_flux(grid, field) == (kind == "voids") else -1
        zero = 1 if grid.kind(field) is DENSITY else 0
        height = sign * filled_contrast(grid, field)
        base = float(height.mean(dtype=float))
        if paper_edges or grid.box.periodic or sigma == 0:
            height = smoothed(height, grid.box, sigma)
        else:
            height = smoothed_inside(height - np.float32(base), grid.box, sigma) + np.float32(base)
        if grid.known is not None:
            height = np.where(grid.known, height, np.float32(base))
        return cls(grid, kind, sigma, min_radius, paper_edges, height, base, sign, zero)

    def in_field(self, height: FloatArray | float) -> FloatArray:
        """Heights as values of the field: delta for flux, and rho over its mean for a density."""
        return self.zero + self.sign * np.asarray(height)

    def with_thresholds(self, thresholds: tuple[float, float]) -> Found:
        """The spheres for a seed's and a mean's threshold, in the field's values."""
        seed_level, mean_level = (self.sign * (value - self.zero) for value in thresholds)
        if not (math.isfinite(seed_level) and self.base < mean_level < math.inf):
            raise InputError(
                f"The thresholds are {thresholds[0]:g} and {thresholds[1]:g}, "
                f"so {self.kind} in {self.grid.source} would grow without end.\n"
                f"Give values {'above' if self.sign > 0 else 'below'} the mean, "
                f"{self.in_field(self.base):.3g}."
            )
        return self._find(self.height, self.base, seed_level, mean_level)

    def against_forest(self, mean_level: float) -> Found:
        """The spheres that stand out from what the survey would show of the real forest there.

        `mean_level` is in units of the expected rms. The levels that are returned are heights, for
        a typical place.
        """
        rms = expected_rms(self.grid, self.sigma)
        height = (self.height - np.float32(self.base)) / rms
        if self.kind == "voids":
            seed_level = mean_level / LEVEL_RATIO
            found = self._find(height, 0, seed_level, mean_level)
        else:
            # In a smoothed field, a small cluster's peak hardly rises above its mean.
            seed_level = mean_level
            found = self._about_peaks(self._find(height, 0, seed_level, mean_level), height)
        typical = float(self._usable(rms).mean(dtype=float))
        levels = (self.base + typical * seed_level, self.base + typical * mean_level)
        return Found(found.spheres, found.filled, levels)

    def filling(self, fraction: float) -> Found:
        """The spheres that come nearest to filling this share of the constrained volume."""

        def find(seed_level: float, mean_level: float) -> Found:
            return self._find(self.height, self.base, seed_level, mean_level)

        return _calibrate(self._usable(self.height), self.base, fraction, find)

    def _usable(self, values: FloatArray) -> FloatArray:
        return values if self.grid.known is None else values[self.grid.known]

    def _find(self, height: FloatArray, base: float, seed_level: float, mean_level: float) -> Found:
        box = self.grid.box
        outside = None if self.paper_edges else base
        lowest_seed = max(seed_level, base)
        spheres = find_spheres(height, box, lowest_seed, mean_level, self.min_radius, outside)
        return Found(spheres, self._filled(spheres), (seed_level, mean_level))

    def _about_peaks(self, found: Found, height: FloatArray) -> Found:
        """Only the spheres that hold a peak. The others just fill the flanks of larger ones."""
        from scipy.ndimage import maximum_filter

        box, spheres = self.grid.box, found.spheres
        is_peak = height == maximum_filter(height, 3)
        places = zip((spheres.cells + 0.5) * box.cell_size, spheres.radius, strict=True)
        kept = np.array([neighbourhood(is_peak, box, *place)[1].any() for place in places], bool)
        spheres = Spheres(spheres.cells[kept], spheres.radius[kept])
        return Found(spheres, self._filled(spheres), found.levels)

    def _filled(self, spheres: Spheres) -> float:
        box = self.grid.box
        inside = covered(box, (spheres.cells + 0.5) * box.cell_size, spheres.radius)
        if self.grid.known is not None:
            inside = inside[self.grid.known]
        return int(np.count_nonzero(inside)) / inside.size


def _calibrate(
    height: FloatArray, base: float, fraction: float, find: Callable[[float, float], Found]
) -> Found:
    """The levels, in the paper's ratio, whose spheres come nearest to filling `fraction`.

    The unknown is the `share` of cells above the level for a sphere's mean, to which the filled
    volume is nearly proportional. A step that would leave the bracket bisects it instead.
    """
    if not 0 < fraction <= 0.4:
        raise InputError(
            f"volume_fraction is {fraction:g}. Spheres that do not overlap can fill 0 to about 0.4."
        )
    sample = np.sort(height.ravel()[:: height.size // 500_000 | 1])
    low, high = 0.0, float(np.mean(sample > base))
    share = fraction / 1.5
    errors, tries = [], []
    for _ in range(MOST_TRIES):
        if not low < share < high:
            share = (low + high) / 2
        rank = min(int((1 - share) * len(sample)), len(sample) - 1)
        mean_level = float(sample[rank])
        # A skewed field may have no cell at the seed's level, which is then halfway to the top.
        halfway = (mean_level + float(sample[-1])) / 2
        seed_level = min(base + (mean_level - base) / LEVEL_RATIO, halfway)
        tries.append(find(seed_level, mean_level))
        filled = tries[-1].filled
        errors.append(abs(filled / fraction - 1))
        if filled < fraction:
            low = share
        else:
            high = share
        if errors[-1] <= TOLERANCE or high - low < 1e-3 * high:
            break
        share *= min(fraction / max(filled, 1e-9), 2)
    return tries[errors.index(min(errors))]
