"""Figures and tables of a catalogue's radius function and profile."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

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
    """Write `radius_function.csv`, `profile.csv` and a figure of both, marked with the name of any `blinding`."""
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
    axes.errorbar(
        (radii.lower + radii.upper)[filled] / 2,
        radii.density[filled],
        radii.error[filled],
        fmt=".-",
        label=label,
    )
    axes.set(title="Radius function", xlabel="radius [Mpc/h]", ylabel="dn/dr [(h/Mpc)$^4$]")
    if filled.any():
        axes.set_yscale("log")


def show_profile(axes: Axes, profile: Profile, label: str | None) -> None:
    """Draw a stacked profile with its error."""
    axes.errorbar(
        profile.distance, profile.contrast, np.nan_to_num(profile.error), fmt=".-", label=label
    )
    axes.set(title="Stacked profile", xlabel="distance / radius", ylabel="contrast", xlim=(0, 3))
