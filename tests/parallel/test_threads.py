"""Limits on threads, and threads that outlive the main one."""

import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from priorsvm import PriorSVC, PriorSVCCV, _parallel, compare, make_scheme
from priorsvm._parallel import single_threaded_blas, thread_map

TIMEOUT = 60  # seconds after which a thread that waits for another gives up


def blas_limits():
    return {library["num_threads"] for library in controller("blas").info()}


def controller(user_api):
    return ThreadpoolController().select(user_api=user_api)


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def share_and_blas_limits():
    with single_threaded_blas() as share:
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

    with single_threaded_blas():
        assert in_another_thread(limited) == (1, {1})


def test_blas_is_held_until_the_last_fit_ends(spare_threads):
    second_fit = ExitStack()
    with ThreadPoolExecutor(1) as other:
        with single_threaded_blas() as share:
            assert other.submit(second_fit.enter_context, single_threaded_blas()).result() == share
        held = other.submit(blas_limits).result()
        other.submit(second_fit.close).result()
    assert held == {1}


def test_a_limit_lifted_during_a_fit_stays_lifted(spare_threads):
    fit = ExitStack()
    with ThreadPoolExecutor(1) as other:
        with threadpool_limits(1):
            other.submit(fit.enter_context, single_threaded_blas()).result()
        other.submit(fit.close).result()
    assert blas_limits() != {1}


def on_two_threads(function):
    """The function's results on the caller's thread and one of the pool, in either order."""
    both = threading.Barrier(2, timeout=TIMEOUT)

    def meet_and_call(_):
        both.wait()
        return function()

    return thread_map(meet_and_call, range(2))


def test_a_blas_with_a_limit_for_each_thread(spare_threads, monkeypatch):
    class PerThreadLibrary(threading.local):
        internal_api = "mkl"
        num_threads = 2

        def set_num_threads(self, limit):
            self.num_threads = limit

    library = PerThreadLibrary()
    monkeypatch.setattr(_parallel, "_libraries", lambda api: [library] if api == "blas" else [])
    assert on_two_threads(lambda: library.num_threads) == [1, 1]
    second_fit = ExitStack()
    with ThreadPoolExecutor(1) as other:
        with single_threaded_blas():
            other.submit(second_fit.enter_context, single_threaded_blas()).result()
        after_the_first = library.num_threads
        other.submit(second_fit.close).result()
    assert after_the_first == 2


def test_pool_threads_share_the_callers_error_state(spare_threads):
    with np.errstate(over="raise"):
        assert on_two_threads(lambda: np.geterr()["over"]) == ["raise", "raise"]


def test_an_error_in_a_pool_thread_reaches_the_caller(spare_threads):
    caller = threading.current_thread()
    with pytest.raises(ZeroDivisionError):
        on_two_threads(lambda: 1 / (threading.current_thread() is caller))


def test_work_goes_on_when_no_thread_can_be_started(spare_threads, monkeypatch):
    closed = ThreadPoolExecutor(1)
    closed.shutdown()
    monkeypatch.setattr(_parallel, "_pool", lambda: closed)
    assert thread_map(abs, [-1, -2, -3]) == [1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"landmarks": 100}], ids=str)
def test_results_do_not_depend_on_threads(settings):
    X = np.random.default_rng(0).normal(size=(6000, 8))
    y = X[:, 0] * X[:, 1] > 0.2

    def fit(_=None):
        return PriorSVC(**settings).fit(X, y).decision_function(X[:50]).tolist()

    before = ThreadpoolController().info()
    with threadpool_limits(1):
        assert share_and_blas_limits()[0] == 1
        expected = fit()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fit, range(4))) == [expected] * 4
    assert ThreadpoolController().info() == before


@pytest.mark.slow
def test_overlapping_fits_keep_their_results_and_warnings_and_restore_all_state():
    X = np.random.default_rng(0).normal(size=(2000, 3))
    y = X[:, 0] + X[:, 1] ** 2 > 1
    nowhere = make_scheme("utility", region="x0 > 100", region_cost=2)
    tasks = [
        lambda: PriorSVC(nowhere).fit(X, y).decision_function(X).tolist(),
        lambda: compare(PriorSVC(nowhere), X[:60], y[:60], cv=2, baselines=False).folds.to_json(),
        lambda: PriorSVCCV(nowhere, cv=2).fit(X[:80], y[:80]).decision_function(X).tolist(),
        lambda: PriorSVC(C=1e-6, solver="clarabel").fit(X[:40], y[:40]).objective_,
    ]

    def run(mapper):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            filters = list(warnings.filters)
            results = list(mapper(lambda task: task(), tasks))
            left = [entry for entry in warnings.filters if entry not in filters]
        return results, sorted(str(warning.message) for warning in caught), left

    results, messages, _ = run(map)
    limits = blas_limits()
    with ThreadPoolExecutor(len(tasks)) as pool:
        found, found_messages, left = run(pool.map)
    assert (found, found_messages) == (results, messages) and len(messages) >= len(tasks)
    # scikit-learn's input checks use `catch_warnings`, which can leave filters of their own.
    assert [entry for entry in left if entry[0] != "error"] == []
    assert blas_limits() == limits


def printed_by(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=400)
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout.splitlines()


@pytest.mark.slow
def test_fitting_after_the_main_thread_has_ended(capsys):
    code = """
import threading, numpy as np
from priorsvm import PriorSVC, PriorSVCCV, compare, make_scheme
X = np.random.default_rng(0).normal(size=(4000, 4))
y = X[:, 0] * X[:, 1] > 0

def work():
    large = PriorSVC().fit(X, y).decision_function(X).sum()
    tuned = PriorSVCCV(Cs=[1], cv=2).fit(X[:80], y[:80]).decision_function(X).sum()
    by_cvxpy = PriorSVC(solver="clarabel").fit(X[:40], y[:40]).objective_
    model = PriorSVC(make_scheme("lin", fn_cost=2))
    folds = compare(model, X[:60], y[:60], cv=2, repeats=1, n_jobs=JOBS).folds
    print(large, tuned, by_cvxpy, folds.to_dict())

def later():
    threading.main_thread().join()
    work()
"""
    exec(code + "JOBS = 1; work()", {})
    expected = capsys.readouterr().out.splitlines()
    assert len(expected) == 1
    assert printed_by(code + "JOBS = 2; threading.Thread(target=later).start()") == expected


@pytest.mark.slow
def test_the_main_thread_ends_while_workers_are_busy():
    code = """
import threading, time
from joblib import delayed
from priorsvm._parallel import run_jobs
started = threading.Event()

def work():
    for _ in run_jobs([delayed(time.sleep)(0.1)] * 12, 2):
        print("done")
        started.set()

threading.Thread(target=work).start()
started.wait()
"""
    assert printed_by(code) == ["done"] * 12
