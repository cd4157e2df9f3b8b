"""How the forest's signal grows with redshift across a survey on the sky."""

from dataclasses import replace

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.sightlines import Sightlines
from lyamap.forest.fits import observed_mean_flux, power_growth


def without_evolution(sightlines: Sightlines) -> Sightlines:
    """The survey with the signal's growth divided out, so that one prior serves every redshift."""
    frame = sightlines.frame
    if not frame:
        return sightlines
    gain = np.sqrt(power_growth(frame.redshift(*sightlines.position.T), sightlines.redshift))
    scales = (sightlines.spacing, sightlines.pixel_length)
    return replace(
        sightlines, delta=sightlines.delta / gain, sigma=sightlines.sigma / gain, scales=scales
    )


def evolution(sightlines: Sightlines, box: Box) -> tuple[FloatArray, FloatArray]:
    """In each cell, the signal's relative amplitude, and the delta at which the flux is 1.

    The amplitude is over that at the survey's mean redshift. Both vary only on the sky.
    """
    gain = np.ones(1, np.float32)
    mean_flux = np.full(1, sightlines.mean_flux, np.float32)
    if sightlines.frame:
        redshift = sightlines.frame.cell_redshifts(box)
        gain = np.sqrt(power_growth(redshift, sightlines.redshift))
        usual = observed_mean_flux(sightlines.redshift)
        depth_ratio = float(np.log(sightlines.mean_flux) / np.log(usual))
        mean_flux = np.maximum(observed_mean_flux(redshift) ** depth_ratio, 1e-6)
    return gain, 1 / mean_flux - np.float32(1 + 3e-7)
