"""Read many files at once: on a cluster's workers, or else on this process's threads."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from lyamap.core import progress
from lyamap.numerics.threads import limited_to, serial_blas, thread_count
from lyamap.workflows.resources import PROCESS_BYTES, Resources


def results_of[T](
    jobs: Sequence[Callable[[], T]], size: float, budget: float, resources: Resources, task: str
) -> Iterator[T]:
    """Each job's result, in order. As many jobs of `size` bytes run at once as fit `budget`."""
    together = min(thread_count(), int(budget / size), len(jobs))
    if together < 2 or resources.workers or resources.scheduler:
        each = [(job,) for job in jobs]
        yield from resources.run(_run, each, len(jobs), task, PROCESS_BYTES + size)
        return
    progress.report(task, 0)
    for done, result in enumerate(_on_threads(jobs, together), 1):
        progress.report(task, done / len(jobs))
        yield result


def _on_threads[T](jobs: Sequence[Callable[[], T]], together: int) -> Iterator[T]:
    """The next jobs run while the caller uses a result, so that no core waits for it."""
    share = thread_count() // together

    def run(job: Callable[[], T]) -> T:
        with limited_to(share):
            return _run(job)

    waiting: deque[Future[T]] = deque()
    with ThreadPoolExecutor(together) as pool:
        for job in jobs:
            waiting.append(pool.submit(run, job))
            if len(waiting) > together:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


@serial_blas()
def _run[T](job: Callable[[], T]) -> T:
    return job()
