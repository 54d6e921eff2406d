"""Worker processes, forks, signals and read-only installations."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from joblib import Parallel, delayed

import priorsvm
from priorsvm._parallel import single_threaded_blas

pytestmark = pytest.mark.slow

SETUP = """
import numpy as np, priorsvm
X = np.random.default_rng(0).normal(size=({rows}, 8))
y = X[:, 0] + np.random.default_rng(1).normal(size=len(X)) > 0
"""
END = b"<end>\n"
INTERPRETER = f"""
import ast, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
for line in sys.stdin:
    signal.alarm(200)
    exec(ast.literal_eval(line))
    signal.alarm(0)
    sys.stdout.buffer.write({END})
"""


@pytest.fixture(scope="module")
def run_in_child():
    """Run code in a process that the tests share, with Ctrl-C once its output shows some text."""
    if os.name != "posix":
        pytest.skip("needs fork and signals")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}

    def read_until(text, output=b""):
        while text not in output:
            more = child.stdout.read1()
            assert more, output.decode()
            output += more
        return output

    def run(rows, code, interrupt_at=None):
        child.stdin.write(f"{SETUP.format(rows=rows) + code!r}\n".encode())
        child.stdin.flush()
        output = b""
        if interrupt_at:
            output = read_until(interrupt_at)
            child.send_signal(signal.SIGINT)
        return read_until(END, output).replace(END, b"")

    with subprocess.Popen([sys.executable, "-uc", INTERPRETER], **pipes) as child:
        yield run
        child.kill()


def test_joblib_workers_share_the_cores():
    def n_threads_in_worker():
        with single_threaded_blas() as n_threads:
            return n_threads

    allowed = Parallel(2)(delayed(n_threads_in_worker)() for _ in range(2))
    assert max(allowed) <= max(os.cpu_count() // 2, 1)


def test_fitting_after_a_fork(run_in_child):
    code = """
import multiprocessing
def fit(_):
    return priorsvm.PriorSVC().fit(X, y).objective_
first = fit(0)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(fit, range(2)) == [first] * 2)
"""
    assert run_in_child(6000, code).splitlines()[-1] == b"True"


def test_clarabel_after_a_fork(run_in_child):
    code = """
import os
def fit():
    return priorsvm.PriorSVC(solver="clarabel").fit(X, y).objective_
first = fit()
if not (pid := os.fork()):
    signal.alarm(60)
    os._exit(int(fit() != first))
print(os.waitpid(pid, 0)[1])
"""
    assert run_in_child(300, code).splitlines()[-1] == b"0"


@pytest.mark.parametrize(
    ("solver", "rows", "first_iteration"),
    [("clarabel", 1000, b"\n  1 "), ("osqp", 600, b"\n   1 "), ("ecos", 400, b"\n 1 ")],
    ids=["clarabel", "osqp", "ecos"],
)
def test_ctrl_c_stops_a_cvxpy_solver_and_nothing_is_retried(
    run_in_child, solver, rows, first_iteration
):
    pytest.importorskip(solver)
    code = f"""
import threading
from unittest.mock import patch
from cvxpy.reductions.solvers.solving_chain import SolvingChain
from priorsvm._solvers.conic import OPTIONS
verbose = [{{**options, "verbose": True}} for options in OPTIONS["{solver}"]]
solve = SolvingChain.solve_via_data
def with_a_log(chain, *given, solver_opts):
    return solve(chain, *given, verbose=solver_opts.pop("verbose"), solver_opts=solver_opts)
with patch.dict(OPTIONS, {solver}=verbose):
    with patch.object(SolvingChain, "solve_via_data", with_a_log):
        try:
            priorsvm.PriorSVC(C=1e4, solver="{solver}").fit(X, y)
        except KeyboardInterrupt:
            [thread.join() for thread in threading.enumerate() if thread.name.endswith("(solve)")]
            print("stopped")
"""
    log = run_in_child(rows, code, interrupt_at=first_iteration)
    assert log.endswith(b"stopped\n"), log.decode()
    assert len(re.findall(rb"Clarabel.rs v|OSQP v|ECOS \d", log)) == 1
    assert b"CallbackTerminated" in log or b"interrupted" in log.lower(), log.decode()


def test_ctrl_c_still_works_after_osqp_fits_in_threads(run_in_child):
    code = """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(4) as pool:
    list(pool.map(lambda _: priorsvm.PriorSVC(solver="osqp").fit(X, y), range(8)))
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("stopped")
"""
    assert run_in_child(200, code).strip() == b"stopped"


def test_ctrl_c_stops_a_fit_that_shows_progress(run_in_child):
    code = """
try:
    priorsvm.PriorSVC(C=1e4, verbose=True).fit(X, y)
except KeyboardInterrupt:
    print("\\nthen", priorsvm.PriorSVC().fit(X[:600], y[:600]).solver_)
"""
    assert b"\nthen working_set\n" in run_in_child(20_000, code, interrupt_at=b"violation")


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
    settings = os.environ | homes | {"NUMBA_OPT": "0"}  # which compiles sooner
    code = (
        SETUP.format(rows=50)
        + "print(priorsvm.PriorSVC(landmarks=9).fit(X, y).solver_, priorsvm.__file__)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=settings, text=True
    )
    assert printed.split() == ["interior_point", str(copy / "__init__.py")]
