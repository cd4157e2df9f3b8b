"""Many independent mocks from seeds: evolve, paint and measure."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lyamap.core.arrays import FloatArray
from lyamap.core.box import Box, dimensions
from lyamap.core.errors import InputError, require_positive
from lyamap.core.grid import main_field
from lyamap.core.version import __version__
from lyamap.io.ensemble import ensemble_folder, member_file, member_seed
from lyamap.io.grid import write_grid
from lyamap.io.model import read_model
from lyamap.io.output import require_space
from lyamap.mock.model import CELL_TOLERANCE, Model
from lyamap.numerics.random import settle_seed
from lyamap.simulation.evolve import Solver, evolve
from lyamap.stats.ensemble import Ensemble, ensemble_edges, measure
from lyamap.workflows.resources import PROCESS_BYTES, Resources

MOST_MEMBERS, FEWEST_CELLS = 99_999, 8
MEMBER_BYTES = 20e3  # on disk, without its mock


def ensemble(
    model: Model | str | Path,
    folder: str | Path,
    *,
    count: int,
    box: float,
    seed: int | None = None,
    keep_boxes: bool = False,
    k_edges: Sequence[float] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> Ensemble:
    """Make `count` mocks in cubes of `box` Mpc/h, and write their spectra's mean and covariance in `folder`.

    Each has its own Gaussian initial conditions, evolved as the model's dark matter was. `k_edges` are in h/Mpc.
    A rerun carries on where the last one stopped, with its seed if none is given, and may raise `count`. The mocks are
    made on `workers` local Dask processes or through a `scheduler`, if either is given.
    """
    resources = Resources(None, workers, scheduler)
    model = model if isinstance(model, Model) else read_model(model)
    if not 2 <= count <= MOST_MEMBERS:
        raise InputError(f"count is {count}. A covariance needs from 2 to {MOST_MEMBERS} mocks.")
    mesh = _mesh(model, box)
    edges = ensemble_edges(mesh, k_edges)
    size = PROCESS_BYTES + Solver(**model.solver_settings).bytes_per_cell * mesh.cells
    resources.require_memory(f"Evolving {dimensions(mesh.shape)} cells", size, "Use a smaller box.")
    with ensemble_folder(Path(folder), model.redshift, model.cosmology) as store:
        seed = settle_seed(store.earlier.get("seed") if seed is None and not overwrite else seed)
        settings = {"model": _fingerprint(model), "box": mesh.size, "seed": seed}
        settings |= {"keep_boxes": keep_boxes, "k_edges": edges, "lyamap_version": __version__}
        store.plan(settings, count, overwrite)
        measured = {number: store.member(number) for number in range(1, count + 1)}
        missing = [number for number, found in measured.items() if found is None]
        member_bytes = MEMBER_BYTES + keep_boxes * 4.0 * len(model.steps) * mesh.cells
        require_space(store.path / "members", member_bytes * len(missing))

        def job(number: int) -> tuple[Any, ...]:
            place = store.scratch.absolute() / member_file("mock", number)
            return model, mesh, member_seed(seed, number), edges, place if keep_boxes else None

        results = resources.run(_member, map(job, missing), len(missing), "Making mocks", size)
        for result, number in zip(results, missing, strict=True):
            store.write_member(number, result)
            measured[number] = result
        found = Ensemble.of([one for one in measured.values() if one])
        store.write_results(found)
    return found


def _mesh(model: Model, side: float) -> Box:
    """A cube of the model's cells."""
    require_positive("box", side)
    if extra := set(model.needs) - {"dm_density", "dm_velocity_z"}:
        raise InputError(
            f"{model.source} needs {', '.join(sorted(extra))}. Train it without `gas=reference`."
        )
    if not model.solver_settings:
        raise InputError(
            f"{model.source} did not learn on dark matter from evolve, so its mocks would be biased.\n"
            "Evolve the reference's linear field, and train with `dark_matter`; or use the ready model pm-z2."
        )
    shape = [max(FEWEST_CELLS, round(min(side / cell, 1e6))) for cell in model.cell_size]
    if any(
        abs(side / cells / cell - 1) > CELL_TOLERANCE
        for cells, cell in zip(shape, model.cell_size, strict=True)
    ):
        raise InputError(
            f"A box of {side:g} Mpc/h does not hold {FEWEST_CELLS} or more whole cells of {model.source}.\n"
            f"Use `box` {shape[0] * model.cell_size[0]:g}."
        )
    return Box((side,) * 3, tuple(shape))


def _fingerprint(model: Model) -> str:
    """Two trainings that agree in all of these made the same model."""
    traits: tuple[Any, ...] = (
        model.references,
        model.fitted_error,
        model.held_out_error,
        model.needs,
    )
    return hashlib.blake2b(
        repr((*traits, [step.target for step in model.steps])).encode(), digest_size=8
    ).hexdigest()


def _member(
    model: Model, box: Box, seed: int, edges: Sequence[float], path: Path | None
) -> dict[str, FloatArray]:
    settings = {"cosmology": model.cosmology, "velocities": "z", **model.solver_settings}
    mock = model.paint(
        evolve(box=box.size, cells=box.shape, redshift=model.redshift, seed=seed, **settings),
        seed=seed,
    )
    if path:
        write_grid(mock, path, overwrite=True)
    return measure(mock, main_field(mock.fields), edges)
