"""Fits and predictions on Dask data, most on a real cluster of two local processes."""

import multiprocessing
import os
import signal
from contextlib import ExitStack
from unittest.mock import patch

import joblib
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression

from priorsvm import (
    OnlinePriorSVC,
    PriorClassifier,
    PriorSVC,
    PriorSVCCV,
    PriorSVR,
    SupportVectorClustering,
    compare,
    make_scheme,
)
from priorsvm._cli import main
from priorsvm._solvers import newton
from priorsvm.exceptions import InputError
from priorsvm.theory import Study, convergence_study
from tests.estimators import batches
from tests.schemes.examples import EXAMPLES

dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
COSTS = make_scheme("utility", region="x1 > 0.5", region_cost=5, fn_cost=2)
KNOWLEDGE = make_scheme("monotone", column="x0") + make_scheme(
    "risk", region="x0 > 1", at_least=0.6
)
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(4000, 4))
Y = (X[:, 0] + np.sin(2 * X[:, 1]) + RANDOM.normal(size=4000) > 0.5).astype(int)
STUDY = {"schemes": ["utility"], "sizes": [60, 120], "seeds": 8}
WORKER_MODULES = [
    "distributed",
    "dask.array",
    "dask.dataframe",
    "priorsvm._estimators.distributed",
    "priorsvm._estimators.tuning",
    "priorsvm._evaluation.comparison",
    "priorsvm._solvers.working_set",
    "priorsvm.kernels._tiles",
    "priorsvm.theory",
]


@pytest.fixture(scope="module")
def client():
    """Without work stealing, so that only our own graphs decide what moves between workers."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    settings = {
        "distributed.scheduler.work-stealing": False,
        "distributed.worker.profile.enabled": False,
        "distributed.comm.timeouts.connect": "5s",  # the wait for a killed worker
    }
    # Dask sets limits on threads in this process's environment, which must not outlast it.
    with dask.config.set(settings), patch.dict(os.environ), ExitStack() as stack:
        if "forkserver" in multiprocessing.get_all_start_methods():
            # The workers, and those that replace them, then share one round of imports.
            method = {"distributed.worker.multiprocessing-method": "forkserver"}
            stack.enter_context(dask.config.set(method))
            distributed.utils.get_mp_context().set_forkserver_preload(WORKER_MODULES)
        with (
            distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
            distributed.Client(cluster) as client,
        ):
            yield client


def killing_a_worker(client, monkeypatch, owner, method, call):
    """Kill one of the cluster's own workers on the given call of a method."""
    client.wait_for_workers(2)
    victim, calls, original = min(client.run(os.getpid).values()), [], getattr(owner, method)

    def wrapped(*arguments):
        calls.append(None)
        if len(calls) == call:
            os.kill(victim, signal.SIGKILL)
        return original(*arguments)

    monkeypatch.setattr(owner, method, wrapped)
    return lambda: len(calls) > call


@pytest.mark.slow
def test_no_block_of_rows_moves_between_workers(client):
    client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())
    rows, labels = da.from_array(X, (500, -1)), da.from_array(Y, 500)
    PriorSVC(landmarks=40, loss="logistic").fit(rows, labels)
    logs = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log))
    keys = [key for log in logs.values() for entry in log for key in entry["keys"]]
    moved = set(map(dask.utils.key_split, keys))
    assert "apply_to_block" in moved and "block" not in moved


@pytest.mark.slow
def test_arrays_sorted_by_class_with_empty_partitions(client, monkeypatch):
    order, chunks = np.argsort(Y), (1000, 0, 1, 1499, 1500, 0)
    rows, labels = da.from_array(X[order], (chunks, 2)), da.from_array(Y[order], 777)
    # The hinge loss takes many more steps, and on a cluster each is a round trip.
    for loss, scheduler in [("hinge", "synchronous"), ("logistic", client)]:
        local = PriorSVC(COSTS, landmarks=40, loss=loss).fit(X, Y)
        with dask.config.set(scheduler=scheduler):
            model = PriorSVC(COSTS, landmarks=40, loss=loss).fit(rows, labels)
        assert model.objective_ == pytest.approx(local.objective_, rel=2e-4)
    expected = model.decision_function(X[order])
    np.testing.assert_allclose(model.decision_function(rows).compute(), expected)

    was_killed = killing_a_worker(client, monkeypatch, newton, "report_progress", 3)
    np.testing.assert_allclose(
        model.fit(rows, labels).decision_function(X[order]), expected, atol=1e-7
    )
    assert was_killed()


@pytest.mark.slow
def test_frames_with_categories_missing_values_weights_and_rules(client):
    frame = (
        pd.DataFrame(X)
        .add_prefix("x")
        .assign(kind=RANDOM.choice(list("abc"), 4000), y=np.where(Y, "ill", "well"))
    )
    frame = frame.assign(
        u=RANDOM.uniform(0.3, 1, 4000),
        w=RANDOM.integers(0, 3, 4000),
        x3=frame.x3.mask(frame.x3 > 2),
    )
    frame = frame.sort_values("kind", ignore_index=True)
    spread = dd.from_pandas(frame, npartitions=4)
    frame, spread = frame[frame.kind != "b"], spread[spread.kind != "b"]
    scheme = (
        COSTS
        + make_scheme("wu_srihari")
        + make_scheme("mangasarian_wild", region="x0 > 1", slope="learn")
    )
    local, remote = (
        PriorSVC(scheme, landmarks=30, loss="logistic", missing="impute", pos_label="ill").fit(
            rows.drop(columns=["y", "u", "w"]), rows.y, rows.w, confidence=rows.u
        )
        for rows in (frame, spread)
    )
    assert remote.objective_ == pytest.approx(local.objective_, rel=2e-4)
    assert remote.predict(spread).compute().tolist() == remote.predict(frame).tolist()
    np.testing.assert_allclose(
        remote.predict_proba(spread).compute(), local.predict_proba(frame), atol=0.02
    )


@pytest.mark.slow
def test_columns_read_from_parquet_stay_aligned(client, tmp_path):
    dd.from_pandas(pd.DataFrame(X).add_prefix("x").assign(y=Y), npartitions=5).to_parquet(tmp_path)
    table = dd.read_parquet(tmp_path)
    model = PriorSVC(landmarks=10, loss="logistic").fit(table.drop(columns="y"), table.y)
    assert model.objective_ == pytest.approx(
        PriorSVC(landmarks=10, loss="logistic").fit(X, Y).objective_, rel=2e-4
    )


@pytest.mark.slow
def test_refusals(client):
    rows, labels = da.from_array(X, (1000, 4)), da.from_array(Y, 1000)
    with pytest.raises(InputError, match="needs landmarks"):
        PriorSVC().fit(rows, labels)
    with pytest.raises(InputError, match="same rows and partitions"):
        PriorSVC(landmarks=5).fit(rows, Y[:10])
    with pytest.raises(InputError, match="In partition 2.*'x0', row 0"):
        PriorSVC(landmarks=5).fit(da.where(rows == X[2000, 0], np.nan, rows), labels)


@pytest.mark.slow
def test_tuning_and_comparing_through_joblib(client):
    def results():
        tuned = PriorSVCCV(COSTS + KNOWLEDGE, Cs=[1, 10], rule_weights=[0, 1], cv=2, n_jobs=-1)
        tuned.fit(X[:80], Y[:80])
        return tuned.predict_proba(X[:9]).tolist(), compare(
            PriorSVC(COSTS), X[:60], Y[:60], cv=2, repeats=1, baselines=False, n_jobs=-1
        ).folds.to_dict()

    with joblib.parallel_config("dask"), distributed.get_task_stream() as stream:
        remote = results()
    with joblib.parallel_config("sequential"):
        assert remote == results() and stream.data


@pytest.mark.slow
def test_a_study_from_the_command_line_survives_a_killed_worker(client, tmp_path, monkeypatch):
    from priorsvm.theory._checkpoint import StudyCheckpoint

    was_killed = killing_a_worker(client, monkeypatch, StudyCheckpoint, "add", 2)
    options = ["--scheme", "utility", "--sizes", "60,120", "--seeds", "8", "--out", tmp_path]
    result = CliRunner().invoke(
        main, ["study", "vee", *options, "--scheduler", client.scheduler.address]
    )
    assert result.exit_code == 0 and was_killed(), result.output
    assert Study.load(tmp_path).results.equals(convergence_study("vee", **STUDY).results)


def test_lazy_scores_have_a_column_for_each_of_three_classes():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)))
    model = PriorSVC().fit(rows, np.digitize(rows[0], [-0.5, 0.5]))
    for lazy in (da.from_array(rows.to_numpy(), (25, 2)), dd.from_pandas(rows, npartitions=3)):
        scores = model.decision_function(lazy).compute(scheduler="sync")
        np.testing.assert_allclose(scores, model.decision_function(rows))


def fit_on_partitions(scheme, loss, y=batches.Y, **settings):
    rows = dd.from_pandas(batches.X.assign(y=y, sure=batches.SURE), 2)
    sure = rows.sure if scheme.uses_confidence else None
    model = PriorSVC(scheme, loss=loss, **batches.SETTINGS | settings)
    with dask.config.set(scheduler="synchronous"):
        return model.fit(rows[list(batches.X)], rows.y, confidence=sure)


def test_other_estimators_refuse_dask_data_or_gather_it():
    X_small, y_small = batches.X[:60], batches.Y[:60]
    rows = dd.from_pandas(X_small.assign(y=y_small), 2)
    with pytest.raises(InputError, match="PriorSVCCV needs the rows in memory"):
        PriorSVCCV().fit(rows[list(batches.X)], rows.y)
    with pytest.raises(InputError, match="PriorClassifier needs the rows in memory"):
        PriorClassifier(LogisticRegression()).fit(rows[list(batches.X)], rows.y)
    for kind in (OnlinePriorSVC, PriorSVR, SupportVectorClustering):
        gathered = kind(missing="impute").fit(rows[list(batches.X)], rows.y)
        expected = kind(missing="impute").fit(X_small, y_small).predict(X_small)
        assert gathered.predict(X_small).tolist() == expected.tolist()


@pytest.mark.filterwarnings("ignore::priorsvm.exceptions.KnowledgeWarning")
@pytest.mark.parametrize("name", EXAMPLES)
def test_each_scheme_gives_the_fit_in_memory_or_is_refused_by_name(name):
    batches.assert_matches_fit_in_memory_or_is_refused(fit_on_partitions, name, "dask", 0.05)


def test_many_classes_and_learned_kernels_are_refused():
    batches.assert_refuses_many_classes_and_learned_kernels(fit_on_partitions)
