"""Under the defaults, the unit and the origin of y change nothing."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from priorsvm import PriorSVR, make_scheme

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(60, 2)), columns=["dose", "age"])
Y = np.tanh(2 * X.dose) + 0.3 * X.age + RANDOM.normal(0, 0.3, 60)


def test_the_defaults_are_those_of_svr_on_a_standardised_y():
    peer = make_pipeline(StandardScaler(), SVR(tol=1e-8))
    peer = TransformedTargetRegressor(peer, transformer=StandardScaler()).fit(X, 1e5 * Y)
    model = PriorSVR().fit(X, 1e5 * Y)
    np.testing.assert_allclose(model.predict(X), peer.predict(X), atol=1)
    assert (model.C_, 10 * model.epsilon_) == pytest.approx([1e5 * np.std(Y)] * 2)


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared"])
@pytest.mark.parametrize("knowledge", ["none", "bound", "direction", "constraint"])
def test_unit_and_origin(loss, knowledge):
    def predictions(unit, origin):
        scheme = {
            "bound": make_scheme("bound", region="dose > 0.5", at_least=origin + 0.6 * unit),
            "direction": make_scheme("monotone", column="dose"),
        }.get(knowledge, "original")
        model = PriorSVR(scheme, loss=loss, kernel="rbf")
        if knowledge == "constraint":
            opened = model.formulate(X, origin + unit * Y)
            opened.add(opened.F(X[:1]) == origin + unit)
            model = opened.solve()
            assert model.C == "scale"
        else:
            model.fit(X, origin + unit * Y)
        return (model.predict(X) - origin) / unit

    expected = predictions(1, 0)
    for unit, origin in [(1e5, 3e6), (3e-7, -1e-4)]:
        np.testing.assert_allclose(predictions(unit, origin), expected, atol=1e-4)
