import os
import pickle
import signal
import subprocess
import sys
import textwrap

import joblib
import numba
import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import plmstruct
from benchmarks.scenarios import draw
from plmstruct.kernels import columns, gram, groups
from plmstruct.runtime import serial_blas, thread_count

PRELUDE = """
import numpy as np, plmstruct
def work(n=20_000):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 3))
    res = plmstruct.fit(X, X[:, 0] + X[:, 1] * X[:, 2] + rng.standard_normal(n))
    return np.append(res.bse, res.hessian.norms)
"""


def run(tmp_path, body, **environment):
    script = tmp_path / "script.py"
    script.write_text(PRELUDE + "if __name__ == '__main__':\n" + textwrap.indent(textwrap.dedent(body), "    "))
    environment = os.environ | {"PYTHONPATH": os.getcwd()} | environment
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=240, env=environment)
    assert done.returncode == 0, done.stderr
    return done


def test_one_thread_and_two_agree_and_settings_are_restored():
    sample, before, found = draw("friedman", 0, 20_000), numba.get_num_threads(), []
    for threads in (1, min(2, before)):
        numba.set_num_threads(threads)
        pools = threadpool_info()
        res = plmstruct.fit(sample.X, sample.y)
        found.append(np.concatenate([res.params, res.bse, res.hessian.norms.to_numpy().ravel()]))
        assert numba.get_num_threads() == threads and threadpool_info()[: len(pools)] == pools
    numba.set_num_threads(before)
    np.testing.assert_allclose(*found, rtol=1e-10)


def test_the_users_blas_limit_is_honoured():
    with threadpool_limits(1, "blas"), serial_blas():
        assert thread_count() == 1


def test_overlapping_holds_restore_blas_and_leave_it_free_to_set(tmp_path):
    body = """
        from concurrent.futures import ThreadPoolExecutor
        from threadpoolctl import threadpool_info, threadpool_limits
        from plmstruct.runtime import serial_blas
        limits = lambda: {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
        threads, holds = [ThreadPoolExecutor(1), ThreadPoolExecutor(1)], [serial_blas(), serial_blas()]
        before = limits()
        for thread, hold in zip(threads, holds):
            thread.submit(hold.__enter__).result()
        threads[0].submit(holds[0].__exit__, None, None, None).result()
        assert threads[1].submit(limits).result() <= {1}
        threads[1].submit(holds[1].__exit__, None, None, None).result()
        assert limits() == before
        with threadpool_limits(1, "blas"):
            assert limits() <= {1}
    """
    run(tmp_path, body, OPENBLAS_NUM_THREADS="2")


def test_parallel_kernels_and_progress_bars_leave_the_start_method_open(tmp_path):
    body = """
        import multiprocessing
        work()
        plmstruct.fit(np.arange(30), np.arange(30), progress=True)
        multiprocessing.set_start_method("spawn")
        work()
        print(multiprocessing.get_start_method(allow_none=True))
    """
    assert run(tmp_path, body, OPENBLAS_NUM_THREADS="2").stdout == "spawn\n"


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_threads_and_workers_after_a_fit(tmp_path, layer):
    body = """
        import multiprocessing
        from concurrent.futures import ThreadPoolExecutor
        first = work()
        found = list(ThreadPoolExecutor(3).map(work, [20_000] * 3))
        for method in {"fork", "spawn"} & set(multiprocessing.get_all_start_methods()):
            with multiprocessing.get_context(method).Pool(1) as pool:
                found.append(pool.apply(work))
        print(np.allclose(found, first, rtol=1e-8))
    """
    assert run(tmp_path, body, NUMBA_THREADING_LAYER=layer).stdout == "True\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a path that cannot be created")
def test_it_works_with_no_writable_cache_and_says_that_it_compiles(tmp_path):
    body = "print(plmstruct.fit(np.arange(30), np.arange(30)).linear)"
    done = run(tmp_path, body, NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator", NUMBA_CACHE_DIR="/dev/null/x")
    assert done.stdout == "['x1']\n" and "compiling" in done.stderr


def test_other_dtypes_and_layouts_compile_nothing_new(curved):
    X, y = (part.to_numpy(copy=True) for part in curved)
    X.flags.writeable = False
    for table in (X, np.asfortranarray(X), X.astype(np.float32), (X * 100).astype(int), X[:, :1], X[:, ::2]):
        plmstruct.fit(table, y, absorb=np.arange(300) % 25).summary()
    kernels = columns.fill_columns, gram.forward_select, gram.whiten, groups.jackknife_residuals
    assert [len(kernel.signatures) for kernel in kernels] == [1] * len(kernels)


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_interrupts_a_fit_and_restores_the_settings(tmp_path):
    body = f"""
        import os, threading, threadpoolctl
        work()
        before = threadpoolctl.threadpool_info()
        threading.Timer(0.5, os.kill, (os.getpid(), {int(signal.SIGINT)})).start()
        try:
            while True:
                work(1_000_000)
        except KeyboardInterrupt:
            print(threadpoolctl.threadpool_info() == before)
    """
    assert run(tmp_path, body).stdout == "True\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and caps the address space")
def test_requests_past_the_limits_are_refused_under_a_memory_cap(tmp_path):
    body = """
        import resource, pandas as pd
        rng = np.random.default_rng(0)
        X, y = rng.random((1_000_000, 2)), rng.random(1_000_000)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, used + 2**28))
        for request in (
            lambda: plmstruct.learn_hessian(X, y, rank="full"),
            lambda: plmstruct.fit(np.broadcast_to(1.0, (1_000_000, 600)), y),
            lambda: plmstruct.fit(np.broadcast_to(1.0, (10**8, 10)), np.broadcast_to(1.0, 10**8)),
            lambda: plmstruct.fit(pd.DataFrame({"id": np.arange(len(y)) % 5000}), y, categorical="id"),
            lambda: plmstruct.fit(np.broadcast_to(1.0, (1_000_000, 100)), y, method="direct"),
        ):
            try:
                request()
            except ValueError as error:
                print(error)
    """
    lines = run(tmp_path, body).stdout.splitlines()
    assert len(lines) == 5
    assert all(
        advice in line for advice, line in zip(["rank=", "Drop columns", "Sample", "absorb=", "adaptive"], lines)
    )


def test_results_survive_pickling_to_another_process(tmp_path, curved):
    res = plmstruct.fit(*curved, absorb=np.arange(300) % 25)
    expected = str(res.summary()), res.fit_plm("HC1").bse.sum().round(12)
    (tmp_path / "res").write_bytes(pickle.dumps(res))
    body = f"""
        import pickle
        res = pickle.load(open({str(tmp_path / "res")!r}, "rb"))
        print(res.summary(), res.fit_plm("HC1").bse.sum().round(12))
    """
    assert run(tmp_path, body).stdout == "{} {}\n".format(*expected)


def test_progress(curved, capsys):
    plmstruct.fit(*curved, progress=True).stability(2)
    assert "subsamples" in capsys.readouterr().err
    plmstruct.fit(*curved)
    assert "structure" not in capsys.readouterr().err


def test_stability_on_a_dask_cluster_equals_the_serial_answer():
    from distributed import Client, LocalCluster

    sample = draw("weak", 0)
    res = plmstruct.fit(sample.X, sample.y, groups=np.arange(500) // 2)
    serial = res.stability(8)
    assert serial.frequency["x2"] > 0.5 > serial.frequency["x1"]
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client, joblib.parallel_config(backend="dask"):
        pd.testing.assert_frame_equal(res.stability(8), serial)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0


def test_degenerate_subsamples_are_counted(curved):
    X, _ = curved
    with pytest.warns(plmstruct.PLMWarning, match="degenerate"):
        table = plmstruct.fit(X, np.arange(300) == 0).stability(10)
    assert (table.n_used + table.n_degenerate == 10).all() and 0 < table.n_degenerate.iloc[0] < 10


def test_stability_on_a_backend_that_cannot_stream(curved):
    res = plmstruct.fit(*curved)
    with joblib.parallel_config(backend="multiprocessing"):
        pd.testing.assert_frame_equal(res.stability(4, n_jobs=2), res.stability(4))
