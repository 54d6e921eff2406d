"""Limits on threads, and threads that outlive the main one."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from priorsvm._parallel import blas, threads
from priorsvm._parallel.threads import own_threads, thread_map

PATIENCE = 60  # seconds after which a thread that waits for another gives up


def blas_limits():
    return {library["num_threads"] for library in controller("blas").info()}


def controller(user_api):
    return ThreadpoolController().select(user_api=user_api)


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def share_and_blas_limits():
    with own_threads() as share:
        return share, blas_limits()


@pytest.fixture
def spare_threads():
    usual = blas_limits()
    if share_and_blas_limits()[0] < 2 or len(usual) != 1:
        pytest.skip("needs two cores, and a BLAS that uses them")
    yield
    assert blas_limits() == usual


@pytest.mark.parametrize("call", [lambda function: function(), in_another_thread])
@pytest.mark.parametrize("limit", [1, 2])
def test_a_callers_limit_is_shared_out_not_multiplied(spare_threads, call, limit):
    with threadpool_limits(limit):
        assert call(share_and_blas_limits) == (limit, {1})
        assert blas_limits() == {limit}


def test_a_limit_set_while_another_thread_fits(spare_threads):
    if not controller("openmp").info():
        pytest.skip("needs OpenMP")

    def limited():
        with threadpool_limits(1):
            return share_and_blas_limits()

    with own_threads():
        assert in_another_thread(limited) == (1, {1})


def test_blas_is_held_until_the_last_fit_ends(spare_threads):
    second_fit = ExitStack()
    with ThreadPoolExecutor(1) as other:
        with own_threads() as share:
            assert other.submit(second_fit.enter_context, own_threads()).result() == share
        held = other.submit(blas_limits).result()
        other.submit(second_fit.close).result()
    assert held == {1}


def test_a_limit_lifted_during_a_fit_stays_lifted(spare_threads):
    fit = ExitStack()
    with ThreadPoolExecutor(1) as other:
        with threadpool_limits(1):
            other.submit(fit.enter_context, own_threads()).result()
        other.submit(fit.close).result()
    assert blas_limits() != {1}


def on_two_threads(function):
    """The function's results on the caller's thread and a helper's, in either order."""
    both = threading.Barrier(2, timeout=PATIENCE)

    def meet_and_call(_):
        both.wait()
        return function()

    return thread_map(meet_and_call, range(2))


def test_a_blas_with_a_limit_for_each_thread(spare_threads, monkeypatch):
    class PerThreadLibrary(threading.local):
        num_threads = 2

        def set_num_threads(self, limit):
            self.num_threads = limit

    library = PerThreadLibrary()
    monkeypatch.setattr(blas, "libraries", lambda _: [library])
    assert on_two_threads(lambda: library.num_threads) == [1, 1]
    second_fit = ExitStack()
    with ThreadPoolExecutor(1) as other:
        with own_threads():
            other.submit(second_fit.enter_context, own_threads()).result()
        after_the_first = library.num_threads
        other.submit(second_fit.close).result()
    assert after_the_first == 2


def test_helpers_share_the_callers_error_state(spare_threads):
    with np.errstate(over="raise"):
        assert on_two_threads(lambda: np.geterr()["over"]) == ["raise", "raise"]


def test_a_helpers_error_reaches_the_caller(spare_threads):
    caller = threading.current_thread()
    with pytest.raises(ZeroDivisionError):
        on_two_threads(lambda: 1 / (threading.current_thread() is caller))


def test_work_goes_on_when_no_thread_can_be_started(spare_threads, monkeypatch):
    closed = ThreadPoolExecutor(1)
    closed.shutdown()
    monkeypatch.setattr(threads, "_pool", lambda: closed)
    assert thread_map(abs, [-1, -2, -3]) == [1, 2, 3]


def printed_by(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=400)
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout.splitlines()


def test_fitting_after_the_main_thread_has_ended():
    code = """
import threading, numpy as np
from priorsvm import PriorSVC, PriorSVCCV, compare, make_scheme
X = np.random.default_rng(0).normal(size=(4000, 4))
y = X[:, 0] * X[:, 1] > 0

def work():
    large = PriorSVC().fit(X, y).decision_function(X).sum()
    tuned = PriorSVCCV().fit(X[:80], y[:80]).decision_function(X).sum()
    by_cvxpy = PriorSVC(solver="clarabel").fit(X[:40], y[:40]).objective_
    model = PriorSVC(make_scheme("lin", fn_cost=2))
    folds = compare(model, X[:60], y[:60], cv=2, repeats=1, n_jobs=JOBS).folds
    print(large, tuned, by_cvxpy, folds.to_dict())

def later():
    threading.main_thread().join()
    work()
"""
    expected = printed_by(code + "JOBS = 1; work()")
    assert len(expected) == 1
    assert printed_by(code + "JOBS = 2; threading.Thread(target=later).start()") == expected


def test_the_main_thread_ends_while_workers_are_busy():
    code = """
import threading, time
from joblib import delayed
from priorsvm._parallel.jobs import run_jobs
started = threading.Event()

def work():
    for _ in run_jobs([delayed(time.sleep)(0.2)] * 12, 2):
        print("done")
        started.set()

threading.Thread(target=work).start()
started.wait()
"""
    assert printed_by(code) == ["done"] * 12
