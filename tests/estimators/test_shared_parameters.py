"""Streams and clusterings take `ignore`, `groups` and `missing` as the other estimators do."""

import numpy as np
import pandas as pd
import pytest

from priorsvm import OnlinePriorSVC, SupportVectorClustering, load, make_scheme, save
from priorsvm.exceptions import InputError
from tests.cli.shell import predictions

RANDOM = np.random.default_rng(0)
ROWS = 1200
X = pd.DataFrame(
    {
        "id": [f"p{at}" for at in range(ROWS)],
        "a": RANDOM.normal(size=ROWS),
        "price": RANDOM.uniform(1, 9, ROWS),
        "shop": RANDOM.choice(["north", "south"], ROWS),
        "kind": RANDOM.choice(["x", "y"], ROWS),
    }
)
Y = (X.a > RANDOM.logistic(size=ROWS)).to_numpy()
X.loc[::7, "a"] = np.nan
FEATURES, IGNORED = ["a", "kind"], ["id", "price", "shop"]
GROUPS = np.arange(ROWS) // 3
COSTS = make_scheme("lin", fn_cost="price * (1 + (shop == 'north'))")


def test_a_stream_learns_nothing_from_ignored_columns_but_its_costs_read_them(tmp_path):
    settings = {"loss": "logistic", "missing": "impute", "landmarks": 20}
    model, plain = OnlinePriorSVC(COSTS, ignore=IGNORED, **settings), OnlinePriorSVC(**settings)
    for at in np.split(np.arange(ROWS), [300, 600, 1100]):  # saved before and after 1,000 rows
        save(model.partial_fit(X.iloc[at], Y[at], groups=GROUPS[at]), tmp_path / "m")
        model = load(tmp_path / "m")
        plain.partial_fit(X[FEATURES].iloc[at], Y[at])
    assert model.feature_names_in_.tolist() == list(X)
    assert sorted(model.importances(X[:20]).index) == FEATURES
    with pytest.raises(InputError, match="lacks.*'price'"):
        model.partial_fit(X.drop(columns="price"), Y)
    proba = plain.predict_proba(X[FEATURES])[:, 1]
    np.testing.assert_allclose(model.predict_proba(X[FEATURES])[:, 1], proba)
    cost = X.price * (1 + (X.shop == "north"))
    assert (model.predict(X) == (proba * cost >= 1 - proba)).all()


@pytest.mark.parametrize("estimator", [OnlinePriorSVC, SupportVectorClustering])
def test_a_fit_is_that_on_the_other_columns(estimator, tmp_path):
    rows, y = X[:150], Y[:150]
    model = estimator(ignore=IGNORED, missing="impute").fit(rows, y, groups=GROUPS[:150])
    plain = estimator(missing="impute").fit(rows[FEATURES], y)
    np.testing.assert_allclose(
        model.decision_function(rows), plain.decision_function(rows[FEATURES])
    )
    save(model, tmp_path / "m")
    rows.to_csv(tmp_path / "new.csv", index=False)
    found = predictions(tmp_path / "m", tmp_path / "new.csv").prediction
    assert (found == plain.predict(rows[FEATURES])).all()
    with pytest.raises(InputError, match="groups"):
        model.fit(rows, y, groups=GROUPS)
