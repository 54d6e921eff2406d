"""numba's settings: another target than this processor, or no compiling at all."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from priorsvm.kernels._simd import JIT_ENABLED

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
        (True, {"NUMBA_ENABLE_AVX": "1"}, 64),
        (True, {"NUMBA_ENABLE_AVX": "0"}, 32),
        (True, {"NUMBA_CPU_FEATURES": "+avx2,-avx512f"}, 32),
        (False, {"NUMBA_CPU_FEATURES": "+avx2,+avx512f"}, 64),
    ],
    ids=str,
)
def test_the_register_width_follows_the_target(wide, settings, expected):
    code = "import priorsvm.kernels._simd as s; print(8 * s.SimdVector(s.types.float64).lanes)"
    assert output_of(PRETEND.format(wide=wide) + code, **settings) == expected


def test_a_generic_cache_moves_to_a_narrower_processor(tmp_path):
    code = """
import numpy as np
from priorsvm.kernels import Gaussian
from priorsvm.kernels._prepared import prepare
X = np.random.default_rng(0).normal(size=(100, 3))
points = prepare(Gaussian(0.5), X)
print(np.abs(points.matrix(points) - Gaussian(0.5)(X, X)).max())
"""
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    for wide in (True, False):
        assert output_of(PRETEND.format(wide=wide) + code, **settings) < 1e-12


@pytest.mark.skipif(not JIT_ENABLED, reason="plain Python checks its own bounds")
def test_panels_of_another_width_are_refused():
    from priorsvm.kernels._tiles import sweep

    panels = np.zeros((1, 2, 3))
    with pytest.raises(RuntimeError, match="two processors"):
        sweep(panels, 0, 0, np.zeros((1, 2)), 0, False, np.zeros(4), np.zeros(3), np.empty((0, 0)))


def test_every_solver_fits_without_the_compiler():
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
    expected = [[solver, pytest.approx(value, rel=1e-6)] for solver, value in output_of(code)]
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
# Files cannot grow beyond this many bytes, as on a disk that is nearly full.
LITTLE_ROOM = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))\n"


def value_and_cache_hits(folder, before=""):
    code = f"""
import sys
sys.dont_write_bytecode = True
sys.path.insert(0, {str(folder)!r})
from numba.core.event import install_recorder
from cached import outer
{before}
with install_recorder("numba:compile") as compiling:
    print([outer(1), int(not compiling.buffer)])
"""
    return output_of(code)


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file sizes")
@pytest.mark.parametrize("room", [0, 3000], ids=["for nothing", "for the index alone"])
def test_a_cache_without_room_is_done_without_and_leaves_no_old_code(tmp_path, room):
    (tmp_path / "cached.py").write_text(CACHED.format(step=1))
    assert value_and_cache_hits(tmp_path) == [4, 0]
    (tmp_path / "cached.py").write_text(CACHED.format(step=10))
    assert value_and_cache_hits(tmp_path, LITTLE_ROOM.format(room)) == [22, 0]
    assert value_and_cache_hits(tmp_path) == [22, 0]


@pytest.mark.parametrize(("files", "bytes_left"), [("*.nbi", 0), ("*.nbc", 100)])
def test_a_damaged_cache_is_replaced(tmp_path, files, bytes_left):
    (tmp_path / "cached.py").write_text(CACHED.format(step=1))
    value_and_cache_hits(tmp_path)
    for path in tmp_path.rglob(files):
        os.truncate(path, bytes_left)
    assert [value_and_cache_hits(tmp_path) for _ in range(3)] == [[4, 0], [4, 0], [4, 1]]
