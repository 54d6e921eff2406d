"""One fit in a process of its own, for speed.py. It prints its peak memory in GB."""

import sys

import numpy as np

from benchmarks.memory import peak_memory

library, rows, landmarks = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
if library == "SVC":
    from sklearn.svm import SVC

    model = SVC()
else:
    from priorsvm import PriorSVC

    model = PriorSVC(landmarks=landmarks or None)
random = np.random.default_rng(0)
X = random.normal(size=(rows, 10))
y = (X[:, 0] + np.sin(2 * X[:, 1]) > 0.6) != (random.random(rows) < 0.05)
model.fit(X, y).predict(X[:500])
print(peak_memory())
