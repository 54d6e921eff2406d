"""Past each stated limit comes a clear refusal, within a cap on memory and processor time."""

import re
import subprocess
import sys

import pytest

SCRIPT = """
import resource, sys, zipfile
import cvxpy, numpy as np, pandas as pd
from priorsvm import *
from priorsvm.exceptions import PriorSVMError
from priorsvm.files import read_table

used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
X, y = np.random.default_rng(0).normal(size=(50_000, 2)), np.arange(50_000) % 2

with zipfile.ZipFile("bomb", "w") as archive:
    archive.writestr("model.json", "{}")
    archive.infolist()[0].file_size = 2**40
open("wide", "w").write("1 1:1 2000000000:1\\n")

for attempt in sys.argv[1:]:
    try:
        eval(attempt)
        print("accepted")
    except PriorSVMError as error:
        print(error)
"""
ATTEMPTS = {
    "Region('a > 1 or ' * 10**6 + 'a > 1')": "longer than 20,000 characters",
    "Region('(' * 5000 + 'a > 1' + ')' * 5000)": "nested more than 100",
    "Region('-' * 15000 + 'a > 1')": "nested more than 100",
    "Region('a' + '+a' * 9000 + ' > 1')": "nested more than 100",
    "Region('a > 9 ** 9 ** 9 ** 9')": "within ±64",
    "load('bomb')": "above the limit",
    "read_table('wide')": "sparse matrix",
    "make_scheme('mangasarian_wild', region='x0 > 0', points=10**9)": "to 100,000",
    "PriorSVC(landmarks=10**6).fit(X, y)": "to 10,000",
    "PriorSVC().fit(pd.DataFrame({'id': "
    "['r%d' % i for i in range(len(y))]}), y)": "the limit is 1,000",
    "PriorSVC(solver='clarabel').fit(X, y)": 'too large for cvxpy.*solver="auto"',
    "PriorSVC(penalty='l1').fit(X, y)": "too large for cvxpy.*landmarks=",
    "PriorSVC().to_cvxpy(X, y)": "too large for cvxpy",
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
def test_refusals_are_quick_and_small(tmp_path):
    printed = subprocess.check_output(
        [sys.executable, "-X", "utf8", "-c", SCRIPT, *ATTEMPTS], cwd=tmp_path, timeout=120
    )
    for line, expected in zip(printed.decode().splitlines(), ATTEMPTS.values(), strict=True):
        assert re.search(expected, line), line
