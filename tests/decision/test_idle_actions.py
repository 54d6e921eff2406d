"""Actions that are never the best."""

import numpy as np
import pytest

from priorsvm.schemes._cost_matrix import CostMatrix, dominated_actions


@pytest.mark.parametrize("prohibitive", [1e3, 1e12, 1e30])
def test_a_prohibitive_cost_makes_no_other_action_look_idle(prohibitive):
    """Each of the first three actions suits one class. The fourth is never best."""
    table = np.array([[0, 1, prohibitive, 2], [1, 0, 1, 2], [1, 1, 0, 2]])
    assert set(dominated_actions(CostMatrix(table[None]))) <= {3}
    assert dominated_actions(CostMatrix(np.minimum(table, 1e12)[None])) == [3]
