"""`PriorSVCCV`: its folds, its held-out scores and its choices."""

import numpy as np
import pytest
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict

from priorsvm import PriorSVC, PriorSVCCV, make_scheme
from priorsvm.exceptions import InputError
from priorsvm.kernels import Gaussian
from priorsvm.metrics import evaluate
from priorsvm.theory import make_distribution, population_risks

COSTS = make_scheme("utility", region="x0 >= 0", region_cost=4, fn_cost=2)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_held_out_scores_equal_plain_cross_validation(noisy, loss):
    X, y = noisy
    shared = {"loss": loss, "standardize": False}
    model = PriorSVCCV(
        COSTS, Cs=[0.1, 3], kernels=[Gaussian(0.4)], cv=KFold(3), tol=1e-9, **shared
    ).fit(X, y)
    for C, utility in zip(model.cv_results_.C, model.cv_results_.utility, strict=True):
        predicted = cross_val_predict(PriorSVC(COSTS, C=C, gamma=0.4, **shared), X, y, cv=KFold(3))
        assert utility == pytest.approx(
            evaluate(COSTS, X, y, predicted).utility, abs=1e-9 if loss == "logistic" else 0.02
        )
    (C,) = model.cv_results_.query("share == 1").C
    chosen = PriorSVC(COSTS, C=C, gamma=0.4, **shared).fit(X, y)
    assert model.best_params_["C"] == C
    np.testing.assert_allclose(model.decision_function(X), chosen.decision_function(X), atol=1e-3)


@pytest.mark.slow
def test_the_tuned_model_follows_the_jump_in_the_best_rule():
    ring = make_distribution("ring")
    X, y, _ = ring.sample(1500, seed=0)
    logistic, hinge, smooth = (
        population_risks(
            PriorSVCCV(ring.scheme, **how).fit(X, y), ring, points=2**14
        ).excess_utility
        for how in ({}, {"loss": "hinge"}, {"loss": "hinge", "kernels": ["rbf"]})
    )
    assert max(logistic, hinge) < 0.005 < smooth


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_a_wrong_rule_is_tuned_away(noisy, loss):
    wrong = make_scheme(
        "mangasarian_wild", region="x0 > 0.5", side="negative", points=100, weight=5
    )
    right = make_scheme("mangasarian_wild", region="x0 < -1", side="negative", points=10)
    model = PriorSVCCV(wrong + right, loss=loss).fit(*noisy)
    assert model.best_params_["rule_weights"][0] == 0 and model.knowledge_[0]["rows_obeyed"] < 0.4


@pytest.mark.slow
def test_groups_stop_near_copies_from_leaking():
    random = np.random.default_rng(0)
    groups = np.arange(60).repeat(4)
    X, y = random.normal(size=(60, 6))[groups] + 0.01 * random.normal(size=(240, 6)), groups % 2
    assert PriorSVCCV().fit(X, y).best_score_ > -0.1
    assert PriorSVCCV().fit(X, y, groups=groups).best_score_ < -0.3
    assert PriorSVCCV(cv=GroupKFold(3)).fit(X, y, groups=groups).best_score_ < -0.3
    with pytest.raises(InputError, match="one group on both sides"):
        PriorSVCCV(cv=KFold(3, shuffle=True, random_state=0)).fit(X, y, groups=np.arange(240) // 10)


@pytest.mark.slow
@pytest.mark.parametrize("jitter", [0, 0.01], ids=["undeclared copies", "groups of near copies"])
def test_copies_with_random_labels_give_no_confident_model(jitter):
    random = np.random.default_rng(0)
    groups = np.arange(60).repeat(6)
    X = random.normal(size=(60, 6))[groups] + jitter * random.normal(size=(360, 6))
    model = PriorSVCCV().fit(X, groups % 2, groups=groups if jitter else None)
    proba = model.predict_proba(random.normal(size=(500, 6)))
    assert model.best_score_ < -0.3
    assert -np.log(proba).mean() < np.log(2) + 0.05


@pytest.mark.slow
def test_workers_change_no_number(patients):
    models = [PriorSVCCV(cv=2, n_jobs=n_jobs) for n_jobs in (None, 2)]
    fits = [model.fit(*patients).predict_proba(patients[0]) for model in models]
    assert fits[0].tolist() == fits[1].tolist()


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_the_score_under_a_prevalence_weighs_each_class_by_its_share(noisy, loss):
    X, y = noisy
    scheme = make_scheme("lin", fn_cost=6, prevalence=0.1)
    model = PriorSVCCV(scheme, loss=loss, kernels=["linear"], Cs=[100], cv=KFold(4)).fit(X, y)
    is_wrong = cross_val_predict(model.best_estimator_, X, y, cv=KFold(4)) != y
    cost = 0.1 * 6 * is_wrong[y == 1].mean() + 0.9 * is_wrong[y == 0].mean()
    assert -model.best_score_ == pytest.approx(cost, rel=0.1)


@pytest.mark.parametrize(
    ("Cs", "message"),
    [
        (1.0, "Cs must be a list"),
        ([], "Cs must be a list"),
        ([1, [2]], "Each of Cs must be"),
        ([1, True], "Each of Cs must be"),
        ([1, 0], "Each of Cs must be a finite number above 0"),
    ],
)
def test_Cs_must_list_positive_numbers(Cs, message):
    with pytest.raises(InputError, match=message):
        PriorSVCCV(Cs=Cs).fit([[0], [1], [2], [3]], [0, 1, 0, 1])


def test_the_labels_of_groups_decide_no_fold():
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(120, 2)), rng.integers(30, size=120)
    y = X[:, 0] > rng.logistic(size=120)
    fits = [PriorSVCCV().fit(X, y, groups=each) for each in (groups, groups.astype(str), -groups)]
    for other in fits[1:]:
        np.testing.assert_array_equal(other.predict_proba(X), fits[0].predict_proba(X))
