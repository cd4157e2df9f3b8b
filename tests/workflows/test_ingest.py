import gzip

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.cosmology import FlatLambdaCDM
from helpers import SHARED, needs_shared, picca_table, ragged_survey, sky_rows

import lyamap
from lyamap import InputError

DATA = SHARED / "data"


@needs_shared
@pytest.mark.parametrize(
    ("name", "forests", "pixels"),
    [
        ("picca/table_loglam_weight.fits.gz", 154, 28422),
        ("picca/table_loglam_flux_ivar.fits.gz", 18, 2813),
        ("picca/table_p1d_no_extname.fits.gz", 3, 1351),
        ("picca/table_lambda_flux_ivar.fits.gz", 1, 237),
        ("picca/image.fits.gz", 1, 237),
        ("picca/image_wrong_unit_label.fits.gz", 1, 237),
        ("eboss/delta-19.fits.gz", 154, 69298),
        ("eboss/pixel_data.bin", 51, 20021),
        ("picca", 178, 33297),
        ("picca/image*", 2, 474),
    ],
)
def test_real_files_give_their_counts(name, forests, pixels):
    survey = lyamap.ingest(DATA / name)
    assert (survey.count, len(survey.delta)) == (forests, pixels)


@needs_shared
def test_the_two_flavours_of_one_forest_agree():
    table, image = (
        lyamap.ingest(DATA / f"picca/{name}.fits.gz")
        for name in ("table_lambda_flux_ivar", "image")
    )
    assert np.allclose(table.position, image.position, atol=1e-6) and np.array_equal(
        table.delta, image.delta
    )
    assert np.median(image.sigma / table.sigma) == pytest.approx(1, abs=0.1)
    assert table.columns["id"].tolist() == image.columns["id"].tolist() == [39632936152073654]


@pytest.mark.parametrize(
    ("columns", "variance"),
    [
        ({"WEIGHT": 2.0, "CONT": 3.0}, 0.5 - 0.065),
        ({"WEIGHT": 100.0, "CONT": 3.0}, 0.001),
        ({"WEIGHT": 2.0, "CONT": 3.0, "IVAR": 4.0}, 1 / 36),
        ({"WEIGHT": 0.0, "DIFF": 0.0, "IVAR": 4.0}, 1 / 4),
    ],
)
def test_each_flavour_has_its_noise_rule_and_blinding_reaches_the_catalogue(
    tmp_path, columns, variance
):
    columns = {name: [value, 0, value] for name, value in columns.items()}
    columns |= {"LAMBDA": 3.25 * 1215.67 + np.array([0, 0.1, 0.2]), "DELTA_BLIND": [0.5, 9, -0.25]}
    picca_table(columns, "desi_y1").writeto(tmp_path / "delta-[1].fits.gz")
    (tmp_path / "delta_attributes.fits.gz").write_text("not a delta file")
    survey = lyamap.ingest(tmp_path)
    assert survey.delta.tolist() == [0.5, -0.25] * 3 and survey.sigma**2 == pytest.approx(
        variance, rel=1e-3
    )
    assert survey.columns["id"].tolist() == [2**62, 2**62 + 1, 2**62 + 2]
    assert (
        survey.attributes["settings"]["pixels_removed"] == {"no data": 3}
        and survey.continuum_modes == 2
    )
    voids = lyamap.find_voids(lyamap.reconstruct(survey), thresholds=(0.5, 0.4))
    assert voids.meta["blinding"] == "desi_y1" and "blinding" in voids.colnames


@pytest.mark.parametrize("kept", [0, 0.1, 0.5, 0.9, 0.999])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_truncated_delta_files_are_refused(tmp_path, ingested, kept, pack):
    picca_table(
        {name: np.linspace(3.6, 3.61, 500) for name in ("LOGLAM", "DELTA", "WEIGHT")}
    ).writeto(tmp_path / "a")
    content = pack((tmp_path / "a").read_bytes())
    with pytest.raises(InputError, match="is truncated"):
        ingested(content[: int(kept * len(content))], ".fits" if pack is bytes else ".fits.gz")


@pytest.mark.parametrize(("ra", "dec"), [(150, 2), (0.1, -30), (200, 89.9), (10, -90)])
def test_separations_match_astropy_and_the_frame_inverts(ingested, ra, dec):
    rows = sky_rows(ra, dec, width=3)
    survey = ingested(rows)
    distance = FlatLambdaCDM(100, 0.31).comoving_distance(rows["redshift"].data)
    sky = SkyCoord(rows["ra"].data * u.deg, rows["dec"].data * u.deg, distance)
    for step in (1, 61, 777):
        found = np.linalg.norm(survey.position[step:] - survey.position[:-step], axis=1)
        assert np.allclose(found, sky[step:].separation_3d(sky[:-step]).value, rtol=1e-6, atol=0)
    back = survey.frame.to_sky(survey.position)
    assert SkyCoord(*back[:2], unit="deg").separation(sky).arcsec.max() < 1e-4
    assert np.allclose(back[2], rows["redshift"], atol=1e-9) and max(survey.box_size[:2]) < 430


def test_clamatos_files_and_frame(ingested):
    rows = sky_rows(150.2, 2.35, width=0.15, redshift=(2.0, 2.3), pixels=31)
    content = np.array(
        [rows[name] for name in ("ra", "dec", "redshift", "sigma", "delta")]
    ).tobytes()
    survey = ingested(len(rows).to_bytes(4, "little") + content, ".bin", frame="clamato")
    rows = rows[rows["redshift"] > 2.0499]
    per_degree = FlatLambdaCDM(100, 0.31).comoving_distance(2.3).value * np.pi / 180
    expected = [
        (rows["ra"] - 149.95) * per_degree,
        (rows["dec"] - 2.15) * per_degree,
        (rows["redshift"] - 2.05) * 871.6,
    ]
    assert np.allclose(survey.position.T, expected, atol=1e-6) and np.allclose(
        survey.delta, rows["delta"]
    )
    assert (
        survey.count == 30
        and survey.attributes["settings"]["pixels_removed"]["outside CLAMATO's frame"] == 150
    )


@pytest.mark.parametrize("tilt", [0, 0.1])
@pytest.mark.parametrize("counted", [False, True])
def test_dachshunds_pixels_regain_their_sightlines(ingested, tilt, counted):
    true = ragged_survey(tilt=tilt)
    content = np.column_stack([true.position, true.sigma, true.delta]).tobytes()
    survey = ingested(len(true.delta).to_bytes(4, "little") * counted + content, ".bin")
    assert np.array_equal(survey.position, true.position) and np.array_equal(
        survey.sigma, true.sigma
    )
    assert (
        survey.count == true.count == len(set(zip(survey.sightline, true.sightline, strict=True)))
    )


@pytest.mark.parametrize("kind", ["<f4", ">f8"])
def test_pixels_of_another_type_are_refused(ingested, kind):
    survey = ragged_survey(size=(30, 24, 100))
    with pytest.raises(InputError, match="little-endian float64"):
        ingested(
            np.column_stack([survey.position, survey.sigma, survey.delta])[:400]
            .astype(kind)
            .tobytes(),
            ".bin",
        )


@pytest.mark.parametrize("seed", range(25))
def test_tables_as_people_save_them(ingested, seed):
    rng, rows = np.random.default_rng(seed), sky_rows(lines=4, pixels=5)
    clean = ingested(rows, ".fits")
    if rng.random() < 0.5:
        rows["wavelength"] = 1215.67 * (1 + rows.columns.pop("redshift"))
    names, gap = (
        list(rng.permutation(rows.colnames)),
        rng.choice([",", ";", "\t", " ", "   ", ", ", "|"]),
    )
    lines = [
        gap.join(rng.choice([name, name.upper(), name.title(), f'"{name}"']) for name in names)
    ]
    lines += [gap.join(repr(row[name].item()) for name in names) for row in rows]
    for extra in ("", "# a comment", gap * 4):
        lines.insert(rng.integers(len(lines) + 1), extra)
    title = rng.choice(["", "Forest pixels, run 3\n"])
    survey = ingested(
        rng.choice(["", "\ufeff"]) + title + rng.choice(["\n", "\r\n", "\r"]).join(lines), ".csv"
    )
    assert np.allclose(survey.position, clean.position, atol=1e-8) and np.array_equal(
        survey.delta, clean.delta
    )
    assert survey.columns["id"].tolist() == [2**62 + n for n in (1, 2, 3, 4)]


def test_units_in_a_table_are_converted(ingested):
    rows = sky_rows(lines=3)
    clean = ingested(rows)
    rows["ra"], rows["dec (rad)"] = (
        (rows["ra"] * u.deg).to("rad"),
        np.radians(rows.columns.pop("dec")),
    )
    rows["lambda"] = 121.567 * (1 + rows.columns.pop("redshift")) * u.nm
    assert np.allclose(ingested(rows).position, clean.position, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("ra;dec;z;delta;sigma\n1,500;2;2,300;1;1", "decimals or thousands"),
        ("ra,dec,z,delta,sigma\n1,5,2,2,3,0,1,0,2", "Line 2 has 9 cell"),
        ("ra,dec,z,delta,sigma,snr\n1,2,2.3,0.2,4", "Line 2 has 5 cell"),
        ("id,ra,dec,z,delta,sigma\n1,1,2,2.3,0.2,0.1\nTotal,1,2,2.3,0.2,0.1", "summary"),
        ("ra,dec,z,delta,sigma\n1,2,2.7,0.1,0.2\n1,2,2.7,0.3,0.2", "the source's"),
        (
            "ra,dec,z,wave,delta,sigma\n1,2,2.1,4000,0.1,0.2\n1,2,2.2,4001,0.3,0.2",
            "could both place",
        ),
        ("ra,dec,z,delta,Delta,sigma\n1,2,2.3,0.1,0.7,0.2", "could both be delta"),
        ("ra,dec,z,delta,sigma [km/s]\n1,2,2.3,0.1,0.2", "km/s"),
        ("ra,dec,z,delta\n1,2,2.3,0.1", "No line names"),
        ("ra,dec,z,delta,sigma\n", "no pixels"),
        ("ra,dec,z,delta,sigma\n1,92,2.3,0.1,0.2", "declinations"),
        ("ra,dec,z,delta,sigma\n1,2,4000,0.1,0.2", "wavelength in Angstrom"),
        ("ra,dec,z,delta,sigma\n1,2,2.3,0.2,-0.1", "order of the columns"),
        ("ra,dec,z,delta,sigma\n1,,2.3,0.2,0.1", "every row"),
        ("ra,dec,z,delta,sigma\n1,2,2.3,nan,0.1\n1,2,2.4,0.1,0", "no data"),
        ("id,ra,dec,z,delta,sigma\n3.96E+16,1,2,2.3,0.2,0.1", "spreadsheets"),
        ("id,ra,dec,z,delta,sigma\n7,1,2,2.3,0.2,0.1\n7,5,2,2.3,0.2,0.1", "more than one ra"),
    ],
)
def test_ambiguous_tables_name_the_cause(ingested, text, words):
    with pytest.raises(InputError, match=rf"(?s)pixels0\.csv.*{words}"):
        ingested(text, ".csv")
