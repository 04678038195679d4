"""A slice of benchmarks/fuzz.py, and hostile columns under Numba's bounds checks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.fuzz import faults_of


@pytest.mark.parametrize("seed", range(30))
def test_options_mixed_over_real_tables(seed):
    assert faults_of("tables", seed)[1] == []


def test_no_kernel_reads_out_of_bounds_on_hostile_columns(tmp_path):
    """In a process of its own, since the kernels must be compiled with the checks."""
    code = "from benchmarks.fuzz import faults_of; print([x for s in range(40) for x in faults_of('hostile', s)[1]])"
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.strip()) == (0, "[]"), done.stderr
