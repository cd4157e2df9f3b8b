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
    if blinding := blinding_of(attributes):
        lines.append(f"Blinding: {blinding}.")
    ids = [one for one in sightlines.columns.get("id", []) if one != -1]
    if repeats := len(ids) - len(set(ids)):
        lines.append(f"{repeats} sightline(s) repeat an earlier ID. Maps drop only exact copies of a pixel.")
    return "\n".join(lines)
