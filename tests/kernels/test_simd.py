"""numba's settings: another target than this processor, or no compiling at all."""

import importlib.util
import json
import os
import subprocess
import sys
from contextlib import contextmanager

import numba
import numpy as np
import pytest
from llvmlite import binding
from numba.core.event import install_recorder

from priorsvm.kernels._simd import JIT_ENABLED, _vector_bits

# Only what Python is told about the processor changes, so any machine can play either part.
PRETEND = """
from llvmlite import binding
features = binding.get_host_cpu_features()
features["avx512f"] = {wide}
binding.get_host_cpu_features = lambda: features
"""


def output_of(code, **settings):
    inherited = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", code]
    return json.loads(subprocess.check_output(command, env=inherited | settings, timeout=400))


@pytest.mark.parametrize(
    ("wide", "settings", "expected"),
    [
        (True, {"ENABLE_AVX": 1}, 64),
        (True, {"ENABLE_AVX": 0}, 32),
        (True, {"CPU_FEATURES": "+avx2,-avx512f"}, 32),
        (False, {"CPU_FEATURES": "+avx2,+avx512f"}, 64),
    ],
    ids=str,
)
def test_the_register_width_follows_the_target(wide, settings, expected, monkeypatch):
    features = binding.get_host_cpu_features()
    features["avx512f"] = wide
    monkeypatch.setattr(binding, "get_host_cpu_features", lambda: features)
    for name, value in ({"CPU_FEATURES": None} | settings).items():
        monkeypatch.setattr(numba.config, name, value)
    assert _vector_bits.__wrapped__() == 8 * expected


@pytest.mark.slow
def test_a_generic_cache_moves_to_a_narrower_processor(tmp_path):
    code = """
import numpy as np
from priorsvm.kernels import Gaussian
from priorsvm.kernels._prepared import prepare
X = np.random.default_rng(0).normal(size=(100, 3))
points = prepare(Gaussian(0.5), X)
print(np.abs(points.matrix(points) - Gaussian(0.5)(X, X)).max())
"""
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_OPT": "0"}
    for wide in (True, False):
        assert output_of(PRETEND.format(wide=wide) + code, **settings) < 1e-12


@pytest.mark.skipif(not JIT_ENABLED, reason="plain Python checks its own bounds")
def test_panels_of_another_width_are_refused():
    from priorsvm.kernels._tiles import sweep

    panels = np.zeros((1, 2, 3))
    with pytest.raises(RuntimeError, match="two processors"):
        sweep(panels, 0, 0, np.zeros((1, 2)), 0, False, np.zeros(4), np.zeros(3), np.empty((0, 0)))


@pytest.mark.slow
def test_every_solver_fits_without_the_compiler(capsys):
    code = """
import json, numpy as np
from priorsvm import OnlinePriorSVC, PriorSVC
X = np.random.default_rng(0).normal(size=(1200, 3))
y = X[:, 0] * X[:, 1] > 0.2
models = [
    PriorSVC(tol=1e-7),
    PriorSVC(tol=1e-7, solver="working_set", fit_intercept=False, slack_power=2),
    PriorSVC(tol=1e-7, kernel="poly", degree=2, landmarks=30),
]
fits = [[model.fit(X, y).solver_, model.objective_] for model in models]
stream = OnlinePriorSVC(loss="logistic", kernel="linear").partial_fit(X[:200], y[:200])
steep = OnlinePriorSVC(loss="logistic", kernel="linear", learning_rate=1e4, C=1e6)
steep.partial_fit(X[:50], X[:50, 0] > 0)
print(json.dumps([*fits, ["stream", stream.decision_function(X).std()]]))
"""
    exec(code, {})
    compiled_fits = json.loads(capsys.readouterr().out)
    expected = [[solver, pytest.approx(value, rel=1e-6)] for solver, value in compiled_fits]
    assert output_of(code, NUMBA_DISABLE_JIT="1") == expected


CACHED = """
from priorsvm.kernels._simd import compiled

@compiled
def inner(x):
    return x + {step}

@compiled
def outer(x):
    return 2 * inner(x)
"""


@pytest.fixture
def value_and_cache_hits(tmp_path, monkeypatch):
    """Import `cached.py` afresh and call it, so that only the cache on disk can spare compiling."""
    if not JIT_ENABLED:
        pytest.skip("nothing is cached")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run():
        spec = importlib.util.spec_from_file_location("cached", tmp_path / "cached.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "cached", module)
        spec.loader.exec_module(module)
        with install_recorder("numba:compile") as compiling:
            return [module.outer(1), int(not compiling.buffer)]

    return run


@contextmanager
def file_size_limit(size):
    """Files cannot grow beyond this many bytes, as on a disk that is nearly full."""
    resource = pytest.importorskip("resource")
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))


@pytest.mark.parametrize("room", [0, 3000], ids=["for nothing", "for the index alone"])
def test_a_full_cache_is_skipped_and_leaves_no_old_code(tmp_path, value_and_cache_hits, room):
    (tmp_path / "cached.py").write_text(CACHED.format(step=1))
    assert value_and_cache_hits() == [4, 0]
    (tmp_path / "cached.py").write_text(CACHED.format(step=10))
    with file_size_limit(room):
        on_a_full_disk = value_and_cache_hits()
    assert on_a_full_disk == [22, 0]
    assert value_and_cache_hits() == [22, 0]


@pytest.mark.parametrize(("files", "bytes_left"), [("*.nbi", 0), ("*.nbc", 100)])
def test_a_damaged_cache_is_replaced(tmp_path, value_and_cache_hits, files, bytes_left):
    (tmp_path / "cached.py").write_text(CACHED.format(step=1))
    value_and_cache_hits()
    for path in tmp_path.rglob(files):
        os.truncate(path, bytes_left)
    assert [value_and_cache_hits() for _ in range(3)] == [[4, 0], [4, 0], [4, 1]]
