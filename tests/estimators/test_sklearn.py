"""scikit-learn's estimator checks, searches and metadata routing."""

import numpy as np
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

from priorsvm import (
    OnlinePriorSVC,
    PriorClassifier,
    PriorSVC,
    PriorSVCCV,
    PriorSVR,
    PriorSVRCV,
    SupportVectorClustering,
    make_scheme,
)
from priorsvm.metrics import evaluate, utility_scorer
from tests.schemes.examples import public_estimators

ESTIMATORS = {
    "original": PriorSVC(),
    "lin": PriorSVC(make_scheme("lin", fn_cost=2)),
    "wu_srihari": PriorSVC("wu_srihari"),
    "mangasarian_wild": PriorSVC(make_scheme("mangasarian_wild", region="x0 > 1", points=10)),
    "utility": PriorSVC(make_scheme("utility", region="x0 > 0")),
    "logistic": PriorSVC(loss="logistic", missing="impute"),
    "landmarks": PriorSVC(landmarks=12),
    "tuned": PriorSVCCV(Cs=[10], cv=2),
    "online": OnlinePriorSVC(),
    "any classifier": PriorClassifier(LogisticRegression(tol=1e-10, max_iter=1000)),
    "regressor": PriorSVR(),
    "tuned regressor": PriorSVRCV(cv=2),
    "regressor with knowledge": PriorSVR(make_scheme("bound", at_most=1e6)),
    "invariance": PriorSVC(make_scheme("invariance", transform={"x0": "x0 + 0.01"})),
    "clustering": SupportVectorClustering(),
}


def test_every_estimator_is_checked():
    assert set(map(type, ESTIMATORS.values())) == public_estimators()


@pytest.mark.filterwarnings("ignore::priorsvm.exceptions.KnowledgeWarning")
@pytest.mark.slow
@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimator_checks(name):
    results = check_estimator(ESTIMATORS[name], on_fail=None, on_skip=None)
    failures = {
        r["check_name"]: r["exception"] for r in results if r["status"] not in ("passed", "skipped")
    }
    if name in ("lin", "mangasarian_wild", "utility"):
        # These take sides, and some checks use labels such as 1 and 2, with no pos_label.
        failures = {check: error for check, error in failures.items() if not asks_pos_label(error)}
    assert failures == {}


def asks_pos_label(error):
    return "Set pos_label" in f"{error} {error.__context__}"


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.slow
def test_confidences_and_weights_reach_parallel_searches(patients, routing):
    X, y = patients
    u, w = np.random.default_rng(0).uniform(0.1, 1, (2, len(y)))
    scheme = make_scheme("utility", region="age > 50", region_cost=3) + make_scheme("wu_srihari")
    model, folds = PriorSVC(scheme, pos_label="ill"), KFold(3)

    def by_hand(weight):
        return [
            evaluate(
                scheme,
                X.iloc[b],
                y[b],
                model.fit(X.iloc[a], y[a], weight[a], confidence=u[a]).predict(X.iloc[b]),
                pos_label="ill",
                sample_weight=weight[b],
            ).utility
            for a, b in folds.split(X)
        ]

    common = {"cv": folds, "scoring": utility_scorer(), "n_jobs": 2, "error_score": "raise"}
    pipeline = Pipeline([("same", FunctionTransformer()), ("svc", model)])
    with sklearn.config_context(enable_metadata_routing=routing):
        given = {"confidence" if routing else "svc__confidence": u}
        np.testing.assert_allclose(
            cross_validate(pipeline, X, y, params=given, **common)["test_score"],
            by_hand(np.ones(len(y))),
        )
        weights = {"sample_weight": w} if routing else {}
        search = GridSearchCV(model, {"scheme__region_cost": [3, 9]}, **common).fit(
            X, y, confidence=u, **weights
        )
    assert search.cv_results_["mean_test_score"][0] == pytest.approx(
        np.mean(by_hand(w if routing else np.ones(len(y))))
    )


def test_more_classes_through_one_vs_rest():
    X = np.arange(30.0)[:, None]
    assert OneVsRestClassifier(PriorSVC(C=10)).fit(X, np.repeat(list("abc"), 10)).predict(
        [[3], [15], [27]]
    ).tolist() == list("abc")
