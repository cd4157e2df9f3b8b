"""References with an approximate solver's dark matter, from the same initial conditions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lyamap.core.errors import InputError
from lyamap.core.fields import FLUX, standard_kind
from lyamap.core.grid import Grid, require_same_redshift
from lyamap.mock.canvas import DM, VELOCITY
from lyamap.mock.training_box import Scale
from lyamap.stats.power import require_same_mesh

DARK_FIELDS = (DM, VELOCITY)
LEAST_CORRELATION = 0.3
SAMPLE = 2**18  # cells


def substituted(
    references: Sequence[Grid], dark_matter: Sequence[Grid], needs: Sequence[str], tracer: str
) -> list[Grid]:
    """Each reference with its partner's dark matter, which must correlate with its `tracer`."""
    if len(dark_matter) != len(references):
        raise InputError(
            f"There are {len(references)} reference(s) and "
            f"{len(dark_matter)} dark matter grid(s).\n"
            "Give one `dark_matter` for each reference, in the same order."
        )
    if DM not in needs:
        raise InputError(
            "This model would read no dark matter. Leave out `dark_matter`, or `gas=reference`."
        )
    grids = []
    for reference, dark in zip(references, dark_matter, strict=True):
        require_same_mesh(dark, reference)
        require_same_redshift(dark, reference)
        _require_same_phases(dark, reference, tracer)
        fields = {**reference.fields, **{name: dark[name] for name in needs if name in DARK_FIELDS}}
        source = f"{reference.source} with {dark.source}"
        grids.append(replace(reference, fields=fields, attributes=dark.attributes, source=source))
    return grids


def _require_same_phases(dark: Grid, reference: Grid, tracer: str) -> None:
    cells = np.random.default_rng(0).integers(dark.box.cells, size=(1, 1, SAMPLE))
    matter, traced = (
        Scale.of(name, values)(values.ravel()[cells]).ravel()
        for name, values in ((DM, dark[DM]), (tracer, reference[tracer]))
    )
    both_vary = np.ptp(matter) > 0 and np.ptp(traced) > 0
    correlation = np.corrcoef(matter, traced)[0, 1] if both_vary else 0.0
    sign = -1 if standard_kind(tracer) is FLUX else 1  # flux is low where the density is high
    if sign * correlation < LEAST_CORRELATION:
        raise InputError(
            f"{dark.source} does not have the phases of {reference.source}: "
            f"its correlation with {tracer} is {correlation:.2f}.\n"
            "Make it with evolve and `linear`, from that reference's own linear field."
        )
