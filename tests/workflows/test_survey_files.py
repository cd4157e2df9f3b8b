"""Real pipelines' folders and headers, and tables with traps in them."""

import gzip
import shutil

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from helpers import CASES, picca_table

import lyamap
from lyamap import InputError


def test_a_calibration_region_is_no_forest():
    with pytest.raises(InputError, match="redward of the source"):
        lyamap.ingest(CASES / "calibration_delta.fits")


@pytest.mark.parametrize("pattern", ["", "*"])
def test_qsonics_folder_is_taken_as_it_is_and_its_arms_are_joined(tmp_path, pattern):
    with fits.open(CASES / "qsonic_delta.fits") as file:
        file[2].header.update(LOS_ID=0, RA=file[1].header["RA"], DEC=file[1].header["DEC"])
        file.writeto(tmp_path / "delta-7.fits")
    Table({"lambda": [1.0], "var_lss": [0.1]}).write(tmp_path / "attributes.fits")
    Table({"TARGETID": [1], "RA": [1.0], "DEC": [1.0], "Z": [2.7]}).write(
        tmp_path / "continuum_chi2_catalog.fits"
    )
    (tmp_path / "run.log").write_text("done")
    survey = lyamap.ingest(tmp_path / pattern)
    assert (survey.count, len(survey.delta)) == (2, 900)


@pytest.mark.parametrize(("order", "modes"), [(0, 1), (1, 2)])
def test_piccas_order_is_read_from_a_header_or_from_its_log(tmp_path, order, modes):
    file = picca_table({"LAMBDA": [4000.0, 4001], "DELTA": [0.1, 0.2], "WEIGHT": [2.0, 2]})
    for name in ("Delta", "Log"):
        (tmp_path / name).mkdir()
    file.writeto(tmp_path / "Delta/delta-1.fits.gz")
    log = fits.BinTableHDU(
        Table({"A": [1]}).as_array(), fits.Header({"FITORDER": order}), "FIT_METADATA"
    )
    log.writeto(tmp_path / "Log/delta_attributes.fits.gz")
    assert lyamap.ingest(tmp_path).continuum_modes == modes
    shutil.rmtree(tmp_path / "Log")
    for hdu in file[1:]:
        hdu.header["ORDER"] = order
    file.writeto(tmp_path / "Delta/delta-1.fits.gz", overwrite=True)
    assert lyamap.ingest(tmp_path).continuum_modes == modes


def test_a_quasars_redshift_does_not_place_its_pixels():
    survey, rows = (
        lyamap.ingest(CASES / "quasar_redshift_column.csv"),
        Table.read(CASES / "quasar_redshift_column.csv"),
    )
    assert np.allclose(1215.67 * (1 + survey.frame.to_sky(survey.position)[2]), rows["wavelength"])
    assert survey.columns["source_redshift"][0] == 2.7


@pytest.mark.parametrize(
    "row",
    ["-999,0.2", "-99,0.2", "9999,0.2", "1e30,0.2", "0.1,-999", "-999,-999", ",0.2", "NA,0.2"],
)
def test_sentinels_are_dropped_and_counted(tmp_path, row):
    text = (CASES / "sentinel.csv").read_text().replace("-999,0.2", row)
    (tmp_path / "pixels.csv.gz").write_bytes(gzip.compress(text.encode()))
    survey = lyamap.ingest(tmp_path / "pixels.csv.gz")
    assert (
        len(survey.delta) == 23
        and sum(survey.attributes["settings"]["pixels_removed"].values()) == 1
    )


def test_a_blank_cell_between_spaces_is_refused():
    with pytest.raises(InputError, match="Line 4 has 5 cell"):
        lyamap.ingest(CASES / "blank_cell.txt")


def test_decimal_commas_are_read():
    survey = lyamap.ingest(CASES / "decimal_commas.csv")
    assert survey.delta[:3] == pytest.approx(
        [-0.01, -0.04, -0.23]
    ) and survey.redshift == pytest.approx(2.302)


@pytest.mark.parametrize("offset", [-1e-12, 0, 1e-12])
def test_rounding_does_not_move_the_box(tmp_path, monkeypatch, offset):
    from lyamap.core.sky import ComovingFrame

    exact = ComovingFrame.to_box
    monkeypatch.setattr(ComovingFrame, "to_box", lambda *given: exact(*given).round(6) + offset)
    (tmp_path / "one.csv").write_text("ra,dec,z,delta,sigma\n218,32,2.2,0,1\n218,32,2.3,0,1")
    survey = lyamap.ingest(tmp_path / "one.csv")
    assert (survey.box_size[:2], survey.frame.origin[:2]) == ((2, 2), (-1, -1))
