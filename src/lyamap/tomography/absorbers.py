"""Damped and sub-damped absorbers: finding them, masking their cores, and correcting their wings.

An absorber darkens one sightline, where a protocluster darkens its neighbours too.
"""

import math
from dataclasses import dataclass

import numpy as np

from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.cosmology import LIGHT_SPEED, LYMAN_ALPHA
from lyamap.forest.fits import WING
from lyamap.numerics.threads import compiled, over_range
from lyamap.tomography.ordered import Mask, OrderedPixels, Stretches

COLUMNS = np.arange(19.5, 22.1, 0.25)  # log10 of the column densities that are searched for
CORE = 0.8  # the transmission below which pixels are masked
STEP = 1.5  # Mpc/h between the places that are searched
WINDOW, LEAST_WINDOW = 4.0, 16.0  # half-widths, and Mpc/h, over which a profile is fitted
CONTINUUM_SIGMA = 0.2  # the freedom of the continuum about a candidate, if no error is stated
MEAN_FLUX_SIGMA = 0.05  # added to a stated one
DARK_SIGMA = 0.05  # the error of the flux's zero
THRESHOLD = 8.0  # in the logarithm of the likelihood ratio
NEIGHBOURS, NEIGHBOUR_REACH = 8, 4.0  # sightlines, within so many Mpc/h
DOUBLING = -0.2  # the neighbours' delta at which a trough needs twice that, to be an absorber
UNSEEN = -0.15  # what they are taken to show if there are none, since troughs lie in dense places
SHARED = -0.4  # and below which it is always taken for real structure


@dataclass(frozen=True, eq=False)
class Absorbers:
    """Absorbers on the sightlines `line`, at a `depth` in Mpc/h, with log10 of N_HI in cm^-2."""

    line: IntArray
    depth: FloatArray
    log_column: FloatArray

    def select(self, keep: Mask) -> Absorbers:
        """Only those in this mask."""
        return Absorbers(self.line[keep], self.depth[keep], self.log_column[keep])


def half_width(pixels: OrderedPixels, log_column: FloatArray) -> FloatArray:
    """The distance from an absorber, in Mpc/h, at which its optical depth is 1.

    It changes as (1 + z)^-0.5, so the survey's own redshift serves for all.
    """
    survey = pixels.survey
    velocity = LIGHT_SPEED * np.sqrt(WING * 10.0**log_column) / LYMAN_ALPHA
    return velocity * survey.cosmology.length_per_velocity(survey.redshift)


def transmission(pixels: OrderedPixels, absorbers: Absorbers) -> FloatArray:
    """The share of each pixel's light that passes the absorbers' damping wings."""
    optical_depth = np.zeros(len(pixels.delta))
    starts = np.searchsorted(pixels.line, absorbers.line)
    stops = np.searchsorted(pixels.line, absorbers.line, "right")
    widths = half_width(pixels, absorbers.log_column)
    for start, stop, depth, width in zip(starts, stops, absorbers.depth, widths, strict=True):
        optical_depth[start:stop] += width**2 / ((pixels.depth[start:stop] - depth) ** 2 + 1e-6)
    return np.exp(-optical_depth)


def find_absorbers(pixels: OrderedPixels, stated: FloatArray | None) -> Absorbers:
    """The troughs that a damped profile fits far better than the forest does.

    `stated` holds each sightline's continuum error, if the survey gives them.
    """
    freedom = np.full(pixels.survey.count, CONTINUUM_SIGMA)
    if stated is not None:
        freedom = np.hypot(stated, MEAN_FLUX_SIGMA)
    stretches = pixels.stretches(max(STEP, pixels.survey.pixel_length))
    widths = half_width(pixels, COLUMNS)
    bounds = np.searchsorted(stretches.line, np.arange(pixels.survey.count + 1))
    odds = np.zeros(len(stretches.mean))
    best = np.zeros(len(odds), np.int64)
    data = (stretches.depth, 1 + stretches.mean, stretches.noise, stretches.forest)
    over_range(_search, len(bounds) - 1, bounds, *data, freedom, widths, odds, best)

    found: list[int] = []
    taken = np.zeros(len(odds), bool)
    candidates = np.flatnonzero(odds > THRESHOLD)
    for place in candidates[np.argsort(-odds[candidates], kind="stable")]:
        if not taken[place]:
            own = slice(*bounds[stretches.line[place] + np.arange(2)])
            apart = abs(stretches.depth[own] - stretches.depth[place])
            taken[own] |= apart < 2 * widths[best[place]] + widths[best[own]]
            found.append(place)
    places = np.sort(np.array(found, int))
    absorbers = Absorbers(stretches.line[places], stretches.depth[places], COLUMNS[best[places]])
    beside = _neighbours_delta(pixels, stretches, bounds, absorbers)
    needed = THRESHOLD * (1 + (beside / DOUBLING).clip(0) ** 2)
    return absorbers.select((odds[places] > needed) & (beside > SHARED))


@compiled
def _search(
    start: int,
    stop: int,
    bounds: IntArray,
    depth: FloatArray,
    flux: FloatArray,
    noise: FloatArray,
    forest: FloatArray,
    freedom: FloatArray,
    widths: FloatArray,
    odds: FloatArray,
    best: IntArray,
) -> None:
    """At each dark place, the best width and its log likelihood ratio against the plain forest.

    Both hypotheses have a free continuum. An absorber dims the forest's variance with the flux.
    """
    for line in range(start, stop):
        first, last = bounds[line], bounds[line + 1]
        for centre in range(first, last):
            near = range(max(centre - 1, first), min(centre + 2, last))
            light = weight = 0.0
            for n in near:
                light += flux[n] / (noise[n] + DARK_SIGMA**2)
                weight += 1 / (noise[n] + DARK_SIGMA**2)
            if light / weight > min(0.1 + 2 / math.sqrt(weight), 0.45):
                continue
            for number, width in enumerate(widths):
                reach = max(WINDOW * width, LEAST_WINDOW)
                low = centre
                while low > first and depth[centre] - depth[low - 1] < reach:
                    low -= 1
                gain = pull = stiffness = plain_pull = plain_stiffness = 0.0
                for n in range(low, last):
                    apart = depth[n] - depth[centre]
                    if apart > reach:
                        break
                    passed = math.exp(-(width**2) / (apart**2 + 1e-6))
                    plain = 1 / (noise[n] + DARK_SIGMA**2 + forest[n])
                    dimmed = 1 / (noise[n] + DARK_SIGMA**2 + forest[n] * passed**2)
                    gain += plain * (flux[n] - 1) ** 2 - dimmed * (flux[n] - passed) ** 2
                    gain += math.log(dimmed / plain)
                    pull += dimmed * passed * (flux[n] - passed)
                    stiffness += dimmed * passed**2
                    plain_pull += plain * (flux[n] - 1)
                    plain_stiffness += plain
                stiffness += freedom[line] ** -2
                plain_stiffness += freedom[line] ** -2
                gain += pull**2 / stiffness - plain_pull**2 / plain_stiffness
                gain += math.log(plain_stiffness / stiffness)
                if gain / 2 > odds[centre]:
                    odds[centre], best[centre] = gain / 2, number
                elif gain / 2 < odds[centre] - THRESHOLD:  # wider profiles will fit worse still
                    break


def _neighbours_delta(
    pixels: OrderedPixels, stretches: Stretches, bounds: IntArray, absorbers: Absorbers
) -> FloatArray:
    """The mean delta of the sightlines beside each trough."""
    beside = np.full(len(absorbers.line), UNSEEN)
    if not len(beside):
        return beside
    from scipy.spatial import KDTree

    across = pixels.survey.transverse
    apart, others = KDTree(across).query(across[absorbers.line], NEIGHBOURS + 1)
    weight = 1 / (stretches.noise + stretches.forest)
    for n, width in enumerate(half_width(pixels, absorbers.log_column)):
        lines = others[n][(apart[n] < NEIGHBOUR_REACH) & (others[n] != absorbers.line[n])]
        if len(lines):
            near = np.concatenate([np.arange(bounds[line], bounds[line + 1]) for line in lines])
            near = near[abs(stretches.depth[near] - absorbers.depth[n]) < max(width, STEP)]
            if len(near):
                beside[n] = np.average(stretches.mean[near], weights=weight[near])
    return beside
