"""What must not change the model, for every scheme, in each kind of estimator that takes it."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.linear_model import LogisticRegression

from priorsvm import (
    OnlinePriorSVC,
    PriorClassifier,
    PriorSVC,
    PriorSVCCV,
    PriorSVR,
    PriorSVRCV,
    SupportVectorClustering,
    available_schemes,
    load,
    save,
)
from tests.schemes.examples import EXAMPLES, make_example, public_estimators, scheme_name, table

pytestmark = pytest.mark.filterwarnings("ignore::priorsvm.exceptions.KnowledgeWarning")

ROWS = 90
ESTIMATORS = {
    "hinge": PriorSVC(kernel="linear"),
    "logistic": PriorSVC(loss="logistic"),
    "tuned": PriorSVCCV(Cs=[3], rule_weights=[1], cv=2),
    "online": OnlinePriorSVC(loss="logistic", landmarks=20),
    "wrapped": PriorClassifier(
        LogisticRegression(solver="newton-cholesky", tol=1e-12), ignore=["a", "kind"]
    ),
    "regressor": PriorSVR(kernel="linear"),
    "tuned regressor": PriorSVRCV(rule_weights=[1], cv=2),
    "clustering": SupportVectorClustering(),
}
SUPPORTED = {
    "hinge": [
        "original",
        "lin",
        "lin, gains",
        "lin, formulas",
        "wu_srihari, margins",
        "mangasarian_wild, whole region",
        "monotone",
        "rate_limit",
        "guarantee",
        "invariance",
        "monotone + effect + score",
    ],
    "logistic": [
        "wu_srihari",
        "utility",
        "mangasarian_wild",
        "mangasarian_wild, learned slope",
        "lin, formulas + rate_limit + risk",
        "actions + guarantee + invariance",
        "monotone, soft + effect, size + score, probability",
    ],
    "tuned": [
        "monotone + risk + invariance + actions + guarantee",
        "monotone, soft + effect + score, probability",
    ],
    "online": ["lin, formulas", "actions + risk"],
    "wrapped": ["lin, prevalence", "actions + risk + guarantee"],
    "regressor": ["bound", "monotone + invariance + wu_srihari", "monotone, soft + effect + score"],
    "tuned regressor": ["monotone + effect + score + bound"],
}
CASES = [(kind, example, 2) for kind, examples in SUPPORTED.items() for example in examples]
CASES += [
    ("hinge", "invariance", 3),
    ("logistic", "actions", 3),
    ("wrapped", "actions", 3),
    ("clustering", "", 2),
]


class Case:
    def __init__(self, kind, example, classes):
        self.X, quantity = table(ROWS, seed=0)
        self.estimator = clone(ESTIMATORS[kind]).set_params(missing="impute")
        self.scheme = example
        self.labels = tuple(range(classes))
        self.y = np.digitize(quantity, [0] if classes == 2 else [-0.7, 0.5])
        if is_regressor(self.estimator):
            self.y = quantity
        random = np.random.default_rng(1)
        self.sure = random.choice([0.5, 1], ROWS)
        self.weight = random.integers(0, 4, ROWS)
        self.order = random.permutation(ROWS)

    def fit(self, rows=slice(None), weighted=True, swapped=False, settings=None, **variant):
        model = clone(self.estimator).set_params(**settings or {})
        y, labels = self.y, self.labels
        if swapped:
            y, labels = -y if is_regressor(model) else labels[-1] - y, labels[::-1]
        given = {"sample_weight": self.weight[rows] if weighted else None}
        if self.scheme:
            model.set_params(scheme=make_example(self.scheme, labels=labels, **variant))
            if model.scheme.uses_confidence:
                given["confidence"] = self.sure[rows]
        return model.fit(self.X.iloc[rows], y[rows], **given)

    def scores(self, model):
        return getattr(model, "decision_function", model.predict)(self.X)

    def assert_same(self, model, expected, swapped=False, atol=1e-9):
        scores = self.scores(model)
        if swapped:
            scores = -scores if scores.ndim == 1 else scores[:, ::-1]
        np.testing.assert_allclose(scores, self.scores(expected), rtol=0, atol=atol)
        if "actions" in self.scheme:
            assert model.decide(self.X).action.equals(expected.decide(self.X).action)
        elif not is_classifier(model) and not is_regressor(model):
            assert model.predict(self.X).tolist() == expected.predict(self.X).tolist()

    def cost_ratio(self):
        """Weights are relative to the false-positive cost, so a mirrored scheme needs another C."""
        ratios = {
            "lin": 3,
            "lin, gains": (3 + 1) / 2,
            "lin, formulas": np.average(self.X.amount, weights=self.weight) / 2,
        }
        return ratios.get(self.scheme, 1)


@pytest.fixture(scope="module", params=CASES, ids=lambda case: "-".join(map(str, case)))
def fitted(request):
    case = Case(*request.param)
    return case, case.fit()


def test_no_scheme_and_no_estimator_is_left_out():
    assert {scheme_name(example) for example in EXAMPLES} == set(available_schemes())
    assert {part for _, whole, _ in CASES if whole for part in whole.split(" + ")} == {*EXAMPLES}
    assert {type(ESTIMATORS[kind]) for kind, _, _ in CASES} == public_estimators()


def test_row_order_and_repeats_in_place_of_weights(fitted):
    case, model = fitted
    case.assert_same(case.fit(case.order), model)
    case.assert_same(case.fit(case.order.repeat(case.weight[case.order]), weighted=False), model)


def test_saving(fitted, tmp_path):
    case, model = fitted
    case.assert_same(pickle.loads(pickle.dumps(model)), model, atol=0)
    if not isinstance(model, PriorClassifier):  # a file cannot hold another library's objects
        save(model, tmp_path / "model")
        case.assert_same(load(tmp_path / "model"), model, atol=0)


def test_another_unit_of_cost_with_the_labels_swapped(fitted):
    case, model = fitted
    is_binary = is_classifier(model) and len(case.labels) == 2
    if is_binary:
        renamed = case.fit(swapped=True, unit=0.01, settings={"pos_label": 0})
        case.assert_same(renamed, model, swapped=True, atol=1e-5)
        if "actions" in case.scheme:
            return  # scores and guarantees refer to the action that suits the negative class
    is_hinge = getattr(model, "loss", None) == "hinge"
    settings = {"C": case.cost_ratio()} if is_hinge else {}
    mirrored = case.fit(swapped=True, unit=100, mirrored=True, settings=settings)
    atol = 0.05 if isinstance(model, PriorSVRCV) else 1e-3  # its folds go by the rank of y
    case.assert_same(mirrored, model, swapped=bool(case.scheme), atol=atol)
