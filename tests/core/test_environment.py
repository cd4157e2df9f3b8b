"""Containers, batch jobs and other people's array types."""

import os
import subprocess
import sys

import astropy.units as u
import numpy as np
import pytest
from astropy.cosmology.units import littleh
from helpers import grid_of, ragged_survey

import lyamap
from lyamap import InputError
from lyamap.core import machine
from lyamap.io.reading import reading
from lyamap.numerics.threads import in_threads


def python(code, **environment):
    return subprocess.check_output(
        [sys.executable, "-c", code], text=True, env=os.environ | environment
    ).strip()


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        (
            "0::/job/step",
            {
                "job/memory.max": "2000000000",
                "job/step/memory.max": "max",
                "job/cpu.max": "100000 100000",
            },
        ),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job\n1:name=systemd:/",
            {
                "memory/job/memory.limit_in_bytes": "2000000000",
                "cpu,cpuacct/cpu.cfs_quota_us": "50000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_control_groups_limit_memory_and_cores(tmp_path, monkeypatch, membership, limits):
    for name, text in (limits | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    assert (machine.machine_memory(), machine.machine_cores.__wrapped__()) == (2e9, 1)


def test_a_limit_on_address_space_counts_what_is_already_reserved():
    code = (
        "import mmap, resource; from lyamap.core.machine import machine_memory;"
        "resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9,) * 2);"
        "held = mmap.mmap(-1, 10**9); print(machine_memory())"
    )
    assert 1.5e9 < float(python(code)) < 2e9


def test_kernels_run_where_no_cache_can_be_written():
    code = (
        "import numba.core.caching as caching;"
        "caching._CacheLocator.ensure_cache_path = lambda _: open('/');"
        "import numpy as np; from lyamap.numerics.shift import shift_columns;"
        "print(shift_columns(np.eye(3)[:1], np.ones((1, 3)), np.zeros((1, 3))))"
    )
    assert python(code) == "[[0. 1. 0.]]"


def test_a_worker_gets_its_share_of_threads_though_lyamap_was_imported_first():
    code = "import os; from lyamap.numerics.threads import thread_count;"
    code += "os.environ['NUMBA_NUM_THREADS'] = '1'; print(thread_count())"
    assert python(code, NUMBA_NUM_THREADS="8") == "1"


def test_the_thread_pool_can_be_used_from_inside_itself():
    assert in_threads(lambda n: sum(in_threads(abs, range(n))), range(9)) == [
        n * (n - 1) // 2 for n in range(9)
    ]


@pytest.mark.parametrize("error", [TypeError, KeyError, AttributeError, ValueError, RuntimeError])
def test_a_programming_error_is_not_blamed_on_the_file(tmp_path, error):
    (tmp_path / "a").touch()
    with pytest.raises(error) as raised, reading(tmp_path / "a"):
        raise error("a bug")
    assert type(raised.value) is error


def test_units_are_converted_or_refused():
    ones = np.ones((2, 2, 2))
    grid = grid_of(
        5000 * u.kpc / littleh,
        dm_velocity_z=1e5 * ones * u.m / u.s,
        flux_real=50 * ones * u.percent,
    )
    assert (grid.box.size[0], grid["dm_velocity_z"][0, 0, 0], grid["flux_real"][0, 0, 0]) == (
        5,
        100,
        0.5,
    )
    for make in (
        lambda: grid_of(5, dm_density=ones * u.g / u.cm**3),
        lambda: lyamap.Box([5 * u.Mpc] * 3, (2, 2, 2)),
        lambda: ragged_survey(position=ragged_survey().position * u.Mpc),
        lambda: lyamap.Spectrum([0.1, 1] / u.Mpc, [10, 1]),
    ):
        with pytest.raises(InputError, match="cannot be converted"):
            make()


def test_masked_values_are_refused():
    values = np.ma.masked_greater(np.arange(8.0).reshape(2, 2, 2), 6)
    with pytest.raises(InputError, match="1 masked"):
        grid_of(5, dm_density=values)
    with pytest.raises(InputError, match="masked"):
        ragged_survey(delta=np.ma.masked_less(ragged_survey().delta, 0))
    assert grid_of(5, dm_density=values[:1]).mean("dm_density") == 1.5
