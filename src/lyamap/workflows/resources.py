"""Where a large job runs: in this process, on a local Dask cluster, or on the user's own."""

import logging
import os
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from threading import Thread
from typing import Any
from urllib.parse import urlsplit

from lyamap.core import progress
from lyamap.core.errors import InputError, LyamapError
from lyamap.core.machine import keep_freed_memory, machine_memory
from lyamap.core.optional import optional
from lyamap.numerics.threads import limited_to, thread_count

LOOPBACK = "127.0.0.1"
CONNECT_SECONDS = 10
PROCESS_BYTES = 0.3e9  # what Python and the libraries take


@dataclass(frozen=True)
class Resources:
    """The memory and the processes that a job may use.

    `memory` is each process's budget, in bytes or as text such as "8GB", and by default half of
    `available`. `workers` starts a local cluster, and `scheduler` is the address of a running one.
    The budget alone decides the tiles, so results do not depend on either.
    """

    memory: float | str | None = None
    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and (self.workers < 1 or self.scheduler):
            raise InputError(
                f"workers is {self.workers}. Give either 1 or more `workers`, or a `scheduler`."
            )
        if self.workers or self.scheduler:
            optional("distributed", "dask", "`scheduler`" if self.scheduler else "`workers`")
        if self.memory is not None and not 0 < self.budget <= self.available:
            raise InputError(
                f"memory is {self.memory}. "
                f"Give a size above 0 and within {self.available / 1e9:.3g} GB."
            )

    @cached_property
    def available(self) -> float:
        """The bytes that a job may use: this machine's, or those of the smallest worker's slot."""
        if not self.scheduler:
            return machine_memory()
        with _connected(self.scheduler) as client:
            client.wait_for_workers(1)
            return min(client.run(_worker_memory, _slots_by_host(client)).values())

    @cached_property
    def budget(self) -> float:
        """Each process's memory, in bytes."""
        if not isinstance(self.memory, str):
            return self.available / 2 if self.memory is None else self.memory
        parts = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([kmgt])(i?)b?\s*", self.memory.lower())
        if not parts:
            raise InputError(
                f"memory is {self.memory!r}. Give a size with its unit, such as 8GB or 500MB."
            )
        amount, prefix, binary = parts.groups()
        base = 1024 if binary else 1000
        return float(amount) * base ** ("kmgt".index(prefix) + 1)

    @cached_property
    def slots(self) -> int:
        """How many jobs can run at once."""
        if not self.scheduler:
            return self.workers or 1
        with _connected(self.scheduler) as client:
            client.wait_for_workers(1)
            return _slots_by_host(client).total()

    def require_memory(self, job: str, size: float, remedy: str) -> None:
        """Refuse a job of `size` bytes that does not fit where it would run."""
        if size > self.available:
            place = "a worker" if self.scheduler else "this machine"
            raise InputError(
                f"{job} needs {size / 1e9:.3g} GB, but {place} has {self.available / 1e9:.3g} GB.\n"
                f"{remedy}"
            )

    def run[T](
        self,
        function: Callable[..., T],
        jobs: Iterable[tuple[Any, ...]],
        count: int,
        task: str,
        size: float,
    ) -> Iterator[T]:
        """`function(*job)` for each of `count` jobs of `size` bytes, in order, a few at a time."""
        with self._client(count, size) as client:
            if client:
                results = _on_cluster(client, function, jobs)
            else:
                results = _here(function, jobs, quiet=count > 1)
            for done in range(count):
                progress.report(task, done / count)
                yield next(results)
        progress.report(task, 1)

    @contextmanager
    def _client(self, count: int, size: float) -> Iterator[Any]:
        if not (self.scheduler or self.workers) or (count <= 1 and not self.scheduler):
            yield None
            return
        with ExitStack() as stack:
            address = self.scheduler
            if not address:
                # More workers than there is memory for would only get each other killed.
                fitting = int(0.9 * self.available / size)
                workers = max(1, min(self.workers or 1, count, thread_count() * 4, fitting))
                address = stack.enter_context(local_cluster(workers))
            yield stack.enter_context(_connected(address))


@contextmanager
def _connected(address: Any) -> Iterator[Any]:
    distributed = optional("distributed", "dask", "A cluster")
    attempt: Future[Any] = Future()

    def connect() -> None:
        try:
            client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
            attempt.set_result(client)
        except Exception as error:
            attempt.set_exception(error)

    # Dask waits for ever at a port that answers but is not a scheduler's, such as the dashboard's.
    Thread(target=connect, daemon=True).start()
    try:
        client = attempt.result(2 * CONNECT_SECONDS)
    except (OSError, ValueError, TypeError) as error:
        reason = str(error) or "what listens there does not greet as one"
        raise InputError(
            f"No Dask scheduler answers at {address} ({reason}).\nCheck `scheduler`."
        ) from error
    with client:
        try:
            yield client
        except (distributed.KilledWorker, distributed.client.FutureCancelledError) as error:
            raise LyamapError(
                f"The cluster lost a job ({type(error).__name__}).\n"
                "Check its logs, and its workers' memory."
            ) from error


def local_cluster(workers: int) -> Any:
    """Worker processes that share this machine's cores, and listen on loopback only."""
    return optional("distributed", "dask", "`workers`").LocalCluster(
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


def _here[T](
    function: Callable[..., T], jobs: Iterable[tuple[Any, ...]], quiet: bool
) -> Iterator[T]:
    for job in jobs:
        call = progress.silenced()(function) if quiet else function
        yield call(*job)


def _on_cluster[T](
    client: Any, function: Callable[..., T], jobs: Iterable[tuple[Any, ...]]
) -> Iterator[T]:
    waiting: deque[Any] = deque()
    for job in jobs:
        slots = _slots_by_host(client)
        waiting.append(client.submit(_call, _Job(function, job, slots), pure=False))
        while len(waiting) > max(1, slots.total()):
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


def _slots_by_host(client: Any) -> Counter[str | None]:
    """How many jobs each of the cluster's machines runs at once."""
    slots = Counter[str | None]()
    for address, threads in client.nthreads().items():
        slots[urlsplit(address).hostname] += threads
    return slots


def _worker_memory(slots: Counter[str | None], dask_worker: Any) -> float:
    """A job's share of its worker's own limit or, with none, of the worker's machine."""
    neighbours = max(slots[urlsplit(dask_worker.address).hostname], 1)
    limit = dask_worker.memory_manager.memory_limit
    if not limit:
        return machine_memory() / neighbours
    return min(limit, machine_memory()) / dask_worker.state.nthreads


class _Job:
    """Hides a job's arguments from Dask, which would take them apart in search of other tasks."""

    def __init__(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], slots: Counter[str | None]
    ) -> None:
        self.function = function
        self.arguments = arguments
        self.slots = slots


def _call(job: _Job) -> Any:
    """Run a job on a worker, with its share of the cores unless the worker's owner has set one."""
    keep_freed_memory()
    worker = optional("distributed", "dask", "A cluster").get_worker()
    neighbours = max(job.slots[urlsplit(worker.address).hostname], 1)
    share = thread_count() if "NUMBA_NUM_THREADS" in os.environ else thread_count() // neighbours
    with limited_to(max(share, 1)):
        return job.function(*job.arguments)
