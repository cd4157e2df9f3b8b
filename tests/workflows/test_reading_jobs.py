"""Files that are read at once, within a budget."""

import threading
from functools import partial

import pytest

from lyamap.numerics.threads import limited_to
from lyamap.workflows.reading_jobs import results_of
from lyamap.workflows.resources import Resources


@pytest.mark.parametrize(("budget", "together"), [(0.5, 1), (2.5, 2), (99, 3)])
def test_as_many_jobs_run_at_once_as_fit_and_their_results_keep_their_order(budget, together):
    meeting, threads, started = threading.Barrier(together), set(), []

    def job(number):
        started.append(number)
        threads.add(threading.get_ident())
        meeting.wait(timeout=60)  # which only jobs that run at once can pass
        return number

    jobs = [partial(job, number) for number in range(12)]
    with limited_to(3):
        for number, result in enumerate(results_of(jobs, 1, budget, Resources(), "Reading")):
            assert result == number and len(started) <= number + together + 1
    assert len(threads) == together and number == 11
