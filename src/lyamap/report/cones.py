"""What a light cone's folder or a skewer model holds, in words and in a figure."""

import functools
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lyamap.cone.skewer_model import ERRORS, SkewerModel
from lyamap.core.arrays import FloatArray
from lyamap.core.cosmology import LYMAN_ALPHA, Cosmology
from lyamap.core.errors import InputError
from lyamap.core.sky import directions
from lyamap.report.tables import markdown
from lyamap.survey.damping import DAMPED

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from lyamap.survey.transmissions import Quasars, Skewers

MOST_POINTS = 100_000
WEDGE_SKEWERS, WEDGE_FILES = 400, 4
WEDGE_PIXELS = 20  # are averaged into each point of the wedge


def describe_skewer_model(model: SkewerModel) -> str:
    """Where a skewer model comes from, and the errors that any calibration left."""
    origin = f"Paints skewers as learned from a reference at z = {model.redshift:g}."
    if model.errors is None:
        return f"{origin} `lyamap lightcone` calibrates it, or `lyamap calibrate` does so once."
    pairs = zip(model.redshifts, model.errors, strict=True)
    rows = [(f"{z:g}", *(f"{error:+z.1%}" for error in errors)) for z, errors in pairs]
    return f"{origin}\nErrors that remain after calibration:\n{markdown(('z', *ERRORS), rows)}"


def describe_cone(folder: Path) -> str:
    """A light cone's settings, patches and counts."""
    from lyamap.io.cone_folder import read_record, transmissions
    from lyamap.io.quickquasars import MASTER, read_masters

    files, record = transmissions(folder), read_record(folder)
    lines = [f"{name}: {value!s:.200}" for name, value in record.get("settings", {}).items()]
    for patch, state in record.get("patches", {}).items():
        lines.append(f"patch: {patch}" + ("" if state == "finished" else ", unfinished"))
    size = sum(path.stat().st_size for path in files.values())
    lines += ["", f"{len(files)} transmission file(s) of {size / 1e9:.3g} GB in all."]
    if (folder / MASTER).exists():
        quasars, absorbers = read_masters(folder)
        damped = np.count_nonzero(absorbers.log_column >= DAMPED)
        lowest, highest = quasars.redshift.min(), quasars.redshift.max()
        lines.append(f"{len(quasars)} quasars from z = {lowest:.2f} to {highest:.2f}.")
        lines.append(f"{len(absorbers)} absorbers, of which {damped} are damped.")
    return "\n".join(lines).strip()


def cone_figure(folder: Path) -> "Figure":
    """The footprint, a wedge along a line of constant declination, and three skewers."""
    from matplotlib.figure import Figure

    from lyamap.io.cone_folder import read_cosmology, transmissions
    from lyamap.io.quickquasars import MASTER, read_masters

    files = transmissions(folder)
    if not (folder / MASTER).exists():
        raise InputError(f"{folder} has no {MASTER}. Finish the run that makes it.")
    quasars = read_masters(folder)[0]
    skewers = _central_strip(files, quasars)
    figure = Figure((13, 9.5), layout="constrained")
    rows = [["sky", "wedge", "wedge"]] * 3 + [[name] * 3 for name in "abc"]
    panels = figure.subplot_mosaic(rows)  # type: ignore[arg-type]
    _show_footprint(panels["sky"], quasars, skewers.quasars)
    _show_wedge(panels["wedge"], skewers, read_cosmology(folder))
    by_redshift = np.argsort(skewers.quasars.redshift)
    for name, rank in zip("abc", (0.55, 0.85, 0.98), strict=True):
        _show_skewer(panels[name], skewers[by_redshift[[int(rank * len(by_redshift))]]])
    panels["a"].legend(loc="lower right", ncols=4, fontsize="small")
    panels["c"].set_xlabel("observed wavelength [Angstrom]")
    return figure


def _central_strip(files: dict[int, Path], quasars: "Quasars") -> "Skewers":
    """The skewers nearest to one declination, in the files nearest to the footprint's middle."""
    from lyamap.cone.footprint import pixel_of
    from lyamap.io.quickquasars import nside_of, read_skewers

    direction = directions(quasars.ra, quasars.dec)
    closeness = direction @ direction[np.argmax(direction @ direction.mean(axis=0))]
    offset = abs(quasars.dec - quasars.dec[np.argmax(closeness)])
    near = np.flatnonzero(closeness > math.cos(math.radians(4)))
    near = near[np.argsort(offset[near])[:WEDGE_SKEWERS]]
    pixel = pixel_of(quasars.ra[near], quasars.dec[near], nside_of(files))
    pixels, counts = np.unique(pixel[np.isin(pixel, list(files))], return_counts=True)
    if not len(pixels):
        raise InputError("The files about the footprint's middle are missing. Make them again.")
    parts = []
    for number in pixels[np.argsort(-counts)[:WEDGE_FILES]]:
        skewers = read_skewers(files[number])
        parts.append(skewers[np.isin(skewers.quasars.id, quasars.id[near])])
    return functools.reduce(lambda first, second: first.followed_by(second), parts)


def _about(ra: FloatArray, centre: float) -> FloatArray:
    """Right ascensions within 180 degrees of a centre."""
    return centre + (ra - centre + 180) % 360 - 180


def _show_footprint(axes: "Axes", quasars: "Quasars", strip: "Quasars") -> None:
    some = quasars[:: len(quasars) // MOST_POINTS + 1]
    centre = float(strip.ra[0])
    size = float(np.clip(2e4 / len(some), 0.1, 8))
    axes.scatter(_about(some.ra, centre), some.dec, size, "0.5", linewidths=0, rasterized=True)
    axes.scatter(_about(strip.ra, centre), strip.dec, size, "C3", linewidths=0)
    axes.invert_xaxis()
    axes.xaxis.set_major_formatter(lambda ra, _: f"{ra % 360:g}")
    axes.set(title=f"{len(quasars)} quasars", xlabel="RA [deg]", ylabel="Dec [deg]")


def _show_wedge(axes: "Axes", skewers: "Skewers", cosmology: Cosmology) -> None:
    quasars = skewers.quasars
    count = len(skewers.wavelength) // WEDGE_PIXELS
    kept = count * WEDGE_PIXELS
    flux = skewers.alpha[:, :kept].reshape(-1, count, WEDGE_PIXELS).mean(axis=2)
    redshift = skewers.wavelength[:kept].reshape(count, -1).mean(axis=1) / LYMAN_ALPHA - 1
    ra = _about(quasars.ra, quasars.ra[0])
    angle = np.radians(ra - ra.mean()) * np.cos(np.radians(quasars.dec))
    row, column = np.nonzero(redshift < quasars.redshift[:, None])
    distance = cosmology.distance(redshift)[column]
    x, y = distance * np.cos(angle[row]), distance * np.sin(angle[row])
    style: dict[str, Any] = {"cmap": "magma", "vmin": 0, "vmax": 1, "rasterized": True}
    points = axes.scatter(x, y, 3, flux[row, column], marker="s", linewidths=0, **style)
    distance = cosmology.distance(quasars.redshift)
    axes.scatter(distance * np.cos(angle), distance * np.sin(angle), 7, "C0", label="quasars")
    axes.set(title="A wedge through the red strip", xlabel="distance [Mpc/h]")
    axes.set_ylabel("across [Mpc/h]")
    axes.legend(loc="upper left")
    axes.figure.colorbar(points, ax=axes, label="flux")


def _show_skewer(axes: "Axes", skewer: "Skewers") -> None:
    redshift = skewer.quasars.redshift[0]
    seen = skewer.wavelength < 1275 * (1 + redshift)
    lines = {"Lyman-alpha": skewer.alpha, "Lyman-beta": skewer.beta, "silicon": skewer.metals}
    for name, flux in lines.items():
        axes.plot(skewer.wavelength[seen], flux[0, seen], linewidth=0.4, label=name)
    places = LYMAN_ALPHA * (1 + skewer.absorbers.redshift)
    axes.plot(places, np.full(len(places), 1.08), "kv", markersize=5, label="absorbers")
    axes.set(ylabel=f"z = {redshift:.2f}", ylim=(-0.02, 1.15))
    axes.margins(x=0)
