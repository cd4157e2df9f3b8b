import numpy as np
import pytest
from helpers import sky_rows

from lyamap import InputError


def test_cuts_remove_what_they_say(ingested):
    rows = sky_rows(ra=0)
    rows["z_qso"] = 2.8
    survey = ingested(
        rows, ra=(359.8, 0.3), redshift=(2.26, 3), rest_wavelength=(1040, 1080), sigma_floor=0.3
    )
    area = (rows["ra"] > 359.8) | (rows["ra"] < 0.3)
    keep = area & (rows["redshift"] >= 2.26) & (1215.67 * (1 + rows["redshift"]) / 3.8 <= 1080)
    assert np.allclose(survey.delta, rows["delta"][keep]) and np.allclose(
        survey.sigma, rows["sigma"][keep].clip(0.3)
    )
    removed = survey.attributes["settings"]["pixels_removed"]
    assert removed["ra 359.8 0.3"] == np.sum(~area) and sum(removed.values()) == np.sum(~keep)
    # Pixels are 4.1 Angstrom wide and the mean flux is 0.82, so S/N = 2 is a sigma of 0.3.
    assert ingested(rows, snr_min=2).count == np.sum(rows["sigma"][::60] < 0.301)
    with pytest.raises(InputError, match=r'"dec 40 50" removed the last 1800'):
        ingested(rows, dec=(40, 50), snr_min=1)


def test_rebinning_takes_inverse_variance_means(ingested):
    survey = ingested(
        "ra dec wave delta sigma\n1 2 4001 1 1\n1 2 4006 6 0.5\n1 2 4011 3 2", ".txt", rebin=10
    )
    assert survey.delta == pytest.approx([5, 3]) and survey.sigma == pytest.approx([5**-0.5, 2])
    assert 1215.67 * (1 + survey.frame.to_sky(survey.position)[2]) == pytest.approx([4005, 4011])
