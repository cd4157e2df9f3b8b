"""What `ingest` kept and removed, in words."""

from lyamap.core.box import by
from lyamap.core.sightlines import Sightlines
from lyamap.core.sky import blinding_of
from lyamap.report.tables import markdown


def describe_ingestion(sightlines: Sightlines) -> str:
    """The pixels that each cut removed, and the survey that is left."""
    attributes, settings = sightlines.attributes, sightlines.attributes["settings"]
    rows = [
        (name, str(pixels), str(settings["sightlines_removed"].get(name, 0)))
        for name, pixels in settings["pixels_removed"].items()
    ]
    lines = [
        markdown(("cut", "pixels removed", "sightlines removed"), rows),
        f"Kept {len(sightlines.delta)} pixels in {sightlines.count} sightlines from {settings['files']} file(s).",
        f"Box: {by(sightlines.box_size)} Mpc/h at z = {sightlines.redshift:.3g}. "
        f"Spacing: {sightlines.spacing:.3g} Mpc/h.",
        f"Noise: {attributes['noise_rule']}.",
    ]
    if "weight_variance_factor" in attributes:
        factor = attributes["weight_variance_factor"]
        lines.append(f"The pixels' scatter shows that WEIGHT counts {factor:.2g} times the forest's variance.")
    if "scatter_over_sigma" in attributes:
        lines.append(f"The pixels' own scatter is {attributes['scatter_over_sigma']:.2f} times this noise.")
    if blinding := blinding_of(attributes):
        lines.append(f"Blinding: {blinding}.")
    ids = [one for one in sightlines.columns.get("id", []) if one != -1]
    if repeats := len(ids) - len(set(ids)):
        lines.append(f"{repeats} sightline(s) repeat an earlier ID. Maps drop only exact copies of a pixel.")
    return "\n".join(lines)
