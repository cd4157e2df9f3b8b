"""Skewers through a periodic box: painting them, and learning a model from a reference."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.fft import rfft
from scipy.special import ndtri

from lyamap.cone import noise
from lyamap.cone import skewer_model as step
from lyamap.cone.matter import CELL, STEP, Matter, growth_terms
from lyamap.cone.skewer_model import DEPTH_POWER, GAINS, NOISE, PARAMETERS, SkewerModel
from lyamap.core import progress
from lyamap.core.arrays import FloatArray, IntArray
from lyamap.core.box import Box, dimensions
from lyamap.core.cosmology import Cosmology
from lyamap.core.errors import InputError
from lyamap.core.grid import REDSHIFT_TOLERANCE, Grid
from lyamap.core.machine import require_memory
from lyamap.mock.conditional import Conditional, bin_counts, bin_index, rank_edges
from lyamap.numerics.random import settle_seed, stream_key
from lyamap.numerics.threads import in_threads, serial_blas
from lyamap.simulation.evolve import LINEAR, require_count, require_linear
from lyamap.simulation.lagrangian import resampled_modes

FLUX = "flux_redshift"
SMALLEST_BOX = 25.0  # Mpc/h
BATCH_SAMPLES = 2**17
TRAINING_CELLS = 2**22
ROUNDS = 12
FAINTEST, DEEPEST = 1e-4, 12.0  # optical depths


@dataclass(frozen=True, eq=False)
class Columns:
    """The coarse `properties` of skewers along z, as (properties, skewers, samples).

    They are `length` Mpc/h long, and lie at `places` in the noise's lattice.
    """

    properties: FloatArray
    places: FloatArray
    length: float

    @classmethod
    def of(
        cls, matter: Matter, across: FloatArray, cosmology: Cosmology, redshift: float
    ) -> Columns:
        """The skewers at these transverse positions in Mpc/h."""
        length = matter.lattice.size[2]
        depth = np.linspace(0, length, round(length / STEP), endpoint=False)
        samples = matter.columns(across, depth, growth_terms(cosmology, np.array([redshift])))
        # The plane is tilted in the noise's lattice, as the sky is almost everywhere.
        tilt = np.array([[2, 3, 6], [3, -6, 2]]) / 7
        places = across @ tilt * noise.LATTICE_DISTANCE / cosmology.distance(max(redshift, 1))
        return cls(step.properties(samples, depth[1], periodic=True), places, length)

    def part(self, skewers: slice) -> Columns:
        """Some of the skewers."""
        return Columns(self.properties[:, skewers], self.places[skewers], self.length)

    def fine(self, coarse: FloatArray, samples: int) -> FloatArray:
        """A value along the skewers, at the centres of this many cells."""
        return step.resampled(coarse, (np.arange(samples) + 0.5) * coarse.shape[1] / samples)

    def noise(self, row: FloatArray, samples: int, key: int) -> FloatArray:
        """The Gaussian field for a row of parameters."""
        amplitude = noise.amplitudes(row[NOISE], samples, self.length / samples)
        stretches = np.zeros(len(self.places), np.int64)
        return noise.skewer_noise(key, self.places, stretches, amplitude[None], samples)

    def flux(self, model: SkewerModel, row: FloatArray, normal: FloatArray) -> FloatArray:
        """The flux that a field from `noise` gives. That field is overwritten."""
        weighted = self.fine(step.weighted_sum(row[GAINS], self.properties), normal.shape[1])
        return step.stretched_flux(model.log_depth(weighted, normal), row)


def power_1d(rows: FloatArray, length: float) -> FloatArray:
    """The mean power in Mpc/h of periodic rows, at each of their wavenumbers from 0."""
    modes = rfft(rows - rows.mean(dtype=np.float32))
    return np.mean(modes.real**2 + modes.imag**2, axis=0, dtype=float) * length / rows.shape[1] ** 2


def knot_weights(samples: int, length: float) -> FloatArray:
    """How much each of the noise's knots has to do with each wavenumber of a skewer."""
    k = 2 * np.pi * np.fft.rfftfreq(samples, length / samples)
    log_k = np.log(np.maximum(k, 1e-6))
    hats = np.eye(len(noise.KNOTS))
    return np.array([np.interp(log_k, np.log(noise.KNOTS), hat) * (k > 0) for hat in hats])


def noise_change(weights: FloatArray, found: FloatArray, wanted: FloatArray) -> FloatArray:
    """The change in ln power at the knots, for noise that adds `found` in place of `wanted`."""
    is_used = weights.sum(axis=1) > 0.3
    totals = [np.maximum(weights[is_used] @ power, 1e-12) for power in (wanted, found)]
    change = np.log(totals[0] / totals[1]).clip(-1, 1)
    return np.interp(np.arange(len(weights)), np.flatnonzero(is_used), change)


def _matter_of(linear: Grid) -> Matter:
    require_linear(linear)
    if min(linear.box.size) < SMALLEST_BOX or linear.box.nyquist < 0.99 * np.pi / CELL:
        raise InputError(
            f"{linear.source} has {dimensions(linear.box.shape)} cells over "
            f"{dimensions(linear.box.size)} Mpc/h.\n"
            f"Give a box of {SMALLEST_BOX:g} Mpc/h or more, in cells of {CELL} Mpc/h or less."
        )
    lattice = Box(linear.box.size, tuple(round(side / CELL) for side in linear.box.size))
    return Matter.of_modes(lattice, resampled_modes(lattice, linear[LINEAR]))


def centres(box: Box) -> FloatArray:
    """The transverse position of each of a box's columns."""
    return np.stack(np.meshgrid(box.centres(0), box.centres(1), indexing="ij"), -1).reshape(-1, 2)


@serial_blas()
def paint_skewers(
    model: SkewerModel,
    linear: Grid,
    *,
    cells: int | Sequence[int] | None = None,
    redshift: float | None = None,
    seed: int | None = None,
) -> Grid:
    """Paint a periodic box as a light cone is painted, with a skewer in every cell.

    Parameters
    ----------
    model
        The skewer model.
    linear
        A periodic grid with `linear_overdensity` at z = 0.
    cells
        The cells along the longest side, or along each. By default they are the size of the
        reference's, or 0.78 Mpc/h for a calibrated model. A larger cell is the mean of skewers
        that are about so far apart.
    redshift
        By default the reference's, which is the only one for a model that is not calibrated.
    seed
        The seed of the random draws. By default a fresh one, which the mock records.

    Returns
    -------
    Grid
        `flux_redshift`, averaged over each cell.

    Examples
    --------
    >>> import lyamap
    >>> import numpy as np
    >>> fields = {"linear_overdensity": np.random.default_rng(1).normal(size=(16, 16, 16))}
    >>> linear = lyamap.Grid(lyamap.Box(50, (16, 16, 16)), fields, 0, lyamap.Cosmology(0.3, 0.7))
    >>> lyamap.paint_skewers(lyamap.read("forest-skewers"), linear, redshift=3, seed=2)
    <Grid of 64 x 64 x 64 cells over 50 x 50 x 50 Mpc/h at z = 3: flux_redshift>
    """
    seed = settle_seed(seed)
    redshift = model.redshift if redshift is None else redshift
    lowest, highest = model.redshifts[[0, -1]]
    if not lowest - REDSHIFT_TOLERANCE <= redshift <= highest + REDSHIFT_TOLERANCE:
        raise InputError(
            f"redshift is {redshift:g}, but {model.source} holds from {lowest:g} to {highest:g}.\n"
            "Change `redshift`, or calibrate the model."
        )
    size = np.array(linear.box.size)
    spacing = model.step if model.errors is None else CELL / 4
    if cells is None:
        counts = size / spacing
    else:
        counts = np.array([require_count("cells", one, 2**15, 1) for one in np.ravel(cells)], float)
        counts = counts * size / size.max() if len(counts) == 1 else counts
    box = Box(linear.box.size, tuple(np.maximum(np.rint(counts), 1)))
    require_memory(f"Painting {dimensions(box.shape)} cells", 5.0 * box.cells, "Use fewer `cells`.")
    matter, across, row = _matter_of(linear), centres(box), model.at(redshift)
    samples = box.shape[2] * max(1, round(box.cell_size[2] / model.step))
    flux = np.empty((len(across), box.shape[2]), np.float32)
    each = [max(1, round(cell / spacing)) for cell in box.cell_size[:2]]
    shifts = [np.arange(count) / count for count in each]
    within = np.stack(np.meshgrid(*(one - one.mean() for one in shifts)), -1).reshape(-1, 2)
    batch = max(1, BATCH_SAMPLES // (samples * len(within)))

    def paint(first: int) -> None:
        places = across[first : first + batch, None] + within * box.cell_size[:2]
        columns = Columns.of(matter, places.reshape(-1, 2), linear.cosmology, redshift)
        fine = columns.flux(model, row, columns.noise(row, samples, stream_key(seed, "skewers")))
        in_cells = fine.reshape(len(places), len(within), box.shape[2], -1)
        flux[first : first + batch] = in_cells.mean(axis=1).mean(axis=2)

    in_threads(paint, range(0, len(across), batch))
    attributes = {"seed": seed, "settings": {"model": model.settings}}
    fields = {FLUX: flux.reshape(box.shape)}
    return Grid(box, fields, redshift, linear.cosmology, attributes, "The mock")


@serial_blas()
def train_skewers(reference: Grid, linear: Grid, *, seed: int | None = None) -> SkewerModel:
    """Learn how the flux along a skewer follows the coarse matter, for use in light cones.

    Parameters
    ----------
    reference
        A periodic hydrodynamic simulation's `flux_redshift`, in cells as fine as you have.
    linear
        The `linear_overdensity` at z = 0 that seeded it, on any mesh of the same box.
    seed
        The seed of the fit's random numbers. By default a fresh one, which the model records.

    Returns
    -------
    SkewerModel
        A model that reproduces the reference's flux distribution and 1D power. `lightcone`
        calibrates it to the real forest.

    Examples
    --------
    >>> import lyamap
    >>> flux, linear = lyamap.read("flux.h5"), lyamap.read("linear.h5")  # doctest: +SKIP
    >>> lyamap.train_skewers(flux, linear, seed=1)  # doctest: +SKIP
    """
    seed, box = settle_seed(seed), reference.box
    if not (np.allclose(box.size, linear.box.size, rtol=1e-3) and box.periodic):
        raise InputError(
            f"{reference.source} is not the whole periodic box of {linear.source}.\n"
            "Give the linear field that seeded the reference."
        )
    if box.cell_size[2] > STEP or np.ptp(reference[FLUX]) == 0:
        raise InputError(
            f"{reference.source} has no flux that varies in cells of {STEP} Mpc/h or less.\n"
            "Train on a finer grid."
        )
    count, samples = box.shape[0] * box.shape[1], box.shape[2]
    chosen = np.sort(
        np.random.default_rng(seed).permutation(count)[: TRAINING_CELLS // samples + 1]
    )
    truth = reference[FLUX].reshape(count, samples)[chosen]
    log_depth = np.log(-np.log(truth.clip(np.exp(-DEEPEST), np.exp(-FAINTEST))))
    across = centres(box)[chosen]
    columns = Columns.of(_matter_of(linear), across, reference.cosmology, reference.redshift)
    # The 1D power does not depend on skewers' sharing their noise, which only adds to its scatter.
    columns = replace(columns, places=100 * columns.places)

    row = np.zeros(PARAMETERS)
    row[DEPTH_POWER] = 1
    order = np.argsort(log_depth, axis=None)
    row[GAINS], correlation = _best_gains(columns, order, samples)
    if correlation < 0.2:
        raise InputError(
            f"{linear.source} does not have the phases of {reference.source}: "
            f"their correlation is {correlation:.2f}.\nGive the linear field that seeded it."
        )
    weighted = columns.fine(step.weighted_sum(row[GAINS], columns.properties), samples)
    edges = [np.unique(rank_edges(weighted.ravel(), bin_counts([1], weighted.size // 40)[0]))]
    index = bin_index([weighted], edges, weighted.shape)
    table = Conditional.measure(edges, index.ravel()[order], log_depth.ravel()[order])
    attributes = {"seed": seed, "settings": {"trained_on": reference.fingerprint(FLUX)}}
    epoch = reference.redshift, reference.cosmology
    redshifts = np.array([reference.redshift])
    model = SkewerModel(table, redshifts, row[None], box.cell_size[2], *epoch, attributes)

    expected = table.means(np.exp(-np.exp(table.values)))[index]
    coarse, true = (power_1d(rows, columns.length) for rows in (expected, truth))
    weights = knot_weights(samples, columns.length)
    for done in range(ROUNDS):
        progress.report("Training", done / ROUNDS)
        drawn = columns.flux(model, row, columns.noise(row, samples, stream_key(seed, "fit")))
        found = power_1d(drawn, columns.length)
        row[NOISE] += noise_change(weights, found - coarse, true - coarse)
    progress.report("Training", 1)
    return replace(model, parameters=row[None])


def _best_gains(columns: Columns, order: IntArray, samples: int) -> tuple[FloatArray, float]:
    """The gains that best predict the optical depth's normal score, and that correlation."""
    score = np.empty(len(order))
    score[order] = ndtri((np.arange(len(order)) + 0.5) / len(order))
    terms = np.array([columns.fine(one, samples).ravel() for one in columns.properties], float)
    terms -= terms.mean(axis=1, keepdims=True)
    gains = np.linalg.lstsq(terms @ terms.T, terms @ score)[0]
    return gains, float(np.std(gains @ terms) * np.sign(gains[0] + gains[1]))
