"""Data and schemes that the tests of the solvers share."""

import numpy as np

from priorsvm import make_scheme


def curved(rows, columns=4, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns))
    return X, (X[:, 0] + np.sin(2 * X[:, -1]) + 0.7 * random.normal(size=rows) > 0.4).astype(int)


SCHEMES = [
    make_scheme("original"),
    make_scheme("lin", fn_cost=20),
    make_scheme("wu_srihari", margin_power=1),
    make_scheme("mangasarian_wild", region="x0 > 0.5", points=15, slope=1),
    make_scheme("mangasarian_wild", region="x0 > 0 and x1 < 1", points=20, slope="learn"),
    make_scheme("utility", region="x1 > 0", region_cost=6, fn_cost=2),
]
