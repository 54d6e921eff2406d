"""Threads, forks, signals and installations."""

import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from joblib import Parallel, delayed
from threadpoolctl import threadpool_info, threadpool_limits

import priorsvm
from priorsvm import PriorSVC
from priorsvm._parallel.threads import own_threads

SETUP = """
import numpy as np, priorsvm
X = np.random.default_rng(0).normal(size=({rows}, 8))
y = X[:, 0] + np.random.default_rng(1).normal(size=len(X)) > 0
"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def allowed_threads():
    with own_threads() as threads:
        return threads


@pytest.mark.parametrize("settings", [{}, {"landmarks": 100}], ids=str)
def test_results_do_not_depend_on_threads(settings):
    X = np.random.default_rng(0).normal(size=(6000, 8))
    y = X[:, 0] * X[:, 1] > 0.2

    def fit(_=None):
        return PriorSVC(**settings).fit(X, y).decision_function(X[:50]).tolist()

    before = [library["num_threads"] for library in threadpool_info()]
    with threadpool_limits(1):
        assert allowed_threads() == 1
        expected = fit()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fit, range(4))) == [expected] * 4
    assert [library["num_threads"] for library in threadpool_info()] == before


def test_joblib_workers_share_the_cores():
    def allowed_in_worker():
        with own_threads() as threads:
            return threads

    allowed = Parallel(2)(delayed(allowed_in_worker)() for _ in range(2))
    assert max(allowed) <= max(os.cpu_count() // 2, 1)


@posix
def test_fitting_after_a_fork():
    code = (
        SETUP.format(rows=6000)
        + """
import multiprocessing
def fit(_):
    return priorsvm.PriorSVC().fit(X, y).objective_
first = fit(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(fit, range(2)) == [first] * 2)
"""
    )
    assert subprocess.check_output([sys.executable, "-c", code], timeout=200).strip() == b"True"


@posix
def test_clarabel_after_a_fork():
    code = (
        SETUP.format(rows=300)
        + """
import os, signal
def fit():
    return priorsvm.PriorSVC(solver="clarabel").fit(X, y).objective_
first = fit()
if not os.fork():
    signal.alarm(60)
    os._exit(int(fit() != first))
print(os.wait()[1])
"""
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"0"


@posix
@pytest.mark.parametrize(
    ("solver", "rows", "in_its_log"),
    [("clarabel", 1000, b"\n  1 "), ("osqp", 600, b"\n   1 "), ("ecos", 400, b"\n 1 ")],
    ids=["clarabel", "osqp", "ecos"],
)
def test_ctrl_c_stops_a_cvxpy_solver_and_nothing_is_retried(solver, rows, in_its_log):
    """The signal is sent when the solver's log shows its first iteration."""
    pytest.importorskip(solver)
    code = (
        SETUP.format(rows=rows)
        + f"""
import signal
from priorsvm._problem import conic
signal.signal(signal.SIGINT, signal.default_int_handler)
for options in conic.OPTIONS["{solver}"]:
    options["verbose"] = True
from cvxpy.reductions.solvers.solving_chain import SolvingChain
solve = SolvingChain.solve_via_data
def with_a_log(chain, *given, solver_opts):
    return solve(chain, *given, verbose=solver_opts.pop("verbose"), solver_opts=solver_opts)
SolvingChain.solve_via_data = with_a_log
try:
    priorsvm.PriorSVC(C=1e4, solver="{solver}").fit(X, y)
except KeyboardInterrupt:
    import threading
    [thread.join() for thread in threading.enumerate() if thread.name.endswith("(solve)")]
    print("stopped")
"""
    )
    with subprocess.Popen([sys.executable, "-uc", code], stdout=subprocess.PIPE) as child:
        try:
            log = b""
            while in_its_log not in log and child.poll() is None:
                log += child.stdout.read1()
            child.send_signal(signal.SIGINT)
            log += child.communicate(timeout=60)[0]
        finally:
            child.kill()
    assert log.endswith(b"stopped\n"), log.decode()
    assert len(re.findall(rb"Clarabel.rs v|OSQP v|ECOS \d", log)) == 1
    assert b"CallbackTerminated" in log or b"interrupted" in log.lower(), log.decode()


@posix
def test_ctrl_c_still_works_after_osqp_fits_in_threads():
    code = (
        SETUP.format(rows=200)
        + """
import signal
from concurrent.futures import ThreadPoolExecutor
signal.signal(signal.SIGINT, signal.default_int_handler)
with ThreadPoolExecutor(4) as pool:
    list(pool.map(lambda _: priorsvm.PriorSVC(solver="osqp").fit(X, y), range(8)))
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("stopped")
"""
    )
    assert subprocess.check_output([sys.executable, "-c", code], timeout=200).strip() == b"stopped"


@posix
def test_ctrl_c_stops_a_fit_that_shows_progress():
    code = (
        SETUP.format(rows=50_000)
        + """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    priorsvm.PriorSVC(C=1e4, verbose=True).fit(X, y)
except KeyboardInterrupt:
    print(priorsvm.PriorSVC().fit(X[:600], y[:600]).solver_)
"""
    )
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        try:
            shown = b""
            while b"violation" not in shown and child.poll() is None:
                shown += child.stderr.read1()
            child.send_signal(signal.SIGINT)
            printed, errors = child.communicate(timeout=60)
            assert printed.strip() == b"working_set", (shown + errors).decode()
        finally:
            child.kill()


def test_an_installation_where_no_cache_can_be_written(tmp_path):
    copy = tmp_path / "priorsvm"
    shutil.copytree(
        Path(priorsvm.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__")
    )
    blocker = tmp_path / "blocker"
    # A file in the cache folder's place stops even root from writing there.
    for path in [
        blocker,
        *(init.with_name("__pycache__") for init in list(copy.rglob("__init__.py"))),
    ]:
        path.touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocker))
    code = (
        SETUP.format(rows=50)
        + "print(priorsvm.PriorSVC(landmarks=9).fit(X, y).solver_, priorsvm.__file__)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | homes, text=True
    )
    assert printed.split() == ["low_rank", str(copy / "__init__.py")]
