"""Run independent jobs through joblib, on whichever back end is active."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from joblib import Parallel, delayed, effective_n_jobs, parallel_config

from priorsvm._data.checks import is_count
from priorsvm._runtime.threads import own_threads, spans, thread_map
from priorsvm.exceptions import InputError


def run_jobs(
    jobs: Sequence[Any], n_jobs: int | None, label: str | None = None, threads: bool = False
) -> Iterator[Any]:
    """The jobs' results in order, as they come. A label turns on a progress bar.

    Warnings raised in other processes are raised again here, once each. With `threads`, jobs that
    would run one after another in this process share its threads.
    """
    from tqdm import tqdm

    if n_jobs is not None and not (is_count(n_jobs) and n_jobs):
        raise InputError(
            f"n_jobs must be a number of workers, -1 for all, or None; got {n_jobs!r}."
        )
    with tqdm(total=len(jobs), desc=label, disable=label is None) as bar:
        if threads and n_jobs is None and effective_n_jobs(None) == 1:
            with own_threads():
                results = thread_map(lambda job: (job[0](*job[1], **job[2]), bar.update())[0], jobs)
            yield from results
            return
        seen = set()
        for result, raised in _through_joblib(jobs, n_jobs):
            for message, category in raised:
                if message not in seen:
                    seen.add(message)
                    warnings.warn(message, category, stacklevel=3)
            bar.update()
            yield result


def _through_joblib(jobs: Sequence[Any], n_jobs: int | None) -> Iterator[Any]:
    try:
        parallel, waves = Parallel(n_jobs, return_as="generator"), [jobs]
    except ValueError:  # this back end cannot stream, so short waves let results be kept early
        parallel = Parallel(n_jobs)
        waves = [jobs[at] for at in spans(len(jobs), 4 * effective_n_jobs(n_jobs))]
    for wave in waves:
        yield from parallel(delayed(_run)(*job) for job in wave)


def _run(
    function: Any, arguments: Any, keywords: Any
) -> tuple[Any, list[tuple[str, type[Warning]]]]:
    # One BLAS thread everywhere keeps sums, and so results, the same for any number of workers.
    with (
        own_threads(),
        parallel_config("sequential"),
        warnings.catch_warnings(record=True) as caught,
    ):
        result = function(*arguments, **keywords)
    return result, [(str(warning.message), warning.category) for warning in caught]
