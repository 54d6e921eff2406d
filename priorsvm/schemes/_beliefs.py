"""Beliefs: statements that make up the prior mean of F, and that the data may overrule.

Each names a *term*, a column or a formula, along which F should move one way.
`_model.prior` turns the terms into the prior mean.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from priorsvm._data.checks import check_bool, check_choice, check_number
from priorsvm._data.encoder import Encoder
from priorsvm._data.sampling import LEVEL
from priorsvm._data.table import select_columns
from priorsvm._expressions.formula import Formula, FormulaFeature, formula_features
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import ElementaryScheme, Scheme
from priorsvm.schemes._hypothesis_test import HypothesisTest
from priorsvm.schemes._knowledge import KnowledgeRecord
from priorsvm.schemes._trend_test import Trend, trends

SUPPORTS, GOES_AGAINST, CANNOT_TELL = "supports", "goes against", "cannot tell"
RISK, THE_CLASS, THE_PREDICTION = "risk", "the class", "the prediction"  # what F is of
AS_A_PRIOR = "as far as the data agrees"

_SCORE_WEIGHT = 3.0  # a score sums up several effects
_MAX_SIZE = 1e100
_SAME_CONDITION = 0.98  # the share of the rows on which two conditions agree


class Effect(Scheme):
    """A rule of thumb: the probability, or y, rises or falls with a condition or a formula.

    It enters the prior mean, and the data corrects it. `knowledge_` gives its fitted size, and says
    whether the data supports it.

    Parameters
    ----------
    term : str
        A condition such as `"age >= 65 and hypertension == 1"`, which counts as 1 or 0, or a
        formula such as `"debt / income"`.
    increasing : bool, default=True
        False says that the probability falls as the term rises.
    size : float, default=None
        The change for each unit of the term: in log-odds, which is the log of an odds ratio, or in
        a regression's y, or with `log_target` in log y. It is a fall if it is below 0, or if
        `increasing` is False. By default the effect is as large as the other beliefs.
    """

    def __init__(self, term: str, increasing: bool = True, size: float | None = None) -> None:
        self.term = term
        self.increasing = increasing
        self.size = size

    def get_parts(self) -> list[Scheme]:
        formula = _formula("term", self.term)
        increasing = check_bool("increasing", self.increasing)
        if self.size is None:
            return [EffectBelief(formula, increasing)]
        size = check_number("size", self.size, above=-_MAX_SIZE, below=_MAX_SIZE)
        if not size:
            raise InputError("size is 0, which states no effect. Leave this scheme out.")
        increasing &= size > 0
        return [EffectBelief(formula, increasing, abs(size) if increasing else -abs(size))]


class Score(Scheme):
    """An existing score, such as a published one, an older model's output or a physical law.

    It enters the prior mean, and the data corrects it. The intercept is always fitted anew, as in
    recalibration [1]. `knowledge_` gives its fitted slope, and says whether the data supports it.

    Parameters
    ----------
    formula : str
        A column or a formula, which is higher where the positive class is likelier, or y larger.
    scale : {"log_odds", "probability", "target"}, default=None
        What the score's values are. "target" is for a regression: the formula estimates y itself,
        also beyond the training rows. By default the score only ranks the rows.

    References
    ----------
    .. [1] E. W. Steyerberg, G. J. J. M. Borsboom, H. C. van Houwelingen, M. J. C. Eijkemans and
       J. D. F. Habbema, "Validation and updating of predictive logistic regression models: a study
       on sample size and shrinkage", Statistics in Medicine 23(16), 2004.
    """

    def __init__(self, formula: str, scale: str | None = None) -> None:
        self.formula = formula
        self.scale = scale

    def get_parts(self) -> list[Scheme]:
        formula = _formula("formula", self.formula)
        if self.scale is None:
            return [ScoreBelief(formula)]
        scale = check_choice("scale", self.scale, ["log_odds", "probability", "target"])
        subject = THE_PREDICTION if scale == "target" else RISK
        return [ScoreBelief(formula, True, 1.0, scale == "probability", subject)]


def _formula(name: str, text: object) -> Formula:
    if not isinstance(text, str):
        raise InputError(
            f"{name} must be text, such as 'age >= 65' or a column's name; got "
            f"{type(text).__name__}. Put values for each row in a column, and name that."
        )
    formula = Formula(text)
    if not formula.columns:
        raise InputError(f"The {name} {text!r} names no column, so it is the same in every row.")
    return formula


def subject_in_full(subject: str, positive: str) -> str:
    """The opening words of a sentence about F."""
    return f"The risk of {positive}" if subject == RISK else subject.capitalize()


class SignedScheme(ElementaryScheme):
    """F moves one way as a term rises. The subclasses are dataclasses."""

    increasing: bool
    subject: str

    target_types = ("binary", "ordinal", "continuous")
    _needs_all_rows = True

    @property
    def sign(self) -> int:
        return 1 if self.increasing else -1

    @property
    def _predicate(self) -> str:
        """What is said of the subject."""
        raise NotImplementedError

    def get_name(self) -> str:
        return f"{self.subject} {self._predicate}"

    def describe(self, positive: str, negative: str) -> list[str]:
        return [f"{subject_in_full(self.subject, positive)} {self._predicate}."]

    def _for_target(self, target_type: str, log_target: bool) -> Scheme:
        subject = THE_CLASS if target_type == "ordinal" else THE_PREDICTION
        return replace(self, subject=subject)  # type: ignore[type-var]


class Belief(SignedScheme):
    """A term that is part of the prior mean."""

    size: float | None = None  # the stated change for each unit of the term
    weight = 1.0  # without a size: its share in the prior mean, beside other such beliefs
    is_score = False  # whether it stands for all of F, and not for one effect

    def encoded_columns(self, encoder: Encoder) -> np.ndarray:
        """The encoded column of its term, or the indicators of an order from low to high."""
        raise NotImplementedError

    def trend(self, test: HypothesisTest, F: np.ndarray | None) -> Trend | None:
        """The term's trend in the labels, and in a model's F at the sample, if it varies."""
        raise NotImplementedError

    def record(self, trend: Trend | None) -> KnowledgeRecord:
        """Its record in `knowledge_`. The interval and the verdict owe nothing to the prior."""
        size, low, high, verdict = np.nan, -np.inf, np.inf, CANNOT_TELL
        if trend is not None:
            half_width = ndtri((1 + LEVEL) / 2) * trend.error
            size = trend.fitted * trend.per_unit
            low = min(size, (trend.slope - half_width) * trend.per_unit)
            high = max(size, (trend.slope + half_width) * trend.per_unit)
            if abs(trend.slope) > half_width:
                verdict = SUPPORTS if self.sign * trend.slope > 0 else GOES_AGAINST
        figures = {"size": float(size), "low": float(low), "high": float(high)}
        return {"name": self.get_name(), "holds": AS_A_PRIOR, **figures, "verdict": verdict}


@dataclass(frozen=True)
class FormulaBelief(Belief):
    """A belief whose term is a formula. The encoder gives it a column of its own."""

    formula: Formula
    increasing: bool = True
    size: float | None = None
    is_probability: bool = False  # if so, the term is the formula's logit
    subject: str = RISK

    @property
    def feature(self) -> FormulaFeature:
        """The term, before it is fitted to any rows."""
        extrapolates = self.subject == THE_PREDICTION and self.size is not None
        return FormulaFeature(self.formula, self.is_probability, extrapolates=extrapolates)

    def encoded_columns(self, encoder: Encoder) -> np.ndarray:
        features = formula_features(encoder)
        return np.array([at for at in features if features[at] == self.feature])

    def trend(self, test: HypothesisTest, F: np.ndarray | None) -> Trend | None:
        table, y, weight = test._effective_sample(None)
        values = self.feature.fitted(table)(table)
        terms = {self.get_name(): values}
        if self.is_score:  # it stands for the other columns, so its size is the calibration slope
            covariates: tuple[str, ...] = ()
        elif self.formula.is_condition and len(self.formula.columns) > 1:
            covariates = table.columns  # an interaction adds to the effects of its own columns
            for other in test._scheme.all(FormulaBelief):
                if other.formula.is_condition:
                    own = other.feature(table)
                    if 1 - _SAME_CONDITION < np.mean(own == values) < _SAME_CONDITION:
                        terms.setdefault(other.get_name(), own)
        else:
            covariates = tuple(name for name in table.columns if name not in self.formula.columns)
        stated = [(self.get_name(), self.sign, None)]
        found = trends(stated, select_columns(table, covariates), y, weight, F, terms)
        return found.get(self.get_name())

    def _formulas(self) -> list[Formula]:
        return [self.formula]


class EffectBelief(FormulaBelief):
    """What an `Effect` states."""

    def describe(self, positive: str, negative: str) -> list[str]:
        each = "" if self.formula.is_condition else " for each unit"
        scale = "" if self.subject == THE_PREDICTION else " in log-odds"
        size = "" if self.size is None else f", by about {abs(self.size):g}{scale}{each}"
        return [f"{subject_in_full(self.subject, positive)} {self._predicate}{size}."]

    @property
    def _predicate(self) -> str:
        if self.formula.is_condition:
            return f"tends to be {'higher' if self.increasing else 'lower'} where {self.formula}"
        return f"tends to {'rise' if self.increasing else 'fall'} with {self.formula}"


class ScoreBelief(FormulaBelief):
    """What a `Score` states."""

    weight = _SCORE_WEIGHT
    is_score = True

    def get_name(self) -> str:
        return f"{self.subject} follows the score {self.formula}"

    def describe(self, positive: str, negative: str) -> list[str]:
        if self.size is None:
            subject = subject_in_full(self.subject, positive)
            return [f"{subject} tends to rise with the score {self.formula}."]
        if self.subject == THE_PREDICTION:
            return [f"The score {self.formula} estimates the target."]
        scale = "probability" if self.is_probability else "log-odds"
        return [f"The score {self.formula} estimates the {scale} of {positive}."]

    def check_loss(self, loss: str) -> None:
        if self.subject == THE_PREDICTION:
            raise InputError(
                f'The score {self.formula} has scale="target", which is for a regression. A '
                'classifier takes "log_odds", "probability" or None.'
            )

    def _for_target(self, target_type: str, log_target: bool) -> Scheme:
        if self.size is None or target_type == "ordinal":
            return super()._for_target(target_type, log_target)
        if self.subject != THE_PREDICTION:
            raise InputError(
                f"The scale of the score {self.formula} applies only to classification. "
                'Give scale="target" if it estimates y, or None if it only ranks.'
            )
        return replace(self, formula=Formula(f"log({self.formula})")) if log_target else self
