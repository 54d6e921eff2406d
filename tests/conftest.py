import gc
import os
import shutil
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import ThreadpoolController

from priorsvm._evaluation import baselines
from priorsvm._tuning import candidates

os.environ.setdefault("MPLBACKEND", "Agg")
pytest.register_assert_rewrite("tests.io.stored")

CVXPY_SOLVERS = ["clarabel", "osqp", *(["ecos"] if find_spec("ecos") else [])]
SOLVERS = ["auto", "working_set", "low_rank", *CVXPY_SOLVERS]
ROOT = Path(__file__).parents[1]
LONGEST_FILES = ["test_docs", "test_lessons"]
FILES_WITH_PROCESSES = ["test_distributed", "test_processes", "test_threads", "test_plug_in"]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Under xdist, put long files first and quick ones last, so that the workers end together.

    Files that start processes follow the other slow ones, which have filled numba's cache.
    """
    if not hasattr(config, "workerinput"):
        return
    n_slow = Counter(item.path for item in items if item.get_closest_marker("slow"))

    def position(item):
        name, count = item.path.stem, n_slow[item.path]
        return name not in LONGEST_FILES, count == 0, name in FILES_WITH_PROCESSES, -count

    items.sort(key=position)


def pytest_collection_finish():
    gc.freeze()  # spares the garbage collector from scanning every imported module again and again


@pytest.fixture(scope="session")
def thread_pools():
    return ThreadpoolController()


@pytest.fixture(scope="module", autouse=True)
def single_thread(request, thread_pools):
    """Small fits gain nothing from threads, which would compete with the other xdist workers.

    The tests of threads themselves, in tests/parallel, run without a limit.
    """
    with thread_pools.limit(limits=None if request.path.parent.name == "parallel" else 1):
        yield


@pytest.fixture(scope="module")
def browser():
    """Chromium. Playwright occupies the thread's event loop, so it must end with the module."""
    playwright = pytest.importorskip("playwright.sync_api")
    programs = map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])
    chromium = next(filter(None, programs), None)
    if chromium is None:
        pytest.skip("needs Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which the project does not ship."""
    folder = Path(os.environ.get("PRIORSVM_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs the public data sets; set PRIORSVM_DATA to their folder")
    return folder


@pytest.fixture
def noisy():
    """Two overlapping classes in three dimensions."""
    random = np.random.default_rng(1)
    X = random.normal(size=(120, 3))
    return X, (X[:, 0] + np.sin(2 * X[:, 1]) + random.normal(size=120) > 0.3).astype(int)


@pytest.fixture
def patients():
    random = np.random.default_rng(2)
    X = pd.DataFrame(
        {
            "age": random.integers(20, 80, 240),
            "smoker": random.choice(["yes", "no", "former"], 240),
            "bmi": random.normal(28, 5, 240).round(1),
        }
    )
    score = (X.age - 55) / 12 + (X.bmi - 28) / 6 + (X.smoker == "yes") + random.logistic(size=240)
    return X, np.where(score > 0, "ill", "well")


@pytest.fixture
def file_of(tmp_path):
    def write(content):
        (tmp_path / "mutant").write_bytes(content)
        return tmp_path / "mutant"

    return write


@pytest.fixture
def untuned_baselines(monkeypatch):
    """One candidate for each baseline, since tuning them takes most of a comparison's time."""
    monkeypatch.setattr(baselines, "_GAMMA_FACTORS", (0.2,))
    monkeypatch.setattr(baselines, "_CS", (3,))
    monkeypatch.setattr(baselines, "_MAX_LEAF_NODES", (3,))
    monkeypatch.setattr(baselines, "_MAX_TREES", 15)
    monkeypatch.setattr(baselines, "_N_FOLDS", 2)


@pytest.fixture
def short_search(monkeypatch):
    """Fewer values of C, for a hinge `PriorSVCCV` that the test does not construct itself."""
    monkeypatch.setattr(candidates, "_HINGE_CS_ON_BOXES", (0.08, 0.5))
