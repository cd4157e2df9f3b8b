"""Read many files at once: on a cluster's workers, or else on this process's threads."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from lyamap.numerics.threads import in_threads, serial_blas, thread_count
from lyamap.workflows.resources import PROCESS_BYTES, Resources

T = TypeVar("T")


def results_of(
    jobs: Sequence[Callable[[], T]], size: float, budget: float, resources: Resources, task: str
) -> Iterator[T]:
    """Each job's result, in order. As many jobs of `size` bytes share a process as fit `budget`."""
    together = max(1, min(thread_count(), int(budget / size)))
    if resources.workers or resources.scheduler:
        together = 1
    groups = [(jobs[first : first + together],) for first in range(0, len(jobs), together)]
    for results in resources.run(_run, groups, len(groups), task, PROCESS_BYTES + size):
        yield from results


@serial_blas()
def _run(jobs: Sequence[Callable[[], T]]) -> list[T]:
    if len(jobs) == 1:  # it may then use all the threads itself
        return [jobs[0]()]
    return in_threads(lambda job: job(), jobs)
