"""A table records which of its values were missing."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from priorsvm import PriorSVC
from priorsvm._data.conversion import as_table
from priorsvm._data.table import concat_tables, mix_tables
from tests.data.tables import INCOMPLETE, Y, encoder_of, filled, missing_mask

pytestmark = pytest.mark.filterwarnings(
    "error::priorsvm.exceptions.DataWarning", "error::priorsvm.exceptions.KnowledgeWarning"
)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_table_records_its_missing_values(is_sparse):
    rows = INCOMPLETE[["x", "z"]] if is_sparse else INCOMPLETE
    given = sparse.csr_array(rows.to_numpy()) if is_sparse else rows
    missing = rows.isna().to_numpy()
    table = filled(given)
    assert not table.to_frame().isna().any(axis=None)
    assert_array_equal(missing_mask(table), missing)
    assert_array_equal(missing_mask(table[Y == 1]), missing[Y == 1])
    assert_array_equal(
        missing_mask(concat_tables([table, as_table(given)])), np.vstack([missing, missing])
    )

    is_x = rows.columns == "x"
    x = table.columns[is_x.argmax()]
    assert_array_equal(missing_mask(table.assign(**{x: 1.0})), missing & ~is_x)
    takes_x = np.arange(rows.shape[1])[None] == 0  # the first numeric column
    blend = mix_tables(table, table[::-1], takes_x)
    assert_array_equal(missing_mask(blend), np.where(is_x, missing[::-1], missing))


def test_missing_values_survive_being_read_in_another_order():
    encoder = encoder_of(PriorSVC(missing="impute").fit(INCOMPLETE, Y))
    assert_array_equal(
        missing_mask(encoder.read(filled(INCOMPLETE[["z", "x", "check"]]))), INCOMPLETE.isna()
    )
