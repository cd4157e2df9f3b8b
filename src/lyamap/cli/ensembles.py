"""`ensemble`."""

from typing import Annotated

from typer import Option

from lyamap.cli.options import Edges, Folder, ModelFile, Scheduler, Seed, Workers, given, numbers


def ensemble(
    model: ModelFile,
    count: Annotated[int, Option(help="The number of mocks.")],
    box: Annotated[float, Option(help="Their side, in Mpc/h.")],
    output: Folder,
    seed: Seed = None,
    keep_boxes: Annotated[bool, Option("--keep-boxes", help="Keep each mock, not only its statistics.")] = False,
    k_edges: Edges = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Start again, in place of carrying on.")] = False,
) -> None:
    """Make many mocks from seeds, and their covariance."""
    from lyamap.io.ensemble import RESULTS
    from lyamap.workflows.ensemble import ensemble

    settings = given(seed=seed, k_edges=numbers("--k-edges", k_edges), workers=workers, scheduler=scheduler)
    result = ensemble(model, output, count=count, box=box, keep_boxes=keep_boxes, overwrite=overwrite, **settings)
    print(f"{count} mocks of {len(result.k)} band powers each: {', '.join(str(output / name) for name in RESULTS)}")
    if count <= len(result.k) + 2:
        print("With so few mocks for its size, the covariance cannot be inverted. Raise --count, or give --k-edges.")
