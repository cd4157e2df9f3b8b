"""Correlations against sums over every pair, and against fields whose answer is known."""

import json
from dataclasses import replace

import astropy.units as u
import fitsio
import numpy as np
import pytest
from astropy.coordinates import angular_separation
from astropy.cosmology import FlatLambdaCDM
from astropy.table import Table
from astropy_healpix import HEALPix
from helpers import COSMOLOGY, grid_of, ragged_survey, sky_rows, wavevectors

import lyamap
from lyamap.cli import run
from lyamap.io.quickquasars import transmission_name, write_masters, write_skewers
from lyamap.numerics.threads import limited_to
from lyamap.report.correlations import write_correlations
from lyamap.stats import pairs
from lyamap.survey.transmissions import Quasars, Skewers
from lyamap.workflows import correlate as workflow
from lyamap.workflows import forest_sources
from lyamap.workflows.correlate import correlate

TABLE = np.linspace(1.5, 3.5, 4001)
DISTANCES = FlatLambdaCDM(100, 0.315).comoving_distance(TABLE).value


def write_deltas(path, count=40, pixels=160, blinding="none", seed=0):
    """Gapped forests of unequal lengths on one grid, across RA = 0 and several HEALPix pixels."""
    rng = np.random.default_rng(seed)
    wavelength = 3900 + 2.4 * np.arange(pixels)
    rows = {"LOS_ID": 2**62 + np.arange(count), "Z": rng.uniform(2.6, 2.7, count)}
    rows |= {"RA": rng.uniform(-0.03, 0.03, count) % (2 * np.pi)}
    rows |= {"DEC": rng.uniform(-0.03, 0.03, count)}
    ends = np.sort(rng.integers(0, pixels // 3, (count, 2)), axis=1) * [1, -1] + [0, pixels]
    inside = (np.arange(pixels) >= ends[:, :1]) & (np.arange(pixels) < ends[:, 1:])
    weight = rng.uniform(1, 9, inside.shape) * inside * (rng.random(inside.shape) > 0.05)
    delta = np.where(inside, rng.normal(0.1, 0.3, inside.shape), np.nan)
    with fitsio.FITS(str(path), "rw") as file:
        file.write(None)
        file.write(wavelength, extname="LAMBDA")
        file.write(rows, extname="METADATA", header={"BLINDING": blinding})
        file.write(delta, extname="DELTA" if blinding == "none" else "DELTA_BLIND")
        file.write(weight, extname="WEIGHT")
    redshift = wavelength / 1215.67 - 1
    forests = []
    for n, used in enumerate(weight > 0):
        z = redshift[used]
        place = rows["RA"][n], rows["DEC"][n]
        forests.append((*place, z, delta[n, used], weight[n, used] * ((1 + z) / 3.25) ** 1.9))
    return forests, rows


def projected(forest):
    ra, dec, z, delta, weight = forest
    line = np.polynomial.Polynomial.fit(np.log(1 + z), delta, 1, w=np.sqrt(weight))
    return ra, dec, z, delta - line(np.log(1 + z)), weight


def every_pair(couples, is_folded, width=4, reach=200):
    """The sums of products, weights, weighted r_par, r_perp and redshift, and of pairs."""
    columns = []
    for (ra, dec, z, delta, weight), (ra2, dec2, z2, delta2, weight2) in couples:
        half = angular_separation(ra, dec, ra2, dec2) / 2
        first, second = np.interp(z, TABLE, DISTANCES), np.interp(z2, TABLE, DISTANCES)
        r_par = np.subtract.outer(first, second) * np.cos(half)
        r_par = abs(r_par) if is_folded else r_par
        r_perp, both = np.add.outer(first, second) * np.sin(half), np.outer(weight, weight2)
        near = (abs(r_par) < reach) & (r_perp < reach)
        terms = r_par, r_perp, np.outer(delta, delta2), np.add.outer(z, z2) / 2, both
        columns.append([term[near] for term in terms])
    r_par, r_perp, product, z, both = map(np.concatenate, zip(*columns, strict=True))
    count = reach // width
    rows = count if is_folded else 2 * count
    index = (r_par // width + rows - count).astype(int) * count + (r_perp // width).astype(int)
    terms = both * product, both, both * r_par, both * r_perp, both * z, None
    return np.array([np.bincount(index, one, rows * count).reshape(rows, count) for one in terms])


def assert_matches(found, sums):
    """Distances differ in their last digits, which may move a few pairs to the next bin."""
    filled = sums[5] > 0
    assert np.array_equal(found.weight > 0, filled)
    same = filled & np.isclose(found.weight, sums[1], rtol=1e-5)
    assert same.sum() > 0.97 * filled.sum() and np.isclose(found.weight.sum(), sums[1].sum(), 1e-5)
    assert np.allclose(found.xi[same], sums[0][same] / sums[1][same], atol=1e-6)
    for mean, total in zip((found.r_par, found.r_perp, found.redshift), sums[2:5], strict=True):
        assert np.allclose(mean[same], total[same] / sums[1][same], atol=1e-3)
    assert np.array_equal(found.pairs[same], sums[5][same])


@pytest.fixture(scope="module")
def deltas(tmp_path_factory):
    path = tmp_path_factory.mktemp("deltas") / "delta-1.fits"
    return path, *write_deltas(path, count=20)


@pytest.fixture(scope="module")
def measured(deltas):
    return correlate(deltas[0], tracers="quasars")


def test_the_auto_correlation_is_the_sum_over_every_pair(deltas, measured):
    forests = list(map(projected, deltas[1]))
    couples = [(one, other) for n, one in enumerate(forests) for other in forests[:n]]
    assert_matches(measured.auto, every_pair(couples, True))


def test_the_cross_correlation_is_too_once_each_wavelengths_mean_is_out(deltas, measured):
    forests, rows = list(map(projected, deltas[1])), deltas[2]
    z, delta, weight = (np.concatenate([one[n] for one in forests]) for n in (2, 3, 4))
    grid, index = np.unique(z, return_inverse=True)
    mean = np.bincount(index, weight * delta) / np.bincount(index, weight)
    forests = [(*one[:3], one[3] - np.interp(one[2], grid, mean), one[4]) for one in forests]
    quasars = [
        (ra, dec, np.array([z]), [1], [((1 + z) / 3.25) ** 0.44])
        for ra, dec, z in zip(rows["RA"], rows["DEC"], rows["Z"], strict=True)
    ]
    couples = [(f, q) for n, f in enumerate(forests) for m, q in enumerate(quasars) if n != m]
    assert_matches(measured.cross, every_pair(couples, False))


def test_shells_hold_exactly_the_pairs_that_runs_do(tmp_path, monkeypatch):
    write_deltas(path := tmp_path / "delta-1.fits", count=40, pixels=180)
    monkeypatch.setattr(pairs, "SHELL_BYTES", 10e3)
    monkeypatch.setattr(pairs, "SAME_DISTANCE", 2.0**-40)
    quick = correlate(path, bin_size=3, r_max=240).auto
    monkeypatch.setattr(pairs, "FEWEST_IN_SHELL", np.inf)
    slow = correlate(path, bin_size=3, r_max=240).auto
    assert not np.array_equal(quick.products, slow.products)  # they are rounded differently
    assert np.allclose(quick.weights, slow.weights, 1e-9, 1e-7)
    assert np.allclose(quick.products, slow.products, 1e-6, 1e-5)


def test_forests_on_no_shared_grid_give_the_sum_over_every_pair(ingested, monkeypatch):
    rng = np.random.default_rng(5)
    rows = sky_rows(lines=16, width=1.2, pixels=150, redshift=(2.2, 2.5))
    rows["redshift"] += rng.uniform(0, 0.2, 16).repeat(150) + rng.uniform(0, 1e-3, len(rows))
    rows = rows[rng.random(len(rows)) > 0.2]
    monkeypatch.delattr(pairs.Partners, "by_shells")
    found = correlate(ingested(rows, ".fits"), omega_m=0.315, bin_size=6, r_max=120)
    forests = []
    for one in rows.group_by("id").groups:
        z, growth = np.array(one["redshift"]), np.array(1 + one["redshift"]) / 3.25
        weight = growth**1.9 / (np.array(one["sigma"]) ** 2 + 0.065 * growth**3.8)
        forests.append((*np.radians([one["ra"][0], one["dec"][0]]), z, one["delta"], weight))
    couples = [(one, other) for n, one in enumerate(forests) for other in forests[:n]]
    assert_matches(found.auto, every_pair(couples, True, 6, 120))


def test_a_sub_sample_is_the_healpix_pixel_of_the_forest_at_the_greater_ra(deltas, tmp_path):
    write_correlations(correlate(deltas[0], nside=32, bin_size=20, continuum_modes=0), tmp_path)
    samples, header = (
        fitsio.read(tmp_path / "cf.fits", "COR"),
        fitsio.read_header(tmp_path / "cf.fits", 1),
    )
    assert [header[key] for key in ("NP", "NT", "RPMIN", "RPMAX", "NSIDE")] == [10, 10, 0, 200, 32]
    forests, rows = deltas[1:]
    pixel = HEALPix(32).lonlat_to_healpix(rows["RA"] * u.rad, rows["DEC"] * u.rad)
    assert samples["HEALPID"].tolist() == sorted(set(pixel))
    chosen = samples[np.argmax(samples["WE"].sum(axis=1))]
    own = [one for one, place in zip(forests, pixel, strict=True) if place == chosen["HEALPID"]]
    sums = every_pair([(a, b) for a in own for b in forests if a[0] > b[0]], True, 20)
    assert np.allclose(chosen["WE"], sums[1].ravel(), rtol=1e-3)
    assert np.allclose(chosen["WE"] * chosen["DA"], sums[0].ravel(), atol=1e-3 * sums[0].max())


def test_threads_parts_and_spilling_leave_the_result_alone(deltas, tmp_path, monkeypatch):
    survey = lyamap.ingest(deltas[0])
    lyamap.write(survey, tmp_path / "survey.h5")
    with limited_to(1):
        whole = correlate(survey, tracers="quasars", bin_size=20)
    monkeypatch.setattr(forest_sources, "PIXELS_IN_PART", 700)
    monkeypatch.setattr(workflow, "STORED_SHARE", 1e-5)
    with limited_to(3):
        parts = correlate(tmp_path / "survey.h5", tracers="quasars", bin_size=20, memory="1GB")
    assert np.allclose(whole.auto.products, parts.auto.products, 1e-9, 1e-9)
    assert np.allclose(whole.cross.xi, parts.cross.xi, 1e-6, 1e-9)
    assert np.allclose(whole.power_1d.power, parts.power_1d.power) and len(whole.power_1d.k) > 3


def test_rebinning_pairs_the_weighted_means(deltas):
    forests = []
    for ra, dec, z, delta, weight in deltas[1]:
        centres, index = np.unique(np.rint((1215.67 * (1 + z) - 3600) / 7.2), return_inverse=True)
        total = np.bincount(index, weight)
        mean = np.bincount(index, weight * delta) / total
        forests.append((ra, dec, (3600 + 7.2 * centres) / 1215.67 - 1, mean, total))
    couples = [(one, other) for n, one in enumerate(forests) for other in forests[:n]]
    found = correlate(deltas[0], rebin=7.2, continuum_modes=0, bin_size=10)
    assert_matches(found.auto, every_pair(couples, True, 10))


def test_the_errors_are_the_scatter_of_independent_noise(ingested):
    rows = sky_rows(lines=400, width=1.5, pixels=40)
    rows["sigma"] = 0.3
    found = correlate(ingested(rows, ".fits"), r_max=60)
    for one in (found.auto, found.auto.wedges, found.auto.multipoles):
        known = np.isfinite(one.xi) & (one.sigma > 0)
        assert 0.8 < np.sqrt(np.mean((one.xi[known] / one.sigma[known]) ** 2)) < 1.3
    assert np.mean(found.auto.sigma**2 * found.auto.pairs) == pytest.approx(0.3**4, rel=0.06)
    assert np.allclose(found.auto.covariance.diagonal(), found.auto.sigma.ravel() ** 2)


def test_wedges_and_multipoles_of_a_known_function(measured):
    found = measured.cross
    along, across = np.meshgrid(np.arange(-198, 200, 4), np.arange(2, 200, 4), indexing="ij")
    mu = along / np.hypot(along, across)
    weights = np.ones((2, 100, 50))
    xi = 2 + 3 * (3 * mu**2 - 1) / 2 + mu  # whose odd part drops out
    known = replace(found, weights=weights, products=weights * xi)
    assert np.allclose(known.multipoles.xi.reshape(3, 50)[:, 12:].T, [2, 3, 0], atol=0.05)
    edges = np.arcsin([0, 0.5, 0.8, 0.95, 1])  # equal weights are even in angle
    mean_square = 0.5 - np.diff(np.sin(2 * edges)) / (4 * np.diff(edges))
    assert np.allclose(known.wedges.xi.reshape(4, 50)[:, 12:].T, 0.5 + 4.5 * mean_square, atol=0.03)


def test_the_fit_finds_the_biases_of_a_gaussian_box():
    box, z, rng = lyamap.Box((512, 512, 512), (128, 128, 128)), 2.33, np.random.default_rng(1)
    kx, ky, kz = (k[..., :65].astype("f4") for k in wavevectors(box))
    k = np.sqrt(kx**2 + ky**2 + kz**2).clip(1e-6)
    mu = abs(kz) / k
    forest = lyamap.Forest(bias=-0.14, beta=1.2)
    phases = np.fft.rfftn(rng.standard_normal(box.shape, "f4"))
    modes = phases / abs(phases) * np.sqrt(forest.power(k, mu, z) * box.cells / 4**3)
    modes *= np.exp(-((k * 2) ** 2) / 2)  # so that the mesh does not ring
    delta = np.fft.irfftn(modes)
    x, y = np.divmod(rng.choice(128**2, 2500, replace=False), 128)
    position = np.stack(np.broadcast_arrays(x[:, None], y[:, None], np.arange(128) * 1.0), -1)
    position = 4 * position + [1, 1, 2]
    position[..., :2] += rng.uniform(0, 0.01, (2500, 1, 2))
    line, sigma = np.arange(2500).repeat(128), np.full(2500 * 128, 0.1)
    survey = lyamap.Sightlines(
        position.reshape(-1, 3), delta[x, y].ravel(), sigma, line, box.size, z, 0.8, 2, COSMOLOGY
    )
    fit = correlate(survey, r_max=80).fit
    assert fit.bias == pytest.approx(-0.14, rel=0.06) and fit.beta == pytest.approx(1.2, rel=0.15)
    assert 0.0005 < fit.bias_error < 0.01 and fit.redshift == z and fit.tracer_bias is None


def test_the_1d_power_is_without_the_noise_and_the_resolution():
    rng, lines, cells = np.random.default_rng(2), 500, 400
    k = 2 * np.pi * np.fft.rfftfreq(cells, 0.5)
    power = 0.02 / (1 + k**2) * np.exp(-((0.4 * k) ** 2))  # in Mpc/h
    delta = np.fft.irfft(np.fft.rfft(rng.standard_normal((lines, cells))) * np.sqrt(power / 0.5))
    sigma = rng.uniform(0.03, 0.2, (lines, 1)) * rng.uniform(0.5, 1.5, delta.shape)
    delta += sigma * rng.standard_normal(delta.shape) + rng.normal(0, 0.2, (lines, 1))
    x, y = rng.uniform(0, 90, (2, lines, 1))
    position = np.stack(np.broadcast_arrays(x, y, 0.5 * np.arange(cells)), -1).reshape(-1, 3)
    pixels = position, delta.ravel(), sigma.ravel(), np.arange(lines).repeat(cells)
    survey = lyamap.Sightlines(*pixels, (90, 90, 200), 2.5, 0.8, 0.4, COSMOLOGY)
    found = correlate(survey, r_max=8).power_1d
    length = COSMOLOGY.length_per_velocity(2.5)
    ratio = (found.power * length / (0.02 / (1 + (found.k / length) ** 2)))[found.k < 0.02]
    assert len(ratio) >= 9 and abs(ratio - 1).max() < 0.12 and abs(ratio.mean() - 1) < 0.04
    assert found.noise[8] > found.power[8] and set(found.redshift) == {2.5}


def test_a_light_cones_flux_is_about_its_own_mean_and_crossed_with_its_quasars(tmp_path):
    rng, count = np.random.default_rng(3), 30
    z = np.append(np.full(count - 1, 2.8), 2.5)
    ra, dec = rng.uniform(10, 10.2, (2, count))
    skewers = Skewers.clear(Quasars(ra, dec, z, z, np.arange(count)))
    redshift = skewers.wavelength / 1215.67 - 1
    behind = np.interp(redshift, TABLE, DISTANCES) - np.interp(2.5, TABLE, DISTANCES)
    skewers.alpha[:] = (1.3 - redshift / 4).clip(0.1) * np.where(abs(behind - 25) < 5, 0.5, 1)
    write_skewers(tmp_path / transmission_name(7, 16), skewers, {})
    write_masters(tmp_path, skewers.quasars, skewers.absorbers, 16, COSMOLOGY)
    cross = correlate(tmp_path, bin_size=10, r_max=60).cross
    profile = np.average(cross.xi, axis=1, weights=cross.weight)
    assert np.argmin(profile) == 8 and profile[8] < -0.4 and abs(profile[:7]).max() < 0.03


def test_the_command_marks_blinded_data_and_labels_its_covariances(tmp_path, capsys):
    write_deltas(path := tmp_path / "delta-1.fits", count=30, pixels=60, blinding="desi_y9")
    voids = Table({"ra": [0.1, 0.5], "dec": [0.0, 0.2], "redshift": [2.25, 2.27]})
    voids.write(tmp_path / "voids.csv")
    line = f"correlate {path} -o {tmp_path}/xi --tracers {tmp_path}/voids.csv --bin-size 20"
    with pytest.raises(SystemExit, match="0"):
        run(line.split())
    folder = tmp_path / "xi"
    for name in ("cf.fits", "xcf.fits"):
        assert fitsio.read(folder / name, "COR").dtype.names == ("HEALPID", "WE", "DA_BLIND")
        assert fitsio.read_header(folder / name, 1)["BLINDING"] == "desi_y9"
    assert json.loads((folder / "correlate.json").read_text())["blinding"] == "desi_y9"
    assert "desi_y9" in (folder / "blinding.txt").read_text()
    assert "desi_y9" in capsys.readouterr().out
    assert not (folder / "fit.json").exists()
    wedges, path = Table.read(folder / "auto_wedges.csv"), folder / "auto_wedges_covariance.csv"
    variance = np.loadtxt(path, delimiter=",").diagonal()
    assert np.allclose(variance, wedges["sigma"] ** 2, equal_nan=True)
    assert "# 11,wedge 0.5 to 0.8,30\n" in path.read_text()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"r_max": 201}, "whole number of bins"),
        ({"bin_size": 0}, "bin_size is 0"),
        ({"redshift": (3, 4)}, "no pixels"),
        ({"nside": 12}, "power of 2"),
        ({"continuum_modes": 3}, "continuum_modes is 3"),
        ({"tracers": "absorbers"}, "lists no absorbers"),
        ({"tracers": "missing.csv"}, "does not exist"),
        ({"tracers": Table({"ra": [90.0], "dec": [0.0], "z": [2.3]}), "r_max": 40}, "No tracer"),
        ({"r_max": 0.2, "bin_size": 0.1}, "no two forests"),
        ({"memory": "100MB"}, "over `memory`"),
        ({"memory": "320MB", "bin_size": 1, "nside": 1024}, "lower `nside`"),
    ],
)
def test_bad_settings_are_refused(deltas, settings, words):
    with pytest.raises(lyamap.InputError, match=words):
        correlate(deltas[0], **settings)


def test_a_boxs_sightlines_are_parallel_and_its_tracers_are_at_x_y_z():
    rng = np.random.default_rng(4)
    survey = lyamap.observe(grid_of((20, 20, 30), flux_redshift=rng.random((8, 8, 15))), seed=1)
    galaxies = Table(rng.uniform(0, 20, (9, 3)), names=list("xyz"))
    found = correlate(survey, tracers=galaxies, r_max=16)
    weight = 1 / (survey.sigma**2 + 0.065 * (3.5 / 3.25) ** 3.8)
    edges = np.arange(0, 17, 4) - 1e-9

    def mean(others, products, weights, fold, r_par_edges):
        apart = survey.position[:, None] - others
        r_perp = np.hypot(apart[..., 0], apart[..., 1])
        where = fold(apart[..., 2]).ravel(), r_perp.ravel(), [r_par_edges, edges]
        terms = (one * (r_perp > 0) for one in (products, weights))
        return np.divide(*(np.histogram2d(*where, weights=one.ravel())[0] for one in terms))

    signal = weight * survey.delta
    pairs = np.outer(signal, signal), np.outer(weight, weight)
    assert np.allclose(found.auto.xi, mean(survey.position, *pairs, abs, edges), atol=1e-5)
    places, signed = galaxies.as_array().view((float, 3)), np.arange(-16, 17, 4)
    cross = mean(places, signal[:, None], weight[:, None], np.positive, signed)
    assert np.allclose(found.cross.xi, cross, atol=1e-4)


def test_oblique_sightlines_in_a_box_are_refused():
    with pytest.raises(lyamap.InputError, match="oblique"):
        correlate(ragged_survey())
