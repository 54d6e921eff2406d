"""The arguments of `fit`, and the columns of new rows."""

import numpy as np
import pytest

from priorsvm import PriorSVC
from priorsvm.exceptions import DataWarning, InputError, KnowledgeWarning
from tests.estimators.line import X, Y, line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample_weight": [1, 1, -4, 1, 1, 1]}, "sample_weight is -4 in row 2"),
        ({"sample_weight": [1, np.nan, 1, 1, 1, 1]}, "sample_weight is nan in row 1"),
        ({"sample_weight": [1, 1]}, "sample_weight has shape"),
        ({"confidence": [1, 1, 1, 1, 1.2, 1]}, "confidence is 1.2 in row 4"),
        ({"sample_weight": [0] * 6}, "zero in every row"),
        ({"sample_weight": [1, 1, 1, 0, 0, 0]}, "zero in every row of class 1"),
    ],
)
def test_bad_row_values_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        line("wu_srihari").fit(X, Y, **{"confidence": np.ones(6)} | arguments)


def test_a_weight_is_a_repeat_and_order_is_nothing():
    weighted = line(C=0.05).fit(X, Y, [1, 1, 1, 1, 1, 5])
    rows = [5, 5, 5, 5, 5, 4, 3, 2, 1, 0]
    repeated = line(C=0.05).fit(X[rows], Y[rows])
    assert weighted.decision_function(X).tolist() == repeated.decision_function(X).tolist()


def test_unknown_positive_label_lists_the_labels():
    with pytest.raises(InputError, match=r"labels seen: 0, 1\. .*recode"):
        line(pos_label="ill").fit(X, Y)


def test_columns_are_matched_by_name(patients):
    table, y = patients
    model = PriorSVC().fit(table, y)
    shuffled = table[["bmi", "age", "smoker"]].assign(other=1)
    assert model.decision_function(shuffled).tolist() == model.decision_function(table).tolist()
    with pytest.raises(InputError, match="lacks the column.*'age'"):
        model.predict(table.drop(columns="age"))
    with pytest.raises(InputError, match="'bmi' held numbers.*'high'"):
        model.predict(table.assign(bmi="high"))
    with pytest.warns(DataWarning, match="no column names"):
        assert (model.predict(table.to_numpy()) == model.predict(table)).all()
    with pytest.warns(DataWarning, match="'pipe', not seen"):
        model.predict(table.assign(smoker="pipe"))


def test_a_stray_word_does_not_make_categories(patients):
    table, y = patients
    table["bmi"] = table.bmi.astype(str).mask(table.index == 9, "unknown")
    with pytest.raises(InputError, match="'bmi' holds numbers, but also 'unknown' in row 9"):
        PriorSVC().fit(table, y)


def test_identifiers_and_near_spellings_are_reported(patients):
    table, y = patients
    with pytest.warns(DataWarning, match="spellings 'Yes.', 'yes'"):
        PriorSVC().fit(table.assign(smoker=table.smoker.mask(table.index == 0, "Yes.")), y)
    with pytest.warns(DataWarning, match="'code'.*identifier"):
        PriorSVC().fit(table.assign(code=[f"P{row}" for row in table.index]), y)


def test_confidence_that_is_ignored_or_withheld_is_reported():
    with pytest.warns(KnowledgeWarning, match="ignored"):
        line().fit(X, Y, confidence=np.full(6, 0.5))
    with pytest.warns(KnowledgeWarning, match="no confidence"):
        line("wu_srihari").fit(X, Y)
