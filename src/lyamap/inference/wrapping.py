"""Surveys of whole periodic simulations, in which what lies beyond a face is known too."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.grid import Grid
from lyamap.core.sightlines import Sightlines
from lyamap.inference.inputs import CLOSEST
from lyamap.numerics.separable import resampling
from lyamap.tomography.cleaning import Cleaning
from lyamap.tomography.reconstruct import reconstruct

MARGIN = 3.0  # spacings, out to which the sightlines are repeated beyond each face
DETAIL = 2.0  # cells; broader structure is left out of the comparison, since it agrees by chance
DETECTION = 2.8  # errors, by which opposite faces must be alike


def faces_join(flux_map: Grid) -> bool:
    """Whether a map's opposite faces show the same structure, as only a simulation's can."""
    is_filled = flux_map.known is None or flux_map.known.mean() > 0.9
    if flux_map.frame or not is_filled or min(flux_map.box.shape) < 8:
        return False
    likeness = np.array([_likeness(flux_map["delta_flux"], axis) for axis in range(3)])
    return bool(likeness.sum() / np.sqrt(3) > DETECTION)


def _likeness(delta: FloatArray, axis: int) -> float:
    """The correlation of two opposite faces, over its scatter when one is slid across the other.

    Along the line of sight, the faces' own sightlines would agree through their continuum errors.
    Each row's mean along the axis is therefore taken out.
    """
    from scipy.ndimage import gaussian_filter

    rows = np.moveaxis(delta - delta.mean(axis, keepdims=True), axis, 0)
    first, last = (np.fft.rfft2(face - gaussian_filter(face, DETAIL)) for face in rows[[0, -1]])
    correlation = np.fft.irfft2(first * last.conj(), rows.shape[1:])
    return float(correlation[0, 0] / (correlation.std() + 1e-30))


def wrapped(flux_map: Grid, sightlines: Sightlines, **cleaning: Any) -> Grid:
    """The map in a periodic box, solved again with the pixels that lie beyond each face."""
    box, settings = flux_map.box, flux_map.attributes["settings"]
    scales = (max(sightlines.spacing, CLOSEST), sightlines.pixel_length)
    survey, _ = Cleaning.of(None, **cleaning)(replace(sightlines, scales=scales).distinct())
    cells = np.minimum(np.ceil(MARGIN * scales[0] / np.array(box.cell_size)), box.shape)
    survey = _repeated(survey, cells * box.cell_size, settings.get("sigma_floor", 0))
    prior = {name: settings[name] for name in ("amplitude", "sightline_power")}
    larger = reconstruct(survey, cell=min(box.cell_size), clean=False, **prior)
    own = replace(box, origin=tuple((cells * box.cell_size).tolist()))
    fields = {**flux_map.fields, "delta_flux": resampling(larger.box, own)(larger["delta_flux"])}
    return replace(flux_map, box=replace(box, periodic=True), fields=fields)


def _repeated(survey: Sightlines, margin: FloatArray, sigma_floor: float) -> Sightlines:
    """The survey and its images, in a box that is larger by a `margin` on every side."""
    size = np.array(survey.box_size)
    lines = int(survey.sightline.max()) + 1
    pixels, positions, indices = [], [], []
    for number, shift in enumerate(itertools.product((-1, 0, 1), repeat=3)):
        position = survey.position + shift * size + margin
        inside = np.flatnonzero(np.all((position >= 0) & (position <= size + 2 * margin), axis=1))
        pixels.append(inside)
        positions.append(position[inside])
        # Images along the line of sight carry on the same sightline, with the same continuum.
        indices.append(survey.sightline[inside] + lines * (number // 3))
    source = np.concatenate(pixels)
    return replace(
        survey,
        position=np.concatenate(positions),
        delta=survey.delta[source],
        sigma=survey.sigma[source].clip(sigma_floor),
        sightline=np.concatenate(indices),
        box_size=tuple(size + 2 * margin),
        columns={name: np.concatenate([rows[:lines]] * 9) for name, rows in survey.columns.items()},
    )
