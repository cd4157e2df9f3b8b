"""Figures and tables of a catalogue's radius function and profile."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatterSciNotation, LogLocator

from lyamap.io.output import Report
from lyamap.report.panels import figure_of, mark_blinding, save
from lyamap.report.tables import write_blinding, write_csv
from lyamap.structure.populations import Profile, RadiusFunction

FILES = ("population.png", "radius_function.csv", "profile.csv")
REPORT = Report("population", FILES)


def write_population(
    radii: RadiusFunction,
    profile: Profile,
    folder: str | Path,
    *,
    blinding: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write `radius_function.csv`, `profile.csv` and `population.png`, a figure of both.

    Parameters
    ----------
    radii
        The result of `radius_function`.
    profile
        The result of `stacked_profile`.
    folder
        Where to write the files.
    blinding
        The name of the data's blinding scheme, with which the results are then marked. By default
        there is none.
    overwrite
        Whether to replace an earlier report in the folder. By default it is refused.

    Examples
    --------
    >>> import lyamap
    >>> from pathlib import Path
    >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> voids = lyamap.find_voids(grid, volume_fraction=0.2)
    >>> radii = lyamap.radius_function(voids, grid)
    >>> lyamap.write_population(radii, lyamap.stacked_profile(voids, grid), "voids")
    >>> sorted(path.name for path in Path("voids").glob("*.csv"))
    ['profile.csv', 'radius_function.csv']
    """
    figure, (left, right) = figure_of(2)
    show_radius_function(left, radii, None)
    show_profile(right, profile, None)
    with REPORT.staged(Path(folder), overwrite) as scratch:
        save(mark_blinding(figure, blinding), scratch / FILES[0])
        write_blinding(blinding, scratch)
        write_csv(radii, scratch / FILES[1])
        write_csv(profile, scratch / FILES[2])


def show_radius_function(axes: Axes, radii: RadiusFunction, label: str | None) -> None:
    """Draw the bins that hold any object."""
    filled = radii.count > 0
    radius = (radii.lower + radii.upper) / 2
    density = np.where(filled, radii.density, np.nan)
    # A bin of one object has an error as large as itself, which a logarithmic axis cannot hold.
    below = density - density**2 / (density + radii.error)
    axes.errorbar(radius, density, (below, radii.error), fmt=".-", label=label)
    axes.set(title="Radius function", xlabel="radius [Mpc/h]", ylabel="dn/dr [(h/Mpc)$^4$]")
    if filled.any():
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        axes.yaxis.set_major_formatter(LogFormatterSciNotation(minor_thresholds=(np.inf, np.inf)))


def show_profile(axes: Axes, profile: Profile, label: str | None) -> None:
    """Draw a stacked profile with its error."""
    error = np.nan_to_num(profile.error)
    axes.errorbar(profile.distance, profile.contrast, error, fmt=".-", label=label)
    axes.set(title="Stacked profile", xlabel="distance / radius", ylabel="contrast", xlim=(0, 3))
