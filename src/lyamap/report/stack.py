"""The figure and tables of a stack."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lyamap.core.fields import NUMBER
from lyamap.io.catalogue import FORMATS, write_table
from lyamap.io.output import Report
from lyamap.report.panels import colours, figure_of, label_of, mark_blinding, save
from lyamap.report.tables import write_blinding, write_csv, write_json
from lyamap.structure.stacking import CORE, Stack

FILES = ("stack.png", "stack.csv", "stack.json", "objects.ecsv")
REPORT = Report("stack", FILES)
NUMBERS = ("count", "core", "core_error", "significance", "bin_width")
ACROSS, ALONG = r"$r_\perp$ [Mpc/h]", r"$r_\parallel$ [Mpc/h]"


def write_stack(stack: Stack, folder: str | Path, *, overwrite: bool = False) -> None:
    """Write a stack as `stack.png`, `stack.csv` and `stack.json`, and `objects.ecsv`.

    Parameters
    ----------
    stack
        The result of `stack`.
    folder
        Where to write the files.
    overwrite
        Whether to replace an earlier report in the folder. By default it is refused.

    Examples
    --------
    >>> import lyamap
    >>> from pathlib import Path
    >>> grid = lyamap.evolve(box=25, cells=32, redshift=2, seed=1)
    >>> lyamap.write_stack(lyamap.stack(grid, lyamap.find_clusters(grid), bins=4), "stack")
    >>> sorted(path.name for path in Path("stack").glob("stack.*"))
    ['stack.csv', 'stack.json', 'stack.png']
    """
    numbers = {"field": stack.field_name, **{name: getattr(stack, name) for name in NUMBERS}}
    with REPORT.staged(Path(folder), overwrite) as scratch:
        save(mark_blinding(_figure(stack), stack.blinding), scratch / FILES[0])
        write_csv(stack.bins, scratch / FILES[1])
        write_json(numbers, scratch / FILES[2])
        write_table(stack.objects, scratch / FILES[3], FORMATS[".ecsv"])
        write_blinding(stack.blinding, scratch)


def stack_summary(stack: Stack) -> str:
    """The outcome in two sentences."""
    across = CORE[0].stop * stack.bin_width
    along = (CORE[1].stop - 0.5) * stack.bin_width
    return (
        f"{stack.count} of {len(stack.objects)} objects lie in the map.\n"
        f"Within {across:.3g} Mpc/h across and {along:.3g} along, {stack.field_name} differs from "
        f"the randoms' by {stack.core:.3g} +- {stack.core_error:.2g}: "
        f"{stack.significance:.1f} sigma."
    )


def _figure(stack: Stack) -> Figure:
    figure, (plane, across, along) = figure_of(3, size=(4.2, 3.6))
    bins = stack.bins
    excess = bins.mean - bins.random_mean
    label = f"{label_of(stack.field_name)} less the randoms'"
    r_perp, r_par = bins.r_perp[:, 0], bins.r_par[0]
    style = colours(NUMBER, np.append(np.nan_to_num(excess), -1e-12), clipped=0)
    mirrored = np.concatenate([excess[::-1], excess]).T
    image = plane.pcolormesh(np.append(-r_perp[::-1], r_perp), r_par, mirrored, **style)
    plane.set(xlabel=ACROSS, ylabel=ALONG, aspect="equal")
    plane.set_title(f"{stack.count} objects: {stack.significance:.1f}$\\sigma$")
    figure.colorbar(image, ax=plane, shrink=0.8)
    middle = len(r_par) // 2
    cuts = ((across, r_perp, np.s_[:, middle], ACROSS), (along, r_par, np.s_[0], ALONG))
    for axes, distance, cut, name in cuts:
        error = bins.error[cut]
        axes.fill_between(distance, -error, error, color="0.85", label=r"randoms, $\pm 1\sigma$")
        axes.plot(distance, excess[cut], "k.-", label="objects")
        axes.set(xlabel=name, ylabel=label)
    across.set_title("Across the line of sight")
    along.set_title("Along the line of sight")
    across.legend(frameon=False)
    return figure
