"""Hold mocks against the real forest."""

import dataclasses
from collections.abc import Iterable
from itertools import chain

import numpy as np

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box
from lyamap.core.errors import InputError
from lyamap.core.fields import FLUX
from lyamap.core.grid import Grid, main_field, require_same_redshift
from lyamap.forest.description import Forest
from lyamap.numerics.threads import serial_blas
from lyamap.stats.bias import MATTER, linear_bias
from lyamap.stats.distribution import Pdf, pdf
from lyamap.stats.power import PowerSpectrum, Wedges, power_spectrum, require_same_mesh
from lyamap.stats.validation import Comparison

BAND_EDGES = np.array([0.1, 0.35, 0.6, 1.0, 1.5, 2.0, 3.0])  # h/Mpc
WEDGES = ("across", "along")  # mu below 0.5, and above


@dataclasses.dataclass(frozen=True, eq=False)
class Agreement:
    """The outcome of `validate_forest`.

    `ratios` holds the mocks' mean values over the `forest`'s, and `errors` their standard errors.
    Those of spectra have one value for each band between the `band_edges` in h/Mpc. `curves` holds
    the spectra in fine bins, and `example` is the first mock.
    """

    field: str
    mocks: int
    forest: Forest
    example: Grid = dataclasses.field(repr=False)
    band_edges: FloatArray = dataclasses.field(repr=False)
    ratios: dict[str, FloatArray] = dataclasses.field(repr=False)
    errors: dict[str, FloatArray] = dataclasses.field(repr=False)
    curves: dict[str, Comparison] = dataclasses.field(repr=False)
    pdf: Pdf = dataclasses.field(repr=False)


def band_edges(box: Box) -> FloatArray:
    """The edges in h/Mpc of the bands that a box resolves."""
    resolved = BAND_EDGES[0.8 * box.nyquist >= BAND_EDGES]
    return resolved if len(resolved) > 1 else box.nyquist * np.array([0.1, 0.4, 0.8])


def in_wedges(box: Box, power: FloatArray, edges: FloatArray | None) -> Wedges:
    """The mean of each mode's power in bands of k, across and along the line of sight."""
    return PowerSpectrum(box, power).wedges(edges, len(WEDGES))


@serial_blas()
def validate_forest(
    mocks: Grid | Iterable[Grid],
    field: str | None = None,
    *,
    dark_matter: Grid | Iterable[Grid] | None = None,
    forest: Forest | None = None,
) -> Agreement:
    """Hold mocks' mean flux, power and bias against those of the real forest.

    Parameters
    ----------
    mocks
        One mock or several, with one mesh and redshift. They are taken one at a time, so a
        generator saves memory.
    field
        The name of the flux in redshift space, by default the mocks' own.
    dark_matter
        The grid on which each mock was painted, for the bias and beta. By default those are left
        out, unless the mocks hold their own `dm_density`.
    forest
        The target, by default the measured forest.

    Returns
    -------
    Agreement
        Its `ratios` are the mocks' values over the target's: `mean_flux`, `bias`, `beta`, and in
        bands of k `power_across`, `power_along` and `power_1d`. The target's spectra are those of
        cell averages. Its `errors` come from the scatter between mocks, or for a single mock from
        its number of modes. `write_agreement` writes the tables and figures.

    Examples
    --------
    >>> import lyamap
    >>> dark = lyamap.evolve(box=50, cells=32, redshift=2.5, seed=1)
    >>> agreement = lyamap.validate_forest(lyamap.read("forest").paint(dark, seed=2))
    >>> agreement.ratios["mean_flux"].round(1)
    np.float64(1.0)
    """
    remaining = iter([mocks] if isinstance(mocks, Grid) else mocks)
    matters = iter([dark_matter] if isinstance(dark_matter, Grid) else dark_matter or [])
    example = next(remaining, None)
    if example is None:
        raise InputError("There are no mocks. Give at least one.")
    field = field or main_field(example.fields)
    if example.kind(field) is not FLUX or field == "flux_real":
        raise InputError(
            f"{example.source}: {field} is not a flux in redshift space, as the real forest is.\n"
            "Name one with `field`, or give a `truth` to compare with."
        )
    forest = forest or Forest()
    box, bands = example.box, band_edges(example.box)
    target = _spectra(PowerSpectrum(box, forest.in_cells(box, example.redshift)), bands)

    found, each = [], []
    for mock in chain([example], remaining):
        require_same_mesh(mock, example)
        require_same_redshift(mock, example)
        matter = mock if dark_matter is None else next(matters, None)
        if matter is None:
            raise InputError("There are more mocks than grids of `dark_matter`. Give one for each.")
        found.append(_spectra(power_spectrum(mock, field), bands))
        each.append(_ratios(found[-1], target) | _large_scales(mock, field, matter, forest))
    if next(matters, None):
        raise InputError("There are more grids of `dark_matter` than mocks. Give one for each.")

    names = [name for name in each[0] if all(name in one for one in each)]
    values = {name: np.array([one[name][0] for one in each]) for name in names}
    ratios = {name: rows.mean(axis=0) for name, rows in values.items()}
    errors = {name: each[0][name][1] for name in names}
    if len(each) > 1:
        errors = {name: np.sqrt(rows.var(0, ddof=1) / len(each)) for name, rows in values.items()}
    curves = {
        name: Comparison(k, power, np.array([one[name][2] for one in found]))
        for name, (k, _, power) in target.items()
        if not name.startswith("band ")
    }
    distribution = pdf(example, field)
    return Agreement(field, len(each), forest, example, bands, ratios, errors, curves, distribution)


Spectra = dict[str, tuple[FloatArray, FloatArray, FloatArray]]
"""By name, each bin's wavenumber, number of modes and power."""
Ratios = dict[str, tuple[FloatArray, FloatArray]]
"""By name, a ratio and its error."""


def _spectra(spectrum: PowerSpectrum, bands: FloatArray) -> Spectra:
    spectra: Spectra = {}
    for prefix, edges in (("", None), ("band ", bands)):
        wedges = in_wedges(spectrum.box, spectrum.power, edges)
        for n, name in enumerate(WEDGES):
            columns = wedges.k[:, n], wedges.modes[:, n].astype(float), wedges.power[:, n]
            spectra[f"{prefix}power_{name}"] = columns
        line = spectrum.power_1d(edges)
        spectra[f"{prefix}power_1d"] = line.k, np.full(len(line.k), np.nan), line.power
    return spectra


@np.errstate(divide="ignore", invalid="ignore")
def _ratios(found: Spectra, target: Spectra) -> Ratios:
    return {
        name.removeprefix("band "): (power / target[name][2], np.sqrt(2 / modes))
        for name, (_, modes, power) in found.items()
        if name.startswith("band ")
    }


def _large_scales(mock: Grid, field: str, matter: Grid, forest: Forest) -> Ratios:
    mean = mock.mean(field) / forest.mean_flux_at(mock.redshift)
    ratios: Ratios = {"mean_flux": (mean, np.array(np.nan))}
    if MATTER in matter or matter is not mock:
        require_same_redshift(matter, mock)
        fit = linear_bias(mock, field, matter=matter)
        bias, beta = forest.biases(mock.redshift)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios["bias"] = fit.bias / bias, fit.bias_error / abs(bias)
            ratios["beta"] = fit.beta / beta, fit.beta_error / beta
    return ratios
