import re
from dataclasses import replace
from xml.etree import ElementTree

import astropy.units as u
import fitsio
import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM
from astropy.io import fits
from astropy.table import Table
from astropy_healpix import HEALPix
from helpers import CASES, grid_of, lagged, sky_rows

import lyamap
from lyamap import InputError

NAME = 'a <b> "c"\nd'


@pytest.fixture
def grid():
    values = np.random.default_rng(0).random((2, 3, 4, 5))
    return grid_of((6, 4, 2.5), **{NAME: values[0], "flux_real": values[1]})


def test_a_legacy_vtk_image_has_x_fastest_and_cell_centres(grid, tmp_path):
    lyamap.export(grid, "vtk", tmp_path / "a.vtk")
    content = (tmp_path / "a.vtk").read_bytes()
    assert b"DIMENSIONS 3 4 5\nORIGIN 1.0 0.5 0.25\nSPACING 2.0 1.0 0.5\nPOINT_DATA 60\n" in content
    blocks = re.findall(rb"SCALARS (\S+) float\nLOOKUP_TABLE default\n(.{240})\n", content, re.S)
    assert [name for name, _ in blocks] == [b"flux_real", b"a%20%3Cb%3E%20%22c%22%0Ad"]
    assert np.array_equal(np.frombuffer(blocks[0][1], ">f4"), grid["flux_real"].ravel("F"))


def test_names_stay_text_in_xml_and_fits(grid, tmp_path):
    lyamap.export(grid, "vtk", tmp_path / "a.vti")
    head, data = (tmp_path / "a.vti").read_bytes().split(b'<AppendedData encoding="raw">_')
    offset = int(
        ElementTree.fromstring(head + b"</VTKFile>").findall(".//DataArray")[1].attrib["offset"]
    )
    assert np.array_equal(np.frombuffer(data, "<f4", 60, offset + 8), grid[NAME].ravel("F"))
    lyamap.export(grid, "fits", tmp_path / "a.fits")
    assert np.array_equal(fitsio.read(tmp_path / "a.fits", 1).T, grid[NAME])
    with pytest.raises(InputError, match=r"\.vtk or \.vti"):
        lyamap.export(grid, "vtk", tmp_path / "a.vtu")


def test_exported_pixels_can_be_ingested_again(tmp_path):
    sky_rows().write(tmp_path / "rows.fits")
    lyamap.export(first := lyamap.ingest(tmp_path / "rows.fits"), "fits", tmp_path / "again.fits")
    again = lyamap.ingest(tmp_path / "again.fits")
    assert np.allclose(first.position, again.position) and np.array_equal(
        first.columns["id"], again.columns["id"]
    )


def skewers(folder):
    for path in sorted(folder.glob("*/*/transmission-*.fits.gz")):
        with fitsio.FITS(path) as file:
            yield (
                path,
                file["METADATA"].read_header(),
                *(file[n].read() for n in ("METADATA", "WAVELENGTH", "F_LYA")),
            )


def test_transmissions_follow_the_law_and_lie_in_their_healpixels(box_a, tmp_path):
    lyamap.export_quickquasars(box_a, tmp_path, seed=1, mean_flux_law=(0.0025, 3.7), centre=(0, 40))
    files = list(skewers(tmp_path))
    for path, header, quasars, wavelength, flux in files:
        pixel = header["HPXPIXEL"]
        assert (
            path == tmp_path / f"{pixel // 100}/{pixel}/transmission-16-{pixel}.fits.gz"
            and header["HPXNEST"]
        )
        assert np.all(
            HEALPix(16, "nested").lonlat_to_healpix(quasars["RA"] * u.deg, quasars["DEC"] * u.deg)
            == pixel
        )
        assert np.all(flux[wavelength > 1215.67 * (1 + quasars["Z"][:, None])] == 1)
    quasars, flux = (np.concatenate([file[n] for file in files]) for n in (2, 4))
    assert len(files) > 1 and len(set(quasars["MOCKID"])) == len(quasars) == 424
    redshift = wavelength / 1215.67 - 1
    ratio = np.ma.masked_array(
        flux / np.exp(-0.0025 * (1 + redshift) ** 3.7), redshift > quasars["Z"][:, None]
    )
    assert [ratio[:, abs(redshift - z) < 0.15].mean() for z in (2.05, 2.35, 2.65)] == pytest.approx(
        [1] * 3, abs=0.01
    )


def rows_of(folder):
    return {
        int(row["MOCKID"]): flux
        for file in skewers(folder)
        for row, flux in zip(file[2], file[4], strict=True)
    }


@pytest.mark.parametrize("second", [(20, -10), (180.9, 30)])
def test_patches_share_a_folder_and_replace_only_themselves(box_b, tmp_path, second):
    lyamap.export_quickquasars(box_b, tmp_path, radius=0.4, seed=1)
    first = rows_of(tmp_path)
    lyamap.export_quickquasars(box_b, tmp_path, centre=second, radius=0.4, seed=1)
    with pytest.raises(InputError, match="overwrite=True"):
        lyamap.export_quickquasars(box_b, tmp_path, centre=second, radius=0.2, seed=2)
    both = rows_of(tmp_path)
    assert len(both) == 2 * len(first) == len({flux.tobytes() for flux in both.values()})
    lyamap.export_quickquasars(box_b, tmp_path, centre=second, radius=0.2, seed=2, overwrite=True)
    after = rows_of(tmp_path)
    assert len(after) == len(first) + 8 and all(
        np.array_equal(after[one], first[one]) for one in first
    )


def test_another_programs_transmissions_are_never_replaced(box_b, tmp_path):
    lyamap.export_quickquasars(box_b, tmp_path, radius=0.1, seed=1)
    path = next(tmp_path.glob("*/*/*.gz"))
    fits.PrimaryHDU().writeto(path, overwrite=True)
    with pytest.raises(InputError, match="did not write it"):
        lyamap.export_quickquasars(box_b, tmp_path, radius=0.1, seed=1, overwrite=True)


@pytest.mark.parametrize(
    ("name", "ids", "place"),
    [
        (
            "sexagesimal_quasars.csv",
            [39627835576420141, 39627835576420977],
            (150.25875, -0.0777778),
        ),
        ("quasars.fits.gz", [11, 12], (150.2, 2.2)),
    ],
)
def test_catalogues_as_observers_keep_them(box_b, tmp_path, name, ids, place):
    lyamap.export_quickquasars(box_b, tmp_path, quasars=CASES / name)
    rows = np.sort(np.concatenate([file[2] for file in skewers(tmp_path)]), order="MOCKID")
    assert rows["MOCKID"].tolist() == ids and (rows["RA"][1], rows["DEC"][1]) == pytest.approx(
        place
    )


def test_no_skewer_meets_the_same_structure_a_box_later(box_b, tmp_path):
    lyamap.export_quickquasars(box_b, tmp_path, radius=1, quasar_density=150, seed=1)
    files = list(skewers(tmp_path))
    distance = FlatLambdaCDM(100, 0.3).comoving_distance(files[0][3] / 1215.67 - 1).value
    depth = distance[0] + np.arange(500.0)
    rows = np.array(
        [np.interp(depth, distance, row) for file in files for row in file[4][file[2]["Z"] > 2.5]]
    )
    rows -= np.polyval(np.polyfit(depth, rows.mean(axis=0), 2), depth)
    assert (
        lagged(rows, 1) > 0.3 and max(abs(lagged(rows, lag)) for lag in (50, 100, 150, 200)) < 0.02
    )


@pytest.mark.parametrize("cuts", [{}, {"redshift": (0.1, 7)}])
def test_blinding_and_all_else_survive_a_fits_export(tmp_path, cuts):
    first = lyamap.ingest(CASES / "blinded_delta.fits", omega_m=0.27, resolution_sigma=1.1)
    lyamap.export(first, "fits", tmp_path / "pixels.fits")
    again = lyamap.ingest(tmp_path / "pixels.fits", **cuts)
    assert (again.blinding, again.continuum_modes) == ("desi_y3", 2)
    assert (again.cosmology, again.resolution_sigma, again.box_size) == (
        first.cosmology,
        1.1,
        first.box_size,
    )
    assert np.allclose(again.position, first.position) and np.array_equal(again.sigma, first.sigma)


def test_a_mock_survey_survives_a_fits_export(small, tmp_path):
    lyamap.export(first := lyamap.observe(small, seed=1), "fits", tmp_path / "pixels.fits")
    again = lyamap.ingest(tmp_path / "pixels.fits")
    assert np.array_equal(
        lyamap.reconstruct(again)["delta_flux"], lyamap.reconstruct(first)["delta_flux"]
    )


@pytest.mark.parametrize("name", ["voids.fits", "voids.csv", "voids.ecsv"])
def test_a_catalogue_stays_blinded_through_any_format(tmp_path, name):
    lyamap.write(
        lyamap.find_voids(lyamap.reconstruct(lyamap.ingest(CASES / "blinded_delta.fits"))),
        tmp_path / name,
    )
    lyamap.export(lyamap.read(tmp_path / name), "vtk", tmp_path / "voids.vtk")
    assert b"blinding: desi_y3" in (tmp_path / "voids.vtk").read_bytes()


def test_a_given_catalogue_keeps_its_ids(box_b, tmp_path):
    table = Table(
        {"RA": [10, 11], "Dec": [5, 5], "Z": [2.2, 2.4], "TARGETID": [2**62 + 1, 2**62 + 3]}
    )
    table.write(tmp_path / "quasars.csv")
    lyamap.export_quickquasars(box_b, tmp_path, quasars=tmp_path / "quasars.csv")
    assert sorted(rows_of(tmp_path)) == [2**62 + 1, 2**62 + 3]
    table["RA"] = [20, 21]
    table.write(tmp_path / "others.csv")
    with pytest.raises(InputError, match="already has the ID"):
        lyamap.export_quickquasars(box_b, tmp_path, quasars=tmp_path / "others.csv", overwrite=True)
    table["RA"] = [10, 30]
    table.write(tmp_path / "wide.csv")
    with pytest.raises(InputError, match=r"9\.96 degrees"):
        lyamap.export_quickquasars(box_b, tmp_path / "wide", quasars=tmp_path / "wide.csv")
    with pytest.raises(InputError, match="not periodic"):
        lyamap.export(
            replace(box_b, box=replace(box_b.box, periodic=False)),
            "quickquasars",
            tmp_path / "open",
        )
