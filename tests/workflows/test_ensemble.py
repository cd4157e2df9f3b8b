import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import distributed
import h5py
import numpy as np
import psutil
import pytest

import lyamap
from lyamap import InputError
from lyamap.core.machine import machine_memory
from lyamap.numerics.tiles import Tiling
from lyamap.workflows.resources import Resources, local_cluster

SETTINGS = {"count": 12, "box": 25, "seed": 5}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return lyamap.ensemble("forest", tmp_path_factory.mktemp("ensemble"), **SETTINGS)


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2) as cluster:
        yield cluster


def wait_for(path):
    deadline = time.monotonic() + 120
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_members_are_independent_mocks_and_the_files_hold_their_covariance(tmp_path, expected):
    result = lyamap.ensemble(
        "forest", tmp_path, count=3, box=25, seed=5, keep_boxes=True, k_edges=[0.3, 1, 2]
    )
    mocks = [lyamap.read(path) for path in sorted(tmp_path.glob("members/mock_*"))]
    poles = np.array(
        [lyamap.power_spectrum(mock).multipoles([0.3, 1, 2]).monopole for mock in mocks]
    )
    offsets = poles - poles.mean(axis=0)
    assert np.allclose(
        np.loadtxt(tmp_path / "covariance.csv", delimiter=",")[:2, :2], offsets.T @ offsets / 2
    )
    assert np.allclose(
        np.genfromtxt(tmp_path / "mean.csv", delimiter=",", names=True)["mean"][:2],
        poles.mean(axis=0),
    )
    assert (
        abs(
            np.corrcoef([mock["flux_redshift"].ravel() for mock in mocks])[np.triu_indices(3, 1)]
        ).max()
        < 0.15
    )
    assert np.array_equal(result.mean_flux, expected.mean_flux[:3])


def test_a_rerun_keeps_finished_members_and_refuses_other_settings(tmp_path, expected):
    lyamap.ensemble("forest", tmp_path, **SETTINGS | {"count": 4})
    first, second = (tmp_path / f"members/statistics_0000{n}.h5" for n in (1, 2))
    made = first.stat().st_mtime_ns
    second.write_bytes(second.read_bytes()[:-100])
    assert np.array_equal(
        lyamap.ensemble("forest", tmp_path, count=12, box=25).members, expected.members
    )
    for change, words in (
        ({"seed": 6}, "seed was 5"),
        ({"box": 50}, "box was"),
        ({"count": 5}, "over 5 mocks"),
    ):
        with pytest.raises(InputError, match=words):
            lyamap.ensemble("forest", tmp_path, **SETTINGS | change)
    assert first.stat().st_mtime_ns == made
    lyamap.ensemble("forest", tmp_path, count=2, box=25, seed=6, overwrite=True)
    assert len(list(tmp_path.glob("members/*"))) == 2


def test_a_killed_run_carries_on_to_the_same_result(tmp_path, expected):
    options = [f"--{name}={value}" for name, value in SETTINGS.items()]
    with subprocess.Popen(
        [sys.executable, "-m", "lyamap", "ensemble", "forest", "-o", tmp_path, *options]
    ) as run:
        wait_for(tmp_path / "members/statistics_00002.h5")
        run.kill()
    assert not (tmp_path / "ensemble.h5").exists()
    lyamap.ensemble("forest", tmp_path, **SETTINGS)
    with h5py.File(tmp_path / "ensemble.h5") as file:
        assert np.array_equal(file["covariance"], expected.covariance)
    assert not list(tmp_path.rglob(".lyamap-*"))


def test_a_local_cluster_listens_on_loopback_only(cluster):
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    hosts = [
        one.laddr.ip
        for process in processes
        for one in process.net_connections()
        if one.status == "LISTEN"
    ]
    assert len(hosts) >= 3 and set(hosts) == {"127.0.0.1"}


def test_tiles_do_not_depend_on_the_workers(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(Tiling, "within", lambda shape, halo, *_: Tiling(shape, (2, 2), halo))
    monkeypatch.chdir(tmp_path)
    lyamap.write(lyamap.evolve(box=25, cells=32, redshift=2, seed=1), "dark.h5")
    for name, scheduler in (("here", None), ("there", cluster.scheduler_address)):
        lyamap.paint_file("forest", "dark.h5", f"{name}.h5", seed=1, scheduler=scheduler)
        lyamap.write(lyamap.observe(lyamap.read(f"{name}.h5"), seed=1), f"{name}-survey.h5")
        lyamap.reconstruct_file(f"{name}-survey.h5", f"{name}-map.h5", scheduler=scheduler)
    assert np.array_equal(
        lyamap.read("here-map.h5")["delta_flux"], lyamap.read("there-map.h5")["delta_flux"]
    )
    assert Path("here.h5").read_bytes() == Path("there.h5").read_bytes()


def test_evolved_tiles_do_not_depend_on_the_workers(cluster, tmp_path):
    settings = {"box": (100, 15, 15), "cells": 80, "redshift": 2, "seed": 1, "memory": "303MB"}
    here, there = tmp_path / "here.h5", tmp_path / "there.h5"
    lyamap.evolve_file(here, **settings)
    lyamap.evolve_file(there, scheduler=cluster.scheduler_address, **settings)
    assert lyamap.read(here).attributes["tiles"].prod() > 1
    assert here.read_bytes() == there.read_bytes()


def test_losing_a_worker_does_not_change_the_result(cluster, tmp_path, expected):
    with distributed.Client(cluster, set_as_default=False) as client:
        victim, finished = next(iter(client.run(os.getpid).values())), []

    def kill():
        wait_for(tmp_path / "members/statistics_00001.h5")
        os.kill(victim, signal.SIGKILL)
        finished.append(len(list(tmp_path.glob("members/statistics_*"))))

    threading.Thread(target=kill).start()
    result = lyamap.ensemble("forest", tmp_path, scheduler=cluster.scheduler_address, **SETTINGS)
    assert finished[0] < 12 and np.array_equal(result.members, expected.members)


def test_a_clusters_workers_set_the_budget_and_keep_freed_memory(cluster, monkeypatch):
    cluster.wait_for_workers(2)  # another test kills one
    share = machine_memory() / 2
    monkeypatch.setattr(
        "lyamap.workflows.resources.machine_memory", lambda: 1e6
    )  # this process only
    resources = Resources(scheduler=cluster.scheduler_address)
    assert resources.budget == pytest.approx(share / 2)
    code = (
        "import numpy, resource\n"
        "def faults():\n"
        "    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt\n"
        "    for _ in range(200): numpy.ones(2**17)\n"
        "    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before"
    )
    exec(code, names := {})
    assert (
        next(resources.run(names["faults"], [()], 1, "Counting", 0)) < 2000
    )  # 51,200 if each is mapped anew


def test_a_port_that_is_not_a_schedulers_is_refused(monkeypatch):
    monkeypatch.setattr("lyamap.workflows.resources.CONNECT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        resources = Resources(scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(lyamap.InputError, match="No Dask scheduler answers"):
            next(resources.run(int, [()], 1, "Counting", 0))
