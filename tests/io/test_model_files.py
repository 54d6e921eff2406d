"""`save` and `load`."""

import errno
import io
import multiprocessing
import pickle
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

from priorsvm import PriorSVC, PriorSVCCV, Region, Scheme, load, make_scheme, save
from priorsvm.exceptions import FileError, InputError
from tests.io.stored import V1, rewritten


@pytest.mark.parametrize(
    "labels",
    [[False, True], [0.5, 1.5], ["né", "=y"], np.array(["a", "b"], object), np.int8([3, 4])],
    ids=str,
)
def test_labels_and_odd_parameters_come_back_whole(noisy, tmp_path, labels):
    X, y = sparse.csr_array(noisy[0]), np.asarray(labels)[noisy[1]]
    scheme = make_scheme(
        "mangasarian_wild", region=Region("x0 > 0"), points=pd.DataFrame(noisy[0][:4]), slope=(1,)
    )
    model = PriorSVC(scheme, C=np.inf, gamma=np.float32(5), pos_label=y[0]).fit(X[4:], y[4:])
    save(model, tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert loaded.predict(X).dtype == y.dtype and (loaded.predict(X) == model.predict(X)).all()
    assert (
        loaded.knowledge_ == model.knowledge_
        and loaded.fit(X[4:], y[4:]).objective_ == model.objective_
    )


def test_a_splitter_is_kept_as_its_number_of_folds(noisy, tmp_path):
    model = PriorSVCCV(cv=KFold(3)).fit(*noisy)
    save(model, tmp_path / "m")
    assert load(tmp_path / "m").cv == 3 and load(tmp_path / "m").cv_results_.equals(
        model.cv_results_
    )


class Unregistered(Scheme):
    def weights(self, sample):
        return 1.0


def test_what_cannot_be_saved_is_refused_before_writing(noisy, tmp_path):
    for model, message in [
        (
            PriorSVC(make_scheme("utility", region=lambda X: X[:, 0])),
            "scheme.region: .*no Python function",
        ),
        (PriorSVC(kernel=lambda A, B: A @ B.T), "kernel: .*no Python function"),
        (PriorSVC(Unregistered()), "entry-point"),
    ]:
        with pytest.raises(InputError, match=message):
            save(model.fit(*noisy), tmp_path / "m")
    with pytest.raises(NotFittedError):
        save(PriorSVC(), tmp_path / "m")
    assert not list(tmp_path.iterdir())


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_damaged_newer_and_foreign_files(tmp_path):
    good, trap = V1 / "hinge.priorsvm", io.BytesIO()
    np.save(trap, np.array([Trap(tmp_path / "sprung")]), allow_pickle=True)
    for content, message in [
        (good.read_bytes()[:-30], "damaged"),
        (pickle.dumps(Trap(tmp_path / "sprung")), "not a priorsvm model"),
        (rewritten(good, "0.npy", lambda _: trap.getvalue()), "damaged"),
        (
            rewritten(
                good, "model.json", lambda text: text.replace(b'"version": 1', b'"version": 99')
            ),
            "newer release",
        ),
    ]:
        (tmp_path / "m").write_bytes(content)
        with pytest.raises(FileError, match=message):
            load(tmp_path / "m")
    assert not (tmp_path / "sprung").exists()
    with pytest.raises(FileError, match="No such file"):
        load(tmp_path / "absent")


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_full_disk_or_a_kill_leaves_the_old_file(noisy, tmp_path, monkeypatch):
    path, model = tmp_path / "m", PriorSVC().fit(*noisy)
    save(model, path)
    before = path.read_bytes()

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(FileError, match="No space left"):
        save(model.set_params(C=2), path)
    assert list(tmp_path.iterdir()) == [path]
    monkeypatch.setattr("os.fsync", lambda _: signal.raise_signal(signal.SIGKILL))
    child = multiprocessing.get_context("fork").Process(target=save, args=(model, path))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert path.read_bytes() == before


def test_a_linear_lp_svm_is_stored_as_its_weights_and_not_as_rows(tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 3))
    model = PriorSVC(kernel="linear", penalty="l1", standardize=False).fit(X, X @ [1, 2, 0] > 0)
    save(model, tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").expansion_.centres, model.coef_)
