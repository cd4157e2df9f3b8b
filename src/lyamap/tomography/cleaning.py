"""Learn what is wrong with a survey's data, and mend it or leave it out."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.errors import InputError
from lyamap.core.forests import is_possible
from lyamap.core.sightlines import Sightlines
from lyamap.tomography import absorbers as damped
from lyamap.tomography.continuum_fit import Trend, bad_stretches, continuum_errors, mean_flux_trend
from lyamap.tomography.findings import REASONS, Findings
from lyamap.tomography.masks import Columns, listed_absorbers, masked
from lyamap.tomography.noise_fit import noise_scale
from lyamap.tomography.ordered import Mask, OrderedPixels
from lyamap.tomography.prior import ForestSpectrum
from lyamap.tomography.solvers import Noise
from lyamap.tomography.spikes import OUTLIER, roughness, sky_lines, unphysical

BATCH_PIXELS = 1_000_000  # a larger survey is cleaned in strips
NO_DATA_SIGMA = 1e6  # a pixel with more noise only marks a gap
MOST_IMPOSSIBLE = 0.9  # the share of pixels, beyond which the rest are not deltas either
MANY_OUTLIERS = 0.005  # the share from which they hide each other, and are sought again
MOST_TROUGHS = 0.5  # the share of a sightline, beyond which three or more troughs condemn it


@dataclass(frozen=True, eq=False)
class Cleaning:
    """How a survey is cleaned: by a user's `masks` and `absorbers`, and by what it `learns`."""

    learns: bool
    masks: Columns | None = None
    absorbers: Columns | None = None

    @classmethod
    def of(
        cls,
        method: str | None,
        clean: bool | None,
        masks: Columns | None,
        absorbers: Columns | None,
    ) -> Cleaning:
        """The cleaning for `reconstruct`'s arguments. The published methods take data as given."""
        is_default = method is None or str(method).strip().lower() == "matched"
        return cls(is_default if clean is None else clean, masks, absorbers)

    @property
    def is_idle(self) -> bool:
        """Whether it leaves the data as they are."""
        return not self.learns and self.masks is None and self.absorbers is None

    def bytes_for(self, pixels: int) -> float:
        """The memory that cleaning takes at its peak, with the survey and its copy."""
        return 0.0 if self.is_idle else 120.0 * pixels + 200.0 * min(pixels, BATCH_PIXELS)

    def __call__(self, survey: Sightlines, own: Mask | None = None) -> tuple[Sightlines, Findings]:
        """The pixels that are left, with their values mended, and what was found.

        The findings cover only the sightlines that `own` marks, by default all.
        """
        own = np.ones(survey.count, bool) if own is None else own
        reason = np.zeros(len(survey.delta), np.uint8)
        if self.is_idle:
            return survey, Findings.of(survey, reason, own)
        survey = survey.with_scales()
        batches = math.ceil(len(survey.delta) / BATCH_PIXELS)
        trend = None
        if batches > 1 and self.learns:  # one mean flux for all, so that the strips join
            trend = self._cleaned(survey.select(survey.line % batches == 0), None).trend

        delta, sigma = survey.delta.copy(), survey.sigma.copy()
        columns: dict[str, FloatArray] = {}
        found = []
        for rows in _strips(survey, batches):
            part = survey if batches == 1 else survey.select(rows)
            work = self._cleaned(part, trend)
            reason[rows] = work.reason
            kept = rows[work.pixels.index]
            delta[kept], sigma[kept] = work.pixels.delta, work.pixels.sigma
            lines = np.searchsorted(survey.indices, part.indices)
            for name, values in work.columns.items():
                columns.setdefault(name, np.zeros(survey.count))[lines] = values
            found.append(Findings.of(part, work.reason, own[lines], work.absorbers, work.learned))
        findings = Findings.combined(found)
        if reason.all():
            raise NothingLeft(survey.source, findings)
        attributes = {**survey.attributes, **findings.learned}
        mended = replace(
            _with_columns(survey, columns), delta=delta, sigma=sigma, attributes=attributes
        )
        return mended.select(reason == 0) if reason.any() else mended, findings

    def _cleaned(self, survey: Sightlines, trend: Trend | None) -> _Work:
        spectrum = ForestSpectrum(survey.redshift, survey.mean_flux)
        work = _Work(OrderedPixels.of(survey, spectrum))
        with suppress(_Emptied):
            if self.masks is not None:
                work.drop(masked(work.pixels, self.masks), "masks")
            if self.absorbers is not None:
                work.remove(listed_absorbers(survey, self.absorbers))
            if self.learns:
                work.mend_narrow_faults()
                work.mend_broad_faults(trend)
        return work


def _with_columns(survey: Sightlines, columns: dict[str, FloatArray]) -> Sightlines:
    """The survey with more columns, which are given for the sightlines that have pixels."""
    if not columns:
        return survey
    if not survey.columns:  # its indices may then be IDs, too large to be rows
        return replace(survey, sightline=survey.line, columns=columns)
    rows = np.searchsorted(survey.indices, np.arange(survey.indices[-1] + 1))
    added = {name: values[rows] for name, values in columns.items()}
    return replace(survey, columns={**survey.columns, **added})


def _strips(survey: Sightlines, count: int) -> Iterator[IntArray]:
    """The pixels in each of about `count` strips of whole sightlines."""
    order = np.argsort(survey.transverse[:, 0], kind="stable")
    before = np.cumsum(np.bincount(survey.line)[order]) - 1
    strip = np.empty(survey.count, np.int32)
    strip[order] = before * count // len(survey.delta)
    for number in np.unique(strip):
        yield np.flatnonzero((strip == number)[survey.line])


class NothingLeft(InputError):
    """Cleaning has removed every pixel, for the reasons in its `findings`."""

    def __init__(self, source: str, findings: Findings) -> None:
        super().__init__(
            f"No pixel of {source} is left after leaving out: {', '.join(findings.left_out)}.\n"
            "Check that delta is F / mean F - 1 and that sigma is its noise, and check any "
            "`masks`. `clean=False` maps the data as they are."
        )
        self.findings = findings


class _Emptied(Exception):
    """A strip has no pixel left to check."""


class _Work:
    """The pixels that are left so far, and the record of the others."""

    def __init__(self, pixels: OrderedPixels) -> None:
        self.pixels = pixels
        self.survey = pixels.survey
        self.reason = np.zeros(len(pixels.delta), np.uint8)
        self.columns: dict[str, FloatArray] = {}
        self.absorbers = np.zeros((0, 3))
        self.trend: Trend | None = None
        self.learned: dict[str, float] = {}

    def drop(self, bad: Mask, reason: str) -> None:
        self.reason[self.pixels.index[bad]] = REASONS.index(reason)
        self.pixels = self.pixels.without(bad)
        if bad.all():
            raise _Emptied

    def remove(self, absorbers: damped.Absorbers) -> None:
        """Mask the absorbers' cores, and give back the light that their wings took."""
        if len(absorbers.line):
            passed = damped.transmission(self.pixels, absorbers)
            self.pixels = self.pixels.divided_by(np.maximum(passed, damped.CORE))
            self.drop(passed < damped.CORE, "absorbers")
            rows = np.column_stack([absorbers.line, absorbers.depth, absorbers.log_column])
            self.absorbers = np.concatenate([self.absorbers, rows])

    def mend_narrow_faults(self) -> None:
        """Pixels that hold no data, sky lines, outliers and the scale of the noise."""
        pixels = self.pixels
        mean_flux = np.maximum(self.survey.mean_flux**pixels.growth, 0.01)
        has_data = is_possible(pixels.delta, pixels.sigma, mean_flux)
        is_gap = pixels.sigma > NO_DATA_SIGMA
        if np.sum(~has_data) > MOST_IMPOSSIBLE * len(has_data):
            has_data[:] = False
        self.drop(~has_data | is_gap, "no data")
        self._remove_fitted_modes()
        rough = roughness(self.pixels)
        on_lines = sky_lines(self.pixels, rough)
        self.drop(on_lines, "sky lines")
        is_wild = abs(rough[~on_lines]) > OUTLIER
        self.drop(is_wild, "outliers")
        if is_wild.mean() > MANY_OUTLIERS:
            self.drop(abs(roughness(self.pixels)) > OUTLIER, "outliers")
        noise = noise_scale(self.pixels)
        self.pixels = replace(self.pixels, sigma=self.pixels.sigma * noise.each)
        self.drop(noise.broken[self.pixels.line], "bad sightlines")
        self.drop(unphysical(self.pixels), "outliers")
        self.learned["noise_scale"] = noise.overall

    def mend_broad_faults(self, trend: Trend | None) -> None:
        """Bad stretches, absorbers, bad sightlines, the mean flux and the continuum."""
        self.drop(bad_stretches(self.pixels), "bad stretches")
        stated = self.survey.columns.get("continuum_sigma")
        if stated is not None:  # a column of zeros says that they are unknown
            stated = np.ravel(stated)[self.survey.indices].astype(float) if stated.any() else None
        found = damped.find_absorbers(self.pixels, stated)
        dark = self._mostly_troughs(found)
        self.drop(dark[self.pixels.line], "bad sightlines")
        self.remove(found.select(~dark[found.line]))

        errors = continuum_errors(self.pixels, stated)
        self.drop(errors.far_off[self.pixels.line], "bad sightlines")
        self.trend = trend or mean_flux_trend(self.pixels, errors.offset)
        offset = self.trend(self.pixels.depth)
        self.pixels = self.pixels.divided_by(1 + offset)
        self.learned["mean_flux_error"] = float(offset.mean())
        self.learned["mean_flux_sigma"] = self.trend.sigma
        self.learned["mean_flux_drift"] = float(np.ptp(offset))
        if stated is None:
            errors = continuum_errors(self.pixels, None)
            self._add_column("continuum_sigma", errors.offset)
            self._add_column("continuum_wander", errors.wander)

    def _remove_fitted_modes(self) -> None:
        """A mean or slope that the continuum fit is said to have removed must not sway a check."""
        if self.survey.continuum_modes:
            survey = self.survey.select(self.pixels.index)
            sigma = np.sqrt(self.pixels.sigma**2 + self.pixels.forest_variance([1]))
            delta = Noise(survey, sigma).whiten(self.pixels.delta) * sigma
            self.pixels = replace(self.pixels, delta=delta)

    def _mostly_troughs(self, found: damped.Absorbers) -> Mask:
        count = self.survey.count
        many = np.bincount(found.line, minlength=count) >= 3
        if not many.any():
            return many
        in_cores = self.pixels.line_sums(damped.transmission(self.pixels, found) < damped.CORE)
        return many & (in_cores > MOST_TROUGHS * np.bincount(self.pixels.line, minlength=count))

    def _add_column(self, name: str, values: FloatArray) -> None:
        self.learned[name] = float(np.median(values[self.pixels.line]))
        if values.any():
            self.columns[name] = values
