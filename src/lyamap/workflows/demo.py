"""The whole loop on the two small simulations that ship with the package."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lyamap.core.fields import NUMBER
from lyamap.core.grid import Grid
from lyamap.core.sightlines import Sightlines
from lyamap.io.files import write
from lyamap.io.grid import read_grid
from lyamap.io.output import Report
from lyamap.mock.model import Model
from lyamap.mock.training import train
from lyamap.numerics.separable import gaussian_smoothing
from lyamap.report.contents import show_pixels
from lyamap.report.panels import Slice, colours, figure_of, save
from lyamap.stats.validation import validate
from lyamap.survey.observe import observe
from lyamap.tomography.reconstruct import reconstruct

DATA = Path(__file__).parents[1] / "data"
FILES = ("demo.png", "model.h5", "mock.h5", "sightlines.h5", "map.h5")
FLUX = "flux_redshift"
SMOOTHING = 2.0  # Mpc/h


def demo(folder: str | Path, *, seed: int = 1, overwrite: bool = False) -> dict[str, float]:
    """Train on one box, paint another, observe it and map it.

    Both boxes ship with the package.

    Parameters
    ----------
    folder
        Where to write the model, the mock, the sightlines, the map and a figure of them.
    seed
        The random seed of every step, 1 by default.
    overwrite
        Whether to replace an earlier demo in the folder. By default it is refused.

    Returns
    -------
    dict
        The mock's scores against the true flux: `cdf_distance`, the worst `monopole_error`, and
        the `correlation` from 1 to 1.5 h/Mpc. Also the number of `sightlines`, and the `pearson`
        correlation of the map with the mock when both are smoothed by 2 Mpc/h.

    Examples
    --------
    >>> import lyamap
    >>> sorted(lyamap.demo("lyamap-demo"))  # doctest: +SKIP
    ['cdf_distance', 'correlation', 'monopole_error', 'pearson', 'sightlines']
    """
    with Report("demo", FILES).staged(Path(folder), overwrite) as scratch:
        truth = read_grid(DATA / "box_b.h5")
        model = train(read_grid(DATA / "box_a.h5"), seed=seed)
        mock = model.paint(truth, seed=seed)
        sightlines = observe(mock, "pfs", seed=seed)
        flux_map = reconstruct(sightlines, cell=mock.box.cell_size[0])
        results: list[Model | Grid | Sightlines] = [model, mock, sightlines, flux_map]
        for name, result in zip(FILES[1:], results, strict=True):
            write(result, scratch / name)
        save(_figure(truth, mock, sightlines, flux_map), scratch / FILES[0])

    scores = {name: np.ravel(value) for name, value in validate(mock, truth).scores.items()}
    smooth = gaussian_smoothing(mock.box, SMOOTHING)
    true_delta = smooth(mock.contrast(FLUX)).ravel()
    mapped_delta = smooth(flux_map["delta_flux"]).ravel()
    pearson = np.corrcoef(true_delta, mapped_delta)[0, 1]
    return {
        "cdf_distance": float(scores[f"cdf_distance_{FLUX}"][0]),
        "monopole_error": float(abs(scores["monopole_error"][1:]).max()),
        "correlation": float(scores["correlation"][3]),
        "sightlines": sightlines.count,
        "pearson": float(pearson),
    }


def _figure(truth: Grid, mock: Grid, sightlines: Sightlines, flux_map: Grid) -> Figure:
    figure, panels = figure_of(4, 2, (5.2, 4.3))
    plane = Slice(truth.box)
    flux = colours(truth.kind(FLUX), truth[FLUX])
    noisy = colours(NUMBER, sightlines.delta)
    delta = colours(NUMBER, flux_map["delta_flux"])
    plane.show(panels[0], truth[FLUX], "True flux: hydrodynamic simulation", flux)
    plane.show(panels[1], mock[FLUX], "Mock flux: painted on its dark matter", flux)
    show_pixels(panels[2], sightlines, plane, "Sightlines near this plane: delta", noisy)
    plane.show(panels[3], flux_map["delta_flux"], "Map from all the sightlines: delta", delta)
    return figure
