"""Real pipelines' conventions for noise, and the check on them from the pixels' own scatter."""

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from helpers import CASES
from scipy.ndimage import gaussian_filter1d

import lyamap
from lyamap.report.describe import describe_ingestion

SIGMAS = np.array([0.1, 0.25, 0.5, 1.0])


def median_sigmas(survey):
    return [np.median(part) for part in np.array_split(survey.sigma, 4)]


def test_qsonics_ivar_is_in_units_of_delta():
    assert lyamap.ingest(CASES / "qsonic_delta.fits").sigma == pytest.approx(0.5)


def test_desis_weights_are_fitted_and_reported():
    survey = lyamap.ingest(CASES / "desi_weights_delta.fits")
    assert survey.sigma == pytest.approx(SIGMAS.repeat(3000), rel=0.2)
    assert "7.5 times the forest's variance" in describe_ingestion(survey)


@pytest.mark.parametrize(("factor", "slope"), [(0, 3.8), (1, 3.8), (3, 3.8), (7.5, 3.0), (20, 3.8)])
@pytest.mark.parametrize("smoothing", [1.5, 4])
def test_any_multiple_of_the_forests_variance_in_the_weights(tmp_path, factor, slope, smoothing):
    rng, wavelength = np.random.default_rng(0), 3700 + 0.8 * np.arange(700)
    growth = wavelength / 1215.67 / 3.25
    hdus = [fits.PrimaryHDU()]
    for number, sigma in enumerate(SIGMAS.repeat(10)):
        forest = gaussian_filter1d(rng.standard_normal(700), smoothing, mode="wrap")
        delta = forest / forest.std() * np.sqrt(0.065 * growth**3.8) + rng.normal(0, sigma, 700)
        weight = 1 / (sigma**2 + factor * 0.065 * growth**slope)
        table = Table({"LAMBDA": wavelength, "DELTA": delta, "WEIGHT": weight})
        hdus.append(
            fits.BinTableHDU(
                table.as_array(),
                fits.Header({"RA": 1e-3 * number, "DEC": 0, "Z": 2.6, "LOS_ID": number}),
            )
        )
    fits.HDUList(hdus).writeto(tmp_path / "delta-1.fits")
    assert median_sigmas(lyamap.ingest(tmp_path)) == pytest.approx(SIGMAS, rel=0.15)


def test_the_scatter_shows_a_sigma_that_is_stated_too_low(tmp_path):
    rng = np.random.default_rng(0)
    delta = 0.4 * np.sin(np.arange(4000) / 5) + rng.normal(0, 0.5, 4000)
    rows = {
        "ra": np.arange(4000) // 400 / 100,
        "dec": 0 * delta,
        "z": 2.2 + np.arange(4000) % 400 / 2000,
    }
    Table(rows | {"delta": delta, "sigma": 0 * delta + 0.25}).write(tmp_path / "pixels.csv")
    assert lyamap.ingest(tmp_path / "pixels.csv").attributes["scatter_over_sigma"] == pytest.approx(
        2, rel=0.1
    )
