"""Where a large job runs: in this process, on a local Dask cluster, or on the user's own."""

import logging
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from lyamap.core import progress
from lyamap.core.errors import InputError, LyamapError, machine_memory
from lyamap.core.optional import optional
from lyamap.numerics.threads import thread_count

T = TypeVar("T")
LOOPBACK = "127.0.0.1"
CONNECT_SECONDS = 10
PROCESS_BYTES = 0.3e9  # what Python and the libraries take


@dataclass(frozen=True)
class Resources:
    """`memory` is each process's budget, in bytes or as text such as "8GB"; by default half of this machine's.

    `workers` starts a local cluster, and `scheduler` is the address of a running one. The budget alone decides the
    tiles, so results do not depend on either.
    """

    memory: float | str | None = None
    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and (self.workers < 1 or self.scheduler):
            raise InputError(f"workers is {self.workers}. Give either 1 or more --workers, or a --scheduler.")
        if self.workers or self.scheduler:
            optional("distributed", "dask", "--scheduler" if self.scheduler else "--workers")
        if not 0 < self.budget <= (float("inf") if self.scheduler else machine_memory()):
            raise InputError(
                f"memory is {self.memory}. Give a size above 0 and within {machine_memory() / 1e9:.3g} GB."
            )

    @property
    def budget(self) -> float:
        """Each process's memory, in bytes."""
        if not isinstance(self.memory, str):
            return machine_memory() / 2 if self.memory is None else self.memory
        if not (parts := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([kmgt])(i?)b?\s*", self.memory.lower())):
            raise InputError(f"memory is {self.memory!r}. Give a size with its unit, such as 8GB or 500MB.")
        return float(parts[1]) * (1024 if parts[3] else 1000) ** ("kmgt".index(parts[2]) + 1)

    def run(
        self, function: Callable[..., T], jobs: Iterable[tuple[Any, ...]], count: int, task: str, size: float
    ) -> Iterator[T]:
        """`function(*job)` for each of `count` jobs of `size` bytes, in order. Few are under way at any time."""
        with self._client(count, size) as client:
            results = _on_cluster(client, function, jobs) if client else _here(function, jobs, quiet=count > 1)
            for done in range(count):
                progress.report(task, done / count)
                yield next(results)
        progress.report(task, 1)

    @contextmanager
    def _client(self, count: int, size: float) -> Iterator[Any]:
        if not (self.scheduler or self.workers) or (count <= 1 and not self.scheduler):
            yield None
            return
        distributed = optional("distributed", "dask", "A cluster")
        with ExitStack() as stack:
            # More workers than there is memory for would only get each other killed.
            workers = max(1, min(self.workers or 1, count, thread_count() * 4, int(0.9 * machine_memory() / size)))
            address = self.scheduler or stack.enter_context(local_cluster(workers))
            try:
                client = stack.enter_context(distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False))
            except (OSError, ValueError, TypeError) as error:
                raise InputError(f"No Dask scheduler answers at {address} ({error}).\nCheck --scheduler.") from error
            try:
                yield client
            except (distributed.KilledWorker, distributed.client.FutureCancelledError) as error:
                raise LyamapError(
                    f"The cluster lost a job ({type(error).__name__}).\nCheck its logs, and its workers' memory."
                ) from error


def local_cluster(workers: int) -> Any:
    """Worker processes that share this machine's cores, and listen on loopback only."""
    return optional("distributed", "dask", "--workers").LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=0,
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
        worker_dashboard_address=f"{LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
        env={"NUMBA_NUM_THREADS": str(max(1, thread_count() // workers))},
    )


def _here(function: Callable[..., T], jobs: Iterable[tuple[Any, ...]], quiet: bool) -> Iterator[T]:
    for job in jobs:
        yield (progress.silenced()(function) if quiet else function)(*job)


def _on_cluster(client: Any, function: Callable[..., T], jobs: Iterable[tuple[Any, ...]]) -> Iterator[T]:
    waiting: deque[Any] = deque()
    for job in jobs:
        waiting.append(client.submit(_call, _Job(function, job), pure=False))
        while len(waiting) > max(1, sum(client.nthreads().values())):
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


class _Job:
    """Hides a job's arguments from Dask, which would otherwise take them apart in search of other tasks."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments


def _call(job: _Job) -> Any:
    return job.function(*job.arguments)
