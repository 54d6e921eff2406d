"""One fit in a process of its own, for speed.py: prints its peak memory in GB and its gap."""

import re
import sys
from pathlib import Path

import numpy as np

from priorsvm import PriorSVC

rows, landmarks = map(int, sys.argv[1:])
random = np.random.default_rng(0)
X = random.normal(size=(rows, 10))
y = (X[:, 0] + np.sin(2 * X[:, 1]) > 0.6) != (random.random(rows) < 0.05)
model = PriorSVC(landmarks=landmarks or None).fit(X, y)
model.predict(X[:500])
status = Path("/proc/self/status")  # getrusage would report the parent's peak if that is larger
peak = int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) if status.exists() else np.nan
print(peak * 1024 / 1e9, model.duality_gap_)
