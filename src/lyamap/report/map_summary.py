"""The few lines that say what a map is, and what was found in its data."""

from collections.abc import Mapping
from typing import Any

from lyamap.core.box import Box, dimensions
from lyamap.core.cosmology import LYMAN_ALPHA

MOST_LISTED = 4
NOTABLE = 0.005  # in the flux
FAIR_FIT = (0.8, 1.25)  # chi-squared for each degree of freedom


def map_summary(name: str, box: Box, attributes: Mapping[str, Any]) -> str:
    """A summary of the map with this box and these attributes."""
    report, settings = attributes["data_report"], attributes["settings"]
    mesh = f"{dimensions(box.shape)} cells of {max(box.cell_size):.3g} Mpc/h"
    if attributes.get("patches", 1) > 1:
        mesh += f", in {attributes['patches']} patches"
    lines = [f"{name}: the {settings['method']} map of {report['pixels']:,} pixels, on {mesh}."]
    if left_out := report["left_out"]:
        lines.append(f"Left out {sum(left_out.values()) / report['pixels']:.2%} of the pixels:")
        for reason, count in left_out.items():
            lines.append(f"  {count:>9,}  {reason}{_details(reason, report)}")
    elif settings["clean"]:
        lines.append("No pixel was left out.")
    if mended := _mended(report):
        lines.append(f"Allowed for {'; '.join(mended)}.")
    if freedom := attributes.get("degrees_of_freedom"):
        ratio = attributes["chi_squared"] / freedom
        line = f"Chi-squared is {ratio:.3f} for each of {freedom:,.0f} degrees of freedom."
        if ratio > FAIR_FIT[1]:
            line += " The data vary more than the model says, so the map may hold false structure."
        elif ratio < FAIR_FIT[0]:
            line += " The data vary less than the model says, so its errors may be too large."
        lines.append(line)
    return "\n".join(lines)


def _details(reason: str, report: Mapping[str, Any]) -> str:
    if reason == "absorbers":
        return f" ({report['absorbers']})"
    if reason == "bad sightlines":
        return f" ({_listed([str(index) for index in report['bad_sightlines']], 'number ')})"
    if not (ranges := report.get(reason.replace(" ", "_"))):
        return ""
    on_sky = report["coordinate"] == "redshift"
    if reason == "sky lines":
        middles = [(low + high) / 2 for low, high in ranges]
        form = "{:.0f} Angstrom" if on_sky else "{:.1f} Mpc/h"
        places = [LYMAN_ALPHA * (1 + z) for z in middles] if on_sky else middles
        return f" ({_listed([form.format(place) for place in places], 'at ')})"
    form = "z = {:.3f} to {:.3f}" if on_sky else "{:.1f} to {:.1f} Mpc/h"
    return f" ({_listed([form.format(*ends) for ends in ranges], '')})"


def _listed(items: list[str], lead: str) -> str:
    more = f" and {len(items) - MOST_LISTED} more" if len(items) > MOST_LISTED else ""
    return lead + ", ".join(items[:MOST_LISTED]) + more


def _mended(report: Mapping[str, Any]) -> list[str]:
    mended = []
    if abs(report.get("noise_scale", 1) - 1) > 0.01:
        mended.append(f"noise {report['noise_scale']:.2f} times the stated")
    if abs(report.get("mean_flux_error", 0)) > NOTABLE:
        mended.append(f"a mean delta of {report['mean_flux_error']:+.3f}")
    if report.get("mean_flux_drift", 0) > NOTABLE:
        mended.append(f"a drift of {report['mean_flux_drift']:.1%} in the mean flux")
    continuum = sum(report.get(f"continuum_{part}", 0) ** 2 for part in ("sigma", "wander")) ** 0.5
    if continuum > NOTABLE:
        mended.append(f"continuum errors of {continuum:.0%}")
    return mended
