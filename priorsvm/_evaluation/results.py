"""Statistics on the out-of-fold predictions of a comparison, and the ablation of knowledge."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

from priorsvm._evaluation.baselines import BOOSTED, FLAG_REGION, PLATT
from priorsvm._evaluation.cross_validation import CrossValidation
from priorsvm._evaluation.inputs import PriorEstimator, has_tuned_kernel, prior_estimator
from priorsvm._evaluation.metrics import OVERALL
from priorsvm._evaluation.out_of_fold import WITH_THRESHOLD, Predictions
from priorsvm._model.settings import TunedKernel, effective_kernel
from priorsvm._warnings import ignore_warnings
from priorsvm.exceptions import InputError, KnowledgeWarning
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._canonical import CanonicalScheme
from priorsvm.schemes._rate_constraints import Guarantee, RateConstraint
from priorsvm.schemes._rules import WholeRegionRule

ALL_TOGETHER = "all together"
BREAKS_GUARANTEE = "breaks a promise"

_REGRESSION_METRICS = {"rmse": root_mean_squared_error, "mae": mean_absolute_error, "r2": r2_score}
_GUARANTEE_LEVEL = 0.01  # of the binomial test by which a model is said to break a guarantee
_NEGLIGIBLE_GAIN = 1e-4  # relative to the model's loss; solvers differ consistently by as much


@dataclass(frozen=True, eq=False)
class CVResults:
    """The out-of-fold predictions of every model and baseline. Statistics are computed lazily."""

    cv: CrossValidation
    estimators: dict[str, BaseEstimator]  # the caller's, unfitted
    predictions: dict[str, Predictions]

    @cached_property
    def costs(self) -> pd.DataFrame:
        return self.cv.costs(self.predictions)

    @cached_property
    def error_counts(self) -> pd.DataFrame:
        """The table that `Comparison.mistakes` describes."""
        cv, dataset = self.cv, self.cv.dataset
        table = dataset.imputed[cv.rows]
        counts = {
            name: dataset.scorer.error_counts(table, cv.outcome, own.actions, cv.weight)
            for name, own in self.predictions.items()
        }
        return pd.concat(counts, names=["model"])

    def summary(self, reference: str) -> pd.DataFrame:
        """The table that `Comparison.table` describes."""
        cv = self.cv
        table = pd.DataFrame({"cost": cv.share @ self.costs})
        table["cost_se"] = cv.standard_error(self.costs)
        table = table.join(cv.t_test(self.costs, self.costs[reference].to_numpy()))
        table.loc[reference, ["ci_low", "ci_high", "p_value"]] = np.nan
        is_tested = table.index != reference
        table.loc[is_tested, "p_holm"] = holm(table.p_value[is_tested].to_numpy())

        is_violating = table.index.isin(self.violating_models(cv.dataset.scheme.all(Guarantee)))
        table["verdict"] = "within noise"
        table.loc[table.ci_high < 0, "verdict"] = "cheaper"
        table.loc[table.ci_low > 0, "verdict"] = "dearer"
        table.loc[reference, "verdict"] = "reference"
        table.loc[is_violating, "verdict"] = BREAKS_GUARANTEE

        overall = self.error_counts.xs(OVERALL, level=("region", "where"))
        if cv.dataset.is_continuous:
            predicted = [own.actions for own in self.predictions.values()]
            for name, metric in _REGRESSION_METRICS.items():
                table[name] = [metric(cv.outcome, own, sample_weight=cv.share) for own in predicted]
            table["share_below"] = overall.overestimates / overall.rows
        elif cv.dataset.labels.is_multiclass:
            table["mistakes"] = overall.misses
            table["log_loss"] = cv.share @ self._log_losses(self.predictions)
        else:
            table[["misses", "false_alarms"]] = overall[["misses", "false_alarms"]]
        return table.rename_axis("model").iloc[np.lexsort((table.cost, is_violating))]

    def violating_models(self, constraints: Sequence[RateConstraint]) -> list[str]:
        """The models whose held-out error rate is clearly above one of these limits."""
        cv, names = self.cv, []
        for constraint in constraints:
            weight = cv.weight * cv.counted_by(constraint)
            for name, own in self.predictions.items():
                errors = cv.sum_by_row(weight * cv.dataset.scorer.errors(cv.outcome, own.actions))
                p_value = cv.units.binomial_test(cv.sum_by_row(weight), errors, constraint.cap)
                if p_value < _GUARANTEE_LEVEL:
                    names.append(name)
        return names

    @property
    def is_region_baseline_empty(self) -> bool:
        """Whether the baseline "flag the region" predicts no row positive."""
        return FLAG_REGION in self.predictions and not self.predictions[FLAG_REGION].actions.any()

    @cached_property
    def reported(self) -> str:
        """The subject of the report: the caller's first model, or else the usual reference.

        One with probabilities is preferred, and then one that has the stated costs.
        """

        def sort_key(name: str) -> tuple[bool, bool]:
            return self.predictions[name].F is None, not self.has_stated_costs(name)

        given = [*self.estimators, *map(WITH_THRESHOLD.format, self.estimators)]
        if self.estimators:
            return min((name for name in given if name in self.predictions), key=sort_key)
        return next(
            n for n in (PLATT, BOOSTED, *reversed(self.predictions)) if n in self.predictions
        )

    def has_stated_costs(self, name: str) -> bool:
        """Whether a model decides by the costs that score it, as the baselines do."""
        own, dataset = prior_estimator(self.estimators.get(name)), self.cv.dataset
        scheme = dataset.for_target(own.scheme if own else "original")
        return name not in self.estimators or scheme.has_same_costs(dataset.scheme)

    @property
    def can_refit(self) -> bool:
        """Whether the reported model can be fitted with another scheme."""
        estimator = self.estimators.get(self.reported)
        return isinstance(estimator, PriorEstimator) and not has_tuned_kernel(estimator)

    @cached_property
    def scheme(self) -> CanonicalScheme:
        """That of the reported model, if it is of this library."""
        own = prior_estimator(self.estimators.get(self.reported))
        return self.cv.dataset.for_target(own.scheme) if own else CanonicalScheme()

    def refit_with(self, schemes: dict[str, CanonicalScheme]) -> dict[str, Predictions]:
        """The out-of-fold predictions of the reported model under these parts of `scheme`."""
        refits = {key: self._with_scheme(each) for key, each in schemes.items()}
        with ignore_warnings(KnowledgeWarning):  # the full model has issued them
            return self.cv.predict(refits, "Knowledge")

    def _with_scheme(self, part: CanonicalScheme) -> BaseEstimator:
        """The reported model with less knowledge, but with any kernel that the whole led it to."""
        estimator, scheme = clone(self.estimators[self.reported]), self.scheme
        params, dataset = estimator.get_params(deep=False), self.cv.dataset
        if "kernels" in params:
            kernel = self.predictions[self.reported].kernel
            is_fallback = params["kernels"] is None and not isinstance(kernel, TunedKernel)
            if is_fallback and (scheme.all(WholeRegionRule) or scheme.defining("extend")):
                estimator.set_params(kernels=[kernel])
        elif "kernel" in params:
            estimator.set_params(kernel=effective_kernel(params, scheme))
            if (factors := params.get("rule_weights")) is not None:
                sample, kept = dataset.as_sample(dataset.imputed), part.defining("meshes")
                is_kept = [t in kept for t in scheme.defining("meshes") for _ in t.meshes(sample)]
                estimator.set_params(rule_weights=list(compress(np.ravel(factors), is_kept)))
        return estimator.set_params(scheme=part)

    @cached_property
    def gains(self) -> pd.DataFrame:
        """The table of `check_knowledge` for the reported model, which must be one to refit."""
        scheme = self.scheme
        ablated: dict[str, CanonicalScheme] = {}
        for position, belief in enumerate(scheme.ablatable_terms, start=1):
            name = belief.get_name()
            ablated[f"{name} ({position})" if name in ablated else name] = ablate(scheme, [belief])
        if len(ablated) > 1:
            ablated[ALL_TOGETHER] = ablate(scheme, scheme.ablatable_terms)
        table = self.gains_over(self.refit_with(ablated))
        table.loc[ALL_TOGETHER] = table.iloc[-1]
        return table.rename_axis("knowledge")

    def gains_over(self, ablated: dict[str, Predictions]) -> pd.DataFrame:
        """How much lower the reported model's log loss and cost are than those of each of these."""
        full = {self.reported: self.predictions[self.reported]}
        by_log_loss, by_cost = (
            self._paired_gains(losses(ablated), losses(full).to_numpy().ravel())
            for losses in (self._log_losses, self.cv.costs)
        )
        parts = [by_log_loss.add_prefix("log_loss_"), by_cost.add_prefix("cost_")]
        table = pd.concat(parts, axis=1).drop(columns=["log_loss_verdict", "cost_verdict"])
        return table.assign(
            verdict=(by_cost if full[self.reported].F is None else by_log_loss).verdict
        )

    def _log_losses(self, predictions: dict[str, Predictions]) -> pd.DataFrame:
        return pd.DataFrame({name: self._log_loss(own) for name, own in predictions.items()})

    def _log_loss(self, predictions: Predictions) -> np.ndarray:
        F, outcome = predictions.F, self.cv.outcome
        if F is None:
            return np.full(len(outcome), np.nan)
        if F.ndim > 1:
            return -log_softmax(F, axis=1)[np.arange(len(F)), outcome]
        return np.logaddexp(0, -(2 * outcome - 1) * F)

    def _paired_gains(self, ablated: pd.DataFrame, full: np.ndarray) -> pd.DataFrame:
        """How much lower the full model's loss is than each ablated model's."""
        test = self.cv.t_test(ablated, full)
        matters = test.difference.abs() > _NEGLIGIBLE_GAIN * abs(self.cv.share @ full)
        helps, hurts = matters & (test.ci_low > 0), matters & (test.ci_high < 0)
        verdict = np.select([helps, hurts], ["helps", "hurts"], "within noise")
        return pd.DataFrame({"gain": test.difference, "se": test.difference_se, "verdict": verdict})


def holm(p_values: np.ndarray) -> np.ndarray:
    """Adjust p-values by Holm's step-down procedure, which bounds the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)]


def require_knowledge(scheme: CanonicalScheme) -> None:
    if not scheme.ablatable_terms:
        raise InputError(
            "The scheme states no belief, monotonic constraint, bound or rule, so there is nothing "
            'to check. They come from "effect", "score", "monotone", "risk", "bound", '
            '"mangasarian_wild" and "invariance".'
        )


def ablate(scheme: CanonicalScheme, terms: list[Scheme]) -> CanonicalScheme:
    """The scheme without these terms, except for any costs that they state."""
    return scheme.without(terms) + CanonicalScheme(tuple(terms)).costs_only()
