"""Run independent jobs through joblib, on whichever back end is active."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from sklearn import config_context, get_config

from priorsvm._data.checks import is_count
from priorsvm._parallel.threads import own_threads, spans, thread_map
from priorsvm._warnings import Notice, collecting_warnings, warn
from priorsvm.exceptions import InputError

Job = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]  # as `joblib.delayed` makes it
_Outcome = tuple[Any, list[Notice]]  # a job's result and its warnings
_Runner = Callable[..., _Outcome]  # takes the three parts of a job

_WAVE = 4  # jobs for each worker at a time, on a back end that cannot stream its results


def run_jobs(
    jobs: Sequence[Job], n_jobs: int | None, label: str | None = None, threads: bool = False
) -> Iterator[Any]:
    """The jobs' results in order, as they come. A label turns on a progress bar.

    Jobs run under the caller's scikit-learn configuration, and their warnings are raised here, once
    each. With `threads`, jobs that would run one after another in this process share its threads.
    """
    from tqdm import tqdm

    if n_jobs is not None and not (is_count(n_jobs) and n_jobs):
        raise InputError(
            f"n_jobs must be a number of workers, -1 for all, or None; got {n_jobs!r}."
        )
    run = partial(_run, get_config())
    seen: set[Notice] = set()
    with tqdm(total=len(jobs), desc=label, disable=label is None) as bar:
        if threads and n_jobs is None and effective_n_jobs(None) == 1:
            outcomes = _on_own_threads(run, jobs, bar.update)
        else:
            outcomes = _on_workers(run, jobs, n_jobs, bar.update)
        for result, notices in outcomes:
            for notice in notices:
                if notice not in seen:
                    seen.add(notice)
                    warn(*notice)
            yield result


def _run(
    configuration: dict[str, Any],
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> _Outcome:
    # `sklearn.utils.parallel` would carry the configuration too, but it wraps each job in
    # `catch_warnings`, which is not safe on threads.
    with (
        own_threads(),  # one BLAS thread everywhere keeps sums the same for any number of workers
        parallel_config("sequential"),
        config_context(**configuration),
        collecting_warnings() as notices,
    ):
        return function(*arguments, **keywords), notices


def _on_own_threads(
    run: _Runner, jobs: Sequence[Job], count_one: Callable[[], object]
) -> Iterator[_Outcome]:
    def run_and_count(job: Job) -> _Outcome:
        outcome = run(*job)
        count_one()
        return outcome

    yield from thread_map(run_and_count, jobs)


def _on_workers(
    run: _Runner, jobs: Sequence[Job], n_jobs: int | None, count_one: Callable[[], object]
) -> Iterator[_Outcome]:
    """Through joblib, or here once the main thread has ended and Python has closed the pools."""
    done = 0
    try:
        if threading.main_thread().is_alive():
            for outcome in _through_joblib(run, jobs, n_jobs):
                done += 1
                count_one()
                yield outcome
    except RuntimeError:
        if threading.main_thread().is_alive():
            raise
    for job in jobs[done:]:
        outcome = run(*job)
        count_one()
        yield outcome


def _through_joblib(run: _Runner, jobs: Sequence[Job], n_jobs: int | None) -> Iterator[_Outcome]:
    # If the main thread ends meanwhile, joblib finishes the jobs that it has handed out, but waits
    # for ever on the rest. Any other thread therefore hands out all of them at once.
    on_main_thread = threading.current_thread() is threading.main_thread()
    ahead = "2 * n_jobs" if on_main_thread else "all"
    try:
        parallel = Parallel(n_jobs, return_as="generator", pre_dispatch=ahead)
        waves = [jobs]
    except ValueError:  # this back end cannot stream, so short waves let results be kept early
        parallel = Parallel(n_jobs, pre_dispatch=ahead)
        waves = [jobs[at] for at in spans(len(jobs), _WAVE * effective_n_jobs(n_jobs))]
    for wave in waves:
        yield from parallel(delayed(run)(*job) for job in wave)
