"""The order of the distinct rows depends on their values alone, in any unit and from any origin."""

import numpy as np
import pytest

from priorsvm._data.conversion import as_table
from priorsvm._data.unique_rows import UniqueRows


def order_of(X):
    return UniqueRows.of(as_table(X), np.ones(len(X))).first


@pytest.mark.parametrize("sign", [1, -1])
def test_values_close_to_an_extreme_keep_their_order_from_another_origin(sign):
    """A shift by the range leaves about 22 good bits in a distance of 1e-9 of the range."""
    X = np.random.default_rng(0).random((40, 2))
    X[:12, 0] = sign * 1e-9 * np.arange(12) + (sign < 0)
    np.testing.assert_array_equal(order_of(1.8 * (X + 1.3)), order_of(X))


def test_a_unit_moves_no_round_value_beside_an_outlier():
    X = np.append(np.arange(20_000.0), 2.0**40)[:, None]
    np.testing.assert_array_equal(order_of(X / 2.54), order_of(X))


def test_the_first_rows_are_a_random_sample_beside_an_outlier():
    X = np.append(np.linspace(0, 1, 50_000), 1e12)[:, None]
    first = X[order_of(X)[:1000], 0]
    shares = np.histogram(first, 5, (0, 1))[0] / 1000
    np.testing.assert_allclose(shares, 0.2, atol=0.08)
