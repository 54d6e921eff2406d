"""What jobs take from their caller and give back: configuration and warnings."""

import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import sklearn
from joblib import delayed, parallel_config

from priorsvm._parallel.jobs import run_jobs
from priorsvm._warnings import diverting_warnings, ignoring_warnings
from priorsvm.exceptions import DataWarning

PATIENCE = 60  # seconds after which a thread that waits for another gives up
every_route = pytest.mark.parametrize(
    ("backend", "options"),
    [
        ("loky", {"n_jobs": 1}),
        ("loky", {"n_jobs": 2}),
        ("threading", {"n_jobs": 2}),
        ("loky", {"n_jobs": None, "threads": True}),
    ],
    ids=["in turn", "processes", "joblib's threads", "own threads"],
)


def texts(caught):
    return [str(warning.message) for warning in caught]


@every_route
def test_jobs_see_the_configuration_of_scikit_learn(backend, options):
    def setting():
        threading.Event().wait(0.02)  # lets other threads take a job
        return sklearn.get_config()["transform_output"]

    with parallel_config(backend), sklearn.config_context(transform_output="pandas"):
        assert list(run_jobs([delayed(setting)()] * 6, **options)) == ["pandas"] * 6


@every_route
def test_each_warning_arrives_once_in_every_run(backend, options):
    jobs = [delayed(warnings.warn)(text, DataWarning) for text in "abab"]
    for _ in range(3):
        with parallel_config(backend), pytest.warns(DataWarning) as caught:
            list(run_jobs(jobs, **options))
        assert texts(caught) == ["a", "b"]


def test_warnings_survive_jobs_that_overlap_on_threads():
    first_began = threading.Event()
    second_began = threading.Event()
    first_ended = threading.Event()

    def first():
        first_began.set()
        assert second_began.wait(PATIENCE)
        warnings.warn("first", stacklevel=1)

    def second():
        second_began.set()
        assert first_ended.wait(PATIENCE)
        warnings.warn("second", stacklevel=1)

    def run(job):
        list(run_jobs([delayed(job)()], 1))
        first_ended.set()

    with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor(2) as pool:
        warnings.simplefilter("always")
        hook = warnings.showwarning
        running = [pool.submit(run, first)]
        assert first_began.wait(PATIENCE)
        warnings.warn("meanwhile", stacklevel=1)
        assert texts(caught) == ["meanwhile"]
        running.append(pool.submit(run, second))
        for job in running:
            job.result()
        warnings.warn("later", stacklevel=1)
        assert warnings.showwarning is hook
    assert texts(caught) == ["meanwhile", "first", "second", "later"]


def test_only_the_named_warning_is_ignored_and_only_inside_the_block():
    def warn(text, category=DataWarning):
        warnings.warn(text, category, stacklevel=1)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        with ignoring_warnings(".*rare", UserWarning):
            warn("a rare value")
            warn("a common value")
            warn("a rare overflow", RuntimeWarning)
        warn("a rare value")
    assert texts(caught) == ["a common value", "a rare overflow", "a rare value"]


@pytest.mark.filterwarnings("error")
def test_the_compilers_own_warnings_can_be_ignored():
    with ignoring_warnings(category=SyntaxWarning):
        compile("x is 1", "rule", "eval")
    with pytest.raises(SyntaxError):
        compile("x is 1", "rule", "eval")


def test_diverted_warnings_arrive_at_once_and_only_from_this_thread():
    received = []
    with pytest.warns(UserWarning) as shown, diverting_warnings(received.append):
        warnings.warn("mine", DataWarning, stacklevel=1)
        assert received == [("mine", DataWarning)]
        with ThreadPoolExecutor(1) as other:
            other.submit(warnings.warn, "theirs").result()
    assert len(received) == 1
    assert texts(shown) == ["theirs"]


@pytest.mark.filterwarnings("error")
def test_ignoring_in_one_thread_leaves_the_others_alone():
    block = ExitStack()
    with ThreadPoolExecutor(1) as other:
        with ignoring_warnings("mine"):
            other.submit(block.enter_context, ignoring_warnings("theirs")).result()
            with pytest.raises(UserWarning):
                warnings.warn("theirs", stacklevel=1)
        other.submit(warnings.warn, "theirs").result()
        other.submit(block.close).result()
    for text in ("mine", "theirs"):
        with pytest.raises(UserWarning):
            warnings.warn(text, stacklevel=1)


def test_the_filters_neither_pile_up_nor_stop_pickling():
    def use():
        with ignoring_warnings("anything"):
            list(run_jobs([delayed(abs)(1)], 1))
        return list(warnings.filters)

    filters = use()
    assert use() == filters
    assert pickle.loads(pickle.dumps(filters)) == filters
