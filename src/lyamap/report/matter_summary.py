"""The few lines that say what a matter map is, and what was made of its galaxies."""

from lyamap.core.box import dimensions
from lyamap.core.grid import Grid


def matter_summary(name: str, grid: Grid) -> str:
    """A summary of a map from `infer_matter`."""
    box, report = grid.box, grid.attributes["data_report"]
    mesh = f"{dimensions(box.shape)} cells of {max(box.cell_size):.3g} Mpc/h"
    lines = [f"{name}: the matter from {report['pixels']:,} pixels, on {mesh}."]
    if box.periodic:
        lines.append("The box is periodic. To forecast a real survey, give --no-periodic.")
    if left_out := report["left_out"]:
        share = sum(left_out.values()) / report["pixels"]
        lines.append(f"Left out {share:.2%} of the pixels: {', '.join(left_out)}.")
    for sample in grid.attributes["galaxies"]["samples"]:
        line = f"{sample['name']}: {sample['count']:,} galaxies in the box, "
        if not sample["bias_error"]:
            line += f"with the given bias of {sample['bias']:g}."
        elif sample["bias"]:
            line += f"with a fitted bias of {sample['bias']:.2f} +- {sample['bias_error']:.2f}."
        else:
            line += "not used: they do not clearly follow the sightlines. --bias overrules this."
        lines.append(line)
    return "\n".join(lines)
