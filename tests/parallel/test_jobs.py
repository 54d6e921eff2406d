"""`run_jobs`: the configuration that jobs inherit, and the warnings that they return."""

import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import sklearn
from joblib import delayed, parallel_config

from priorsvm._parallel import run_jobs
from priorsvm._warnings import UnderfittingWarning, ignore_warnings, warn
from priorsvm.exceptions import DataWarning

TIMEOUT = 60  # seconds after which a thread that waits for another gives up
every_backend = pytest.mark.parametrize(
    ("backend", "options"),
    [
        ("loky", {"n_jobs": 1}),
        pytest.param("loky", {"n_jobs": 2}, marks=pytest.mark.slow),
        ("threading", {"n_jobs": 2}),
        ("loky", {"n_jobs": None, "threads": True}),
    ],
    ids=["serial", "processes", "joblib's threads", "thread_map"],
)


def texts(caught):
    return [str(warning.message) for warning in caught]


@every_backend
def test_jobs_see_the_configuration_of_scikit_learn(backend, options):
    def setting():
        threading.Event().wait(0.02)  # lets other threads take a job
        return sklearn.get_config()["transform_output"]

    with parallel_config(backend), sklearn.config_context(transform_output="pandas"):
        assert list(run_jobs([delayed(setting)()] * 6, **options)) == ["pandas"] * 6


@every_backend
def test_each_warning_arrives_once_in_every_run(backend, options):
    jobs = [delayed(warn)(text, DataWarning) for text in "abab"]
    for _ in range(3):
        with parallel_config(backend), pytest.warns(DataWarning) as caught:
            list(run_jobs(jobs, **options))
        assert texts(caught) == ["a", "b"]


@every_backend
@pytest.mark.filterwarnings("error")
def test_the_caller_can_ignore_a_warning_of_its_jobs(backend, options):
    with parallel_config(backend), ignore_warnings(UnderfittingWarning):
        list(run_jobs([delayed(warn)("flat", UnderfittingWarning)] * 2, **options))


@pytest.mark.slow
def test_third_party_warnings_return_from_worker_processes_once_in_every_run():
    jobs = [delayed(warnings.warn)(text, RuntimeWarning) for text in "abab"]
    for _ in range(3):
        with pytest.warns(RuntimeWarning) as caught:
            list(run_jobs(jobs, 2))
        assert texts(caught) == ["a", "b"]


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_a_backend_that_cannot_return_a_generator():
    with parallel_config("multiprocessing"):
        assert list(run_jobs([delayed(abs)(-n) for n in range(5)], 2)) == [0, 1, 2, 3, 4]


def test_warnings_survive_jobs_that_overlap_on_threads():
    first_began = threading.Event()
    second_began = threading.Event()
    first_ended = threading.Event()

    def first():
        first_began.set()
        assert second_began.wait(TIMEOUT)
        warn("first", DataWarning)

    def second():
        second_began.set()
        assert first_ended.wait(TIMEOUT)
        warnings.warn("second", stacklevel=1)

    def run(job):
        list(run_jobs([delayed(job)()], 1))
        first_ended.set()

    with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor(2) as pool:
        warnings.simplefilter("always")
        filters = list(warnings.filters)
        hook = warnings.showwarning
        running = [pool.submit(run, first)]
        assert first_began.wait(TIMEOUT)
        warnings.warn("meanwhile", stacklevel=1)
        assert texts(caught) == ["meanwhile"]
        running.append(pool.submit(run, second))
        for job in running:
            job.result()
        warnings.warn("later", stacklevel=1)
        assert warnings.showwarning is hook
        assert warnings.filters == filters
    assert texts(caught) == ["meanwhile", "first", "second", "later"]
