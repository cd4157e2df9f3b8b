import re
from dataclasses import replace
from xml.etree import ElementTree

import astropy.units as u
import fitsio
import numpy as np
import pytest
from astropy.table import Table
from astropy_healpix import HEALPix
from helpers import grid_of, sky_rows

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
    offset = int(ElementTree.fromstring(head + b"</VTKFile>").findall(".//DataArray")[1].attrib["offset"])
    assert np.array_equal(np.frombuffer(data, "<f4", 60, offset + 8), grid[NAME].ravel("F"))
    lyamap.export(grid, "fits", tmp_path / "a.fits")
    assert np.array_equal(fitsio.read(tmp_path / "a.fits", 1).T, grid[NAME])
    with pytest.raises(InputError, match=r"\.vtk or \.vti"):
        lyamap.export(grid, "vtk", tmp_path / "a.vtu")


def test_exported_pixels_can_be_ingested_again(tmp_path):
    sky_rows().write(tmp_path / "rows.fits")
    lyamap.export(first := lyamap.ingest(tmp_path / "rows.fits"), "fits", tmp_path / "again.fits")
    again = lyamap.ingest(tmp_path / "again.fits")
    assert np.allclose(first.position, again.position) and np.array_equal(first.columns["id"], again.columns["id"])


def skewers(folder):
    for path in sorted(folder.glob("*/*/transmission-*.fits.gz")):
        with fitsio.FITS(path) as file:
            yield path, file["METADATA"].read_header(), *(file[n].read() for n in ("METADATA", "WAVELENGTH", "F_LYA"))


def test_transmissions_follow_the_law_and_lie_in_their_healpixels(box_a, tmp_path):
    lyamap.export_quickquasars(box_a, tmp_path, seed=1, mean_flux_law=(0.0025, 3.7), centre=(0, 40))
    files = list(skewers(tmp_path))
    for path, header, quasars, wavelength, flux in files:
        pixel = header["HPXPIXEL"]
        assert path == tmp_path / f"{pixel // 100}/{pixel}/transmission-16-{pixel}.fits.gz" and header["HPXNEST"]
        assert np.all(HEALPix(16, "nested").lonlat_to_healpix(quasars["RA"] * u.deg, quasars["DEC"] * u.deg) == pixel)
        assert np.all(flux[wavelength > 1215.67 * (1 + quasars["Z"][:, None])] == 1)
    quasars, flux = (np.concatenate([file[n] for file in files]) for n in (2, 4))
    assert len(files) > 1 and len(set(quasars["MOCKID"])) == len(quasars) == 424
    redshift = wavelength / 1215.67 - 1
    ratio = np.ma.masked_array(flux / np.exp(-0.0025 * (1 + redshift) ** 3.7), redshift > quasars["Z"][:, None])
    assert [ratio[:, abs(redshift - z) < 0.15].mean() for z in (2.05, 2.35, 2.65)] == pytest.approx([1] * 3, abs=0.01)


def test_a_given_catalogue_keeps_its_ids_and_replaces_earlier_files(box_b, tmp_path):
    table = Table({"RA": [10, 11], "Dec": [5, 5], "Z": [2.2, 2.4], "TARGETID": [2**62 + 1, 2**62 + 3]})
    table.write(tmp_path / "quasars.csv")
    lyamap.export_quickquasars(box_b, tmp_path, dark_matter=box_b, radius=0.2)
    with pytest.raises(InputError, match="--overwrite"):
        lyamap.export_quickquasars(box_b, tmp_path, quasars=tmp_path / "quasars.csv")
    lyamap.export_quickquasars(box_b, tmp_path, quasars=tmp_path / "quasars.csv", overwrite=True)
    assert sorted(one for file in skewers(tmp_path) for one in file[2]["MOCKID"]) == [2**62 + 1, 2**62 + 3]
    table["RA"] = [10, 30]
    table.write(tmp_path / "wide.csv")
    with pytest.raises(InputError, match=r"9\.96 degrees"):
        lyamap.export_quickquasars(box_b, tmp_path / "wide", quasars=tmp_path / "wide.csv")
    with pytest.raises(InputError, match="not periodic"):
        lyamap.export(replace(box_b, box=replace(box_b.box, periodic=False)), "quickquasars", tmp_path / "open")
