"""What is promised everywhere holds at wild and unseen values too."""

import numpy as np
import pytest

from priorsvm import PriorSVC, PriorSVCCV, PriorSVR, load, make_scheme, save
from priorsvm.exceptions import DataWarning
from tests.data.test_wild_values import NEW, X, Y, coded

pytestmark = pytest.mark.filterwarnings("ignore:.*(wild values|far outside)")

RISING = make_scheme("monotone", column="x0")
LINE = X[:9].assign(x0=[-1e7, -999, -50, -1, 0, 2, 50, 999999, 1e7], x1=0.0, x2=0.0, x3=0.0)


@pytest.mark.parametrize("model", [PriorSVC(RISING, kernel="linear"), PriorSVCCV(RISING)], ids=str)
def test_a_direction_holds_through_the_codes(model, tmp_path):
    save(model.fit(coded(X, 25, [999999, -999]), Y), tmp_path / "m")
    scores = load(tmp_path / "m").decision_function(LINE)
    assert (np.diff(scores) >= -1e-9).all() and scores[0] < 0 < scores[-1]


@pytest.mark.parametrize("model", [PriorSVC(RISING, loss="logistic"), PriorSVCCV(RISING)], ids=str)
def test_a_real_level_far_along_a_direction_keeps_its_step(model, tmp_path):
    random = np.random.default_rng(0)
    dose = np.where(random.random(len(X)) < 0.3, 0, random.uniform(90, 110, len(X)))
    y = random.random(len(X)) < np.where(dose > 0, 0.6 + (dose - 90) / 100, 0.05)
    save(model.fit(X.assign(x0=dose), y), tmp_path / "m")
    rows = LINE[:4].assign(x0=[0, 95, 100, 105])
    risks = load(tmp_path / "m").predict_proba(rows)[:, 1]
    np.testing.assert_allclose(risks, [0.05, 0.65, 0.7, 0.75], atol=0.13)


def test_codes_in_a_directed_column_have_no_leverage():
    model = PriorSVR(RISING, kernel="linear", loss="squared").fit(coded(X, 25), 3 * X.x0)
    assert model.score(NEW, 3 * NEW.x0) > 0.99


@pytest.mark.filterwarnings("ignore:.*cannot use those columns")
def test_a_whole_region_rule_holds_at_the_codes():
    rule = make_scheme("mangasarian_wild", region="x0 >= 1", side="positive", points="all")
    model = PriorSVC(rule, kernel="linear").fit(coded(X, 25), np.where(X.index < 25, 0, Y))
    assert model.predict(LINE).tolist() == [0, 0, 0, 0, model.predict(LINE[4:5])[0], 1, 1, 1, 1]


@pytest.mark.filterwarnings("ignore:.*cannot use those columns")
def test_a_code_does_not_magnify_the_rounding_in_a_column_that_a_rule_silences():
    rule = make_scheme("mangasarian_wild", region="x1 >= 1", side="positive", points="all")
    model = PriorSVC(rule, kernel="linear", loss="logistic").fit(coded(X, 4, [1e15, -1e15]), Y)
    assert np.ptp(model.decision_function(LINE[:3].assign(x0=[-1e15, 0, 1e15]))) < 1e-6


@pytest.mark.filterwarnings("ignore:.*(contradicts|cannot use those columns)")
def test_a_whole_region_rule_holds_however_far_its_region_reaches():
    rule = make_scheme("mangasarian_wild", region="-1e12 <= x0 <= 9", side="negative", points="all")
    model = PriorSVC(rule, kernel="linear", loss="logistic").fit(X[["x0"]], 1 - Y)
    assert not model.predict(LINE[["x0"]][:3].assign(x0=[-1e12, -1e11, 9])).any()


def test_an_unseen_grade_of_a_stated_order_is_missing():
    rows = X.assign(x0=np.array(list("AAABCDE"))[np.digitize(X.x0, [-2, -1, 0, 0.4, 0.8, 1.2])])
    scheme = make_scheme("monotone", column="x0", order=list("ABCDE"))
    model = PriorSVCCV(scheme, missing="impute").fit(rows, Y)
    with pytest.warns(DataWarning, match="count as missing"):
        unseen = model.predict_proba(rows[:1].assign(x0="F"))
    np.testing.assert_array_equal(unseen, model.predict_proba(rows[:1].assign(x0=None)))


@pytest.mark.filterwarnings("ignore:.*not seen in training")
def test_a_whole_region_rule_holds_at_an_unseen_band():
    bands = np.array(["<18", "18-64", "65+"])[np.digitize(X.x0, [0.2, 1])]
    rule = make_scheme("mangasarian_wild", region="age == 'retired'", side="positive", points="all")
    with pytest.warns(Warning, match="matches no training row"):
        model = PriorSVC(rule, kernel="linear").fit(X[[]].assign(age=bands), Y)
    assert model.predict(X[[]][:1].assign(age="retired")) == [1]
