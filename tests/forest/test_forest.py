"""The description of the real forest, and users' own."""

import numpy as np
import pytest
from helpers import SHARED, needs_shared, yardstick

import lyamap
from lyamap import Forest, InputError, forest_power

K, MU = np.geomspace(0.01, 5, 40)[:, None], np.linspace(0, 1, 7)


@needs_shared
@pytest.mark.parametrize("redshift", [2, 2.17, 2.33, 2.8, 3, 3.6, 4])
def test_the_3d_power_is_the_published_one(redshift):
    target = yardstick("forest_yardstick").target_power(K, MU, redshift)
    np.testing.assert_allclose(forest_power(K, MU, redshift), target, rtol=0.03)


@needs_shared
def test_the_1d_power_is_desis():
    z, k, power, error = np.loadtxt(SHARED / "data/targets/p1d_desi_dr1_qmle_snr3.txt").T
    used = (z < 3.7) & (k > 0.001) & (k < 0.025)
    misfit = Forest().power_1d(k[used], z[used]) / power[used] - 1
    assert np.mean(abs(misfit) < 0.03 + 2 * error[used] / power[used]) > 0.97


def test_the_measured_values_at_the_pivot():
    forest = Forest()
    assert forest.biases(2.33) == pytest.approx((-0.115, 1.67), rel=0.015)
    assert forest.mean_flux_at(3) == pytest.approx(np.exp(-2.46e-3 * 4**3.62))


def test_the_power_follows_the_mean_optical_depth():
    usual = float(Forest().mean_flux_at(2.33))
    expected = 2**1.15 * forest_power(K, MU, 2.33)
    np.testing.assert_allclose(forest_power(K, MU, 2.33, usual**2), expected)
    np.testing.assert_allclose(Forest(mean_flux=usual**2).power(K, MU, 2.33), expected)


def test_a_users_bias_and_beta_set_the_large_scales_and_evolve_like_the_measured_ones():
    own = Forest(bias=-0.135, beta=1.45)
    bias, beta = Forest().biases(2.33)
    kaiser = (0.135 * (1 + 1.45 * MU**2) / (bias * (1 + beta * MU**2))) ** 2
    np.testing.assert_allclose(own.power(0.05, MU, 2.33) / forest_power(0.05, MU, 2.33), kaiser)
    assert own.biases(3)[0] / Forest().biases(3)[0] == pytest.approx(-0.135 / bias)


def test_tables_are_met_at_their_rows_and_survive_a_file(tmp_path):
    z, k, mu = (one.ravel() for one in np.meshgrid([2.2, 3], [0.05, 0.5, 2], [0, 0.6, 1]))
    power = forest_power(k, mu, z) * np.random.default_rng(1).uniform(0.7, 1.4, len(z))
    rows = "\r\n".join(";".join(map(str, row)) for row in zip(z, k, mu, power, strict=True))
    (tmp_path / "power.csv").write_text(f"My fit\r\nZ;K [h/Mpc];Mu;P3D\r\n{rows}\r\n\r\n")
    own = lyamap.read_forest(tmp_path / "power.csv", mean_flux=0.8)
    for forest in (own, Forest(**own.recorded())):
        np.testing.assert_allclose(forest.power(k, mu, z), power)
        assert forest.mean_flux_at(2.33) == pytest.approx(0.8)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("z bias\n2.3 0.12", "negative"),
        ("z mean_flux\n2.3 82", "mean transmission"),
        ("z other\n2.3 1", "none of the columns"),
        ("z k power\n2.3 0.1 10", "no column mu"),
        ("z beta\n2.3 1.5\n2.3 1.6", "two rows"),
        ("z k p1d\n2.4 0.5 0.3", "in s/km"),
        ("z,k [1/Mpc],mu,power\n2.4,0.1,0,10", "h/Mpc"),
    ],
)
def test_bad_tables_are_refused_by_name(tmp_path, text, cause):
    (tmp_path / "own.txt").write_text(text)
    with pytest.raises(InputError, match=f"(?s)own.txt.*{cause}"):
        lyamap.read_forest(tmp_path / "own.txt")
