"""Six separable rows on a line, and a linear classifier for them."""

import numpy as np

from priorsvm import PriorSVC

X, Y = np.arange(6.0)[:, None], np.array([0, 0, 0, 1, 1, 1])


def line(scheme="original", **settings):
    return PriorSVC(scheme, **{"kernel": "linear", "C": 100, "standardize": False} | settings)
