"""Many independent mocks from seeds: evolve, paint and measure."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box, dimensions
from lyamap.core.errors import InputError, require_positive
from lyamap.core.grid import main_field
from lyamap.forest.fits import PIVOT
from lyamap.io.ensemble import EnsembleFolder, ensemble_folder, member_file, member_seed
from lyamap.io.grid import write_grid
from lyamap.io.model import read_model
from lyamap.io.output import require_space
from lyamap.mock.model import Model
from lyamap.mock.requirements import CELL_TOLERANCE, nearest_cell, sides
from lyamap.simulation.evolve import Solver, evolve
from lyamap.stats.ensemble import Ensemble, ensemble_edges, measure
from lyamap.workflows.resources import PROCESS_BYTES, Resources

MOST_MEMBERS = 99_999
FEWEST_CELLS, MOST_CELLS = 8, 256  # along a side; the second guides the default cell size
MEMBER_BYTES = 20e3  # on disk, without its mock


def ensemble(
    model: Model | str | Path,
    folder: str | Path,
    *,
    count: int,
    box: float,
    redshift: float | None = None,
    cell: float | None = None,
    seed: int | None = None,
    keep_boxes: bool = False,
    k_edges: Sequence[float] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> Ensemble:
    """Make many independent mocks, and write the mean and covariance of their power spectra.

    Each mock has its own Gaussian initial conditions, evolved as the model's dark matter was. A
    rerun carries on where the last one stopped, and may raise `count`.

    Parameters
    ----------
    model
        A `Model`, its file, or a ready model's name. It must have been trained on dark matter
        from `evolve`.
    folder
        Where to write the results, and to keep each mock's statistics.
    count
        The number of mocks, from 2 to 99,999.
    box
        The side of each cube, in Mpc/h. It must hold 8 or more whole cells of the model.
    redshift
        The redshift of the mocks. By default it is 2.33, or the nearest that the model covers.
    cell
        Which of the model's cell sizes to use, in Mpc/h. By default it is the finest that gives at
        most 256 cells along a side, or else the coarsest.
    seed
        The seed from which each mock's own is derived. By default a rerun keeps the last run's,
        and a new run draws one.
    keep_boxes
        Whether to keep each mock, and not only its statistics. By default they are not kept.
    k_edges
        The edges of the bins of k, in h/Mpc. By default there are up to 32 bins, each a whole
        number of fundamental modes wide.
    workers
        Make the mocks on this many local Dask processes. By default they are made in this one.
    scheduler
        The address of a Dask scheduler, whose workers make the mocks instead.
    overwrite
        Whether to start again. By default a run carries on from what is in the folder.

    Returns
    -------
    Ensemble
        Every mock's multipoles and 1D power, with their mean and covariance.

    Examples
    --------
    >>> import lyamap
    >>> mocks = lyamap.ensemble("forest", "mocks", count=3, box=25, seed=1)
    >>> len(mocks.members)
    3
    """
    resources = Resources(None, workers, scheduler)
    model = model if isinstance(model, Model) else read_model(model)
    require_count(count)
    is_single = not (model.others or model.calibrations)
    model = _chosen(model, box, redshift, cell)
    mesh = _mesh(model, box)
    edges = ensemble_edges(mesh, k_edges)
    size = PROCESS_BYTES + Solver(**model.solver_settings).bytes_per_cell * mesh.cells
    resources.require_memory(f"Evolving {dimensions(mesh.shape)} cells", size, "Use a smaller box.")
    with ensemble_folder(Path(folder), model.redshift, model.cosmology) as store:
        settings = {"model": _fingerprint(model, is_single), "box": mesh.size}
        store.plan(settings | {"keep_boxes": keep_boxes, "k_edges": edges}, seed, count, overwrite)

        def job(number: int, seed: int) -> tuple[Any, ...]:
            place = store.scratch.absolute() / member_file("mock", number)
            return model, mesh, seed, edges, place if keep_boxes else None

        on_disk = MEMBER_BYTES + (4.0 * len(model.steps) * mesh.cells if keep_boxes else 0)
        found = Ensemble.of(made_members(store, _member, job, resources, size, on_disk))
        store.write_results(found)
    return found


def require_count(count: int) -> None:
    """Refuse a number of mocks that gives no covariance."""
    if not 2 <= count <= MOST_MEMBERS:
        raise InputError(f"count is {count}. A covariance needs from 2 to {MOST_MEMBERS} mocks.")


def made_members(
    store: EnsembleFolder,
    make: Callable[..., dict[str, FloatArray]],
    job: Callable[[int, int], tuple[Any, ...]],
    resources: Resources,
    in_memory: float,
    on_disk: float,
) -> list[dict[str, FloatArray]]:
    """Every member's statistics. Those that the folder lacks are `make(*job(number, seed))`.

    Each takes so many bytes `in_memory` while it is made, and `on_disk` afterwards.
    """
    measured = {number: store.member(number) for number in range(1, store.count + 1)}
    missing = [number for number, found in measured.items() if found is None]
    require_space(store.path / "members", on_disk * len(missing))
    jobs = (job(number, member_seed(store.seed, number)) for number in missing)
    results = resources.run(make, jobs, len(missing), "Making mocks", in_memory)
    for result, number in zip(results, missing, strict=True):
        store.write_member(number, result)
        measured[number] = result
    return [one for one in measured.values() if one]


def _chosen(model: Model, side: float, redshift: float | None, cell: float | None) -> Model:
    """The model at the ensemble's redshift and cell size."""
    require_positive("box", side)
    sizes = model.cell_sizes
    if cell is None:
        cell_size = next((one for one in sizes if side / one[0] < MOST_CELLS + 0.5), sizes[-1])
    else:
        require_positive("cell", cell)
        cell_size = nearest_cell(sizes, (cell,) * 3)
        if abs(max(cell_size) / cell - 1) > CELL_TOLERANCE:
            raise InputError(f"cell is {cell:g}. Give {' or '.join(map(sides, sizes))} Mpc/h.")
    lowest, highest = model.redshift_range(cell_size)
    if redshift is None:
        redshift = min(max(PIVOT, lowest), highest)
    model.require_redshift("The ensemble", redshift, cell_size)
    return model.at(redshift, cell_size)


def _mesh(model: Model, side: float) -> Box:
    """A cube of the model's cells."""
    if extra := set(model.needs) - {"dm_density", "dm_velocity_z"}:
        raise InputError(
            f"{model.source} needs {', '.join(sorted(extra))}. Train it without `gas=reference`."
        )
    if not model.solver_settings:
        raise InputError(
            f"{model.source} did not learn on dark matter from evolve, "
            "so its mocks would be biased.\n"
            "Evolve the reference's linear field, and train with `dark_matter`; "
            "or use the ready model forest."
        )
    shape = [max(FEWEST_CELLS, round(min(side / cell, 1e6))) for cell in model.cell_size]
    ratios = [side / cells / cell for cells, cell in zip(shape, model.cell_size, strict=True)]
    if any(abs(ratio - 1) > CELL_TOLERANCE for ratio in ratios):
        raise InputError(
            f"A box of {side:g} Mpc/h does not hold {FEWEST_CELLS} or more whole cells of "
            f"{model.source}.\n"
            f"Use `box={shape[0] * model.cell_size[0]:g}`."
        )
    return Box((side,) * 3, tuple(shape))


def _fingerprint(model: Model, is_single: bool) -> str:
    """Two trainings that agree in all of these made the same model, for one redshift."""
    targets = [step.target for step in model.steps]
    traits: tuple[Any, ...] = (
        model.references,
        model.fitted_error,
        model.held_out_error,
        model.needs,
        targets,
    )
    if not is_single:
        traits += (model.redshift, model.cell_size, model.settings.get("calibration"))
        traits += tuple(float(step.log_depth) for step in model.calibrations)
    return hashlib.blake2b(repr(traits).encode(), digest_size=8).hexdigest()


def _member(
    model: Model, box: Box, seed: int, edges: Sequence[float], path: Path | None
) -> dict[str, FloatArray]:
    settings = model.evolve_settings
    dark_matter = evolve(
        box=box.size, cells=box.shape, redshift=model.redshift, seed=seed, **settings
    )
    mock = model.paint(dark_matter, seed=seed)
    del dark_matter
    if path:
        write_grid(mock, path, overwrite=True)
    return measure(mock, main_field(mock.fields), edges)
