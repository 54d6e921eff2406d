"""Nested cross-validation of schemes and other models, scored by one set of costs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from priorsvm._data.checks import check_bool, check_choice, format_percent, listing
from priorsvm._data.columns import as_pandas
from priorsvm._data.ignored import Ignore, column_names_of, ignored_names
from priorsvm._data.splits import CV
from priorsvm._data.table import TableLike, missing_columns
from priorsvm._evaluation.audit import Audit, audit_table
from priorsvm._evaluation.baselines import BOOSTED, FLAG_NONE, FLAG_REGION, PLATT, baseline_names
from priorsvm._evaluation.cross_validation import CrossValidation, make_splits
from priorsvm._evaluation.inputs import (
    ComparisonData,
    Models,
    PriorEstimator,
    has_tuned_kernel,
    only_scheme,
    prior_estimator,
    read_dataset,
    read_estimators,
)
from priorsvm._evaluation.out_of_fold import WITH_THRESHOLD
from priorsvm._evaluation.report.page import render_report
from priorsvm._evaluation.results import CVResults, require_knowledge
from priorsvm._io.filesystem import PathLike, write_text
from priorsvm._io.table_writer import P_VALUES, PaperTable, format_cell, format_p_value
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._cost_matrix import POSITIVE
from priorsvm.schemes._registry import as_canonical

_MAX_COLUMNS_NAMED = 200  # sparse data can have millions


@dataclass(frozen=True, eq=False)
class Comparison:
    """The result of `compare`. Printing it gives the table.

    Attributes
    ----------
    folds : DataFrame
        The cost per row, with a row for each outer fold and a column for each model.
    mistakes : DataFrame
        As in `Evaluation`, for each model, counted over one pass through the held-out rows.
    audit : Audit
        The audit of the scheme that gives the costs, on all rows.
    notes : list of str
        How the rows were split and imputed, and whatever may mislead.
    """

    folds: pd.DataFrame
    mistakes: pd.DataFrame
    audit: Audit
    notes: list[str] = field(repr=False)
    _results: CVResults = field(repr=False)
    _reference: str = field(repr=False)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """Each model's out-of-fold predictions: the numbers, classes or actions that were scored.

        Returns
        -------
        DataFrame
            The index is (`fold`, `row`), where `row` is from the index of X. There is a column for
            each model.
        """
        dataset = self._results.cv.dataset
        actions = pd.Series(dataset.scorer.policy.action_names).to_numpy()
        columns = {
            name: own.actions if dataset.is_continuous else actions[own.actions]
            for name, own in self._results.predictions.items()
        }
        return self._by_row(pd.DataFrame(columns))

    @cached_property
    def risks(self) -> pd.DataFrame:
        """The out-of-fold probabilities of the positive class, for each model that gives any.

        Returns
        -------
        DataFrame
            Like `predictions`. With more than two classes it has a column for each (`model`,
            `class`).
        """
        dataset = self._results.cv.dataset
        if dataset.is_continuous:
            raise InputError("A number has no probabilities. See predictions.")
        proba = {
            name: pd.DataFrame(own.policies[0].proba(own.F), columns=dataset.labels.outcomes)
            for name, own in self._results.predictions.items()
            if own.F is not None
        }
        if dataset.labels.is_multiclass and proba:
            return self._by_row(pd.concat(proba, axis=1, names=["model", "class"]))
        columns = {name: own.iloc[:, POSITIVE] for name, own in proba.items()}
        return self._by_row(pd.DataFrame(columns, self._results.costs.index))

    def _by_row(self, values: pd.DataFrame) -> pd.DataFrame:
        cv = self._results.cv
        index = pd.MultiIndex.from_arrays(
            [cv.fold, cv.dataset.index[cv.rows]], names=["fold", "row"]
        )
        return values.set_axis(index).iloc[np.lexsort((cv.rows, cv.fold))]

    def table(self, reference: str | None = None) -> pd.DataFrame:
        """Give each model's cost per row, and its paired difference from the reference.

        Intervals, p-values and verdicts come from Nadeau and Bengio's corrected resampled t-test,
        since folds share training rows. Standard errors are never below those from the variance
        among rows or groups.

        Parameters
        ----------
        reference : str, default=None
            The model or baseline from which differences are taken. By default that of `compare`,
            or else "Platt + threshold" or for a number "boosted trees", or else the first model.

        Returns
        -------
        DataFrame
            A row for each model, cheapest first, with `cost`, `difference`, their standard errors,
            a `verdict` and the error counts. The verdict is "within noise" unless the difference's
            95% interval, from `ci_low` to `ci_high`, excludes 0, which is when its `p_value` is
            below 0.05. Those are for one comparison; `p_holm` has Holm's correction for all in the
            table. Models that clearly break a stated guarantee come last, whatever they cost. With
            more than two classes it has the `log_loss`. For a number it has `rmse`, `mae`, `r2`
            and `share_below`, the share of targets below the prediction.
        """
        reference = self._reference if reference is None else reference
        return self._results.summary(check_choice("reference", reference, list(self.folds)))

    def to_latex(self, reference: str | None = None, *, decimals: int | None = None) -> str:
        """Format `table` as a LaTeX `tabular`, with mean ± standard error, intervals and p-values.

        Parameters
        ----------
        reference : str, default=None
            As in `table`.
        decimals : int, default=None
            By default, enough to show two digits of a typical standard error.

        Returns
        -------
        str
            The source, which needs the package booktabs.
        """
        return self._paper_table(reference, decimals).latex()

    def to_markdown(self, reference: str | None = None, *, decimals: int | None = None) -> str:
        """Format `table` as a Markdown table, with mean ± standard error, intervals and p-values.

        Parameters
        ----------
        reference : str, default=None
            As in `table`.
        decimals : int, default=None
            By default, enough to show two digits of a typical standard error.

        Returns
        -------
        str
            The source.
        """
        return self._paper_table(reference, decimals).markdown()

    def _paper_table(self, reference: str | None, decimals: int | None) -> PaperTable:
        reference = self._reference if reference is None else reference
        table = self.table(reference)
        table.loc[reference, ["difference", "difference_se"]] = np.nan
        headings: dict[Hashable, str] = {
            "cost": self._measure,
            "difference": f"Difference from {reference}",
            "rmse": "RMSE",
            "mae": "MAE",
            "r2": "R²",
        }
        return PaperTable.of(table, headings, decimals)

    @property
    def _measure(self) -> str:
        return "Squared error per row" if self._results.cv.dataset.is_squared else "Cost per row"

    def save_report(self, path: PathLike, *, check_knowledge: bool = True) -> None:
        """Write one self-contained HTML page for a domain expert. It holds no row of the data.

        It says whether the model beats the alternatives, whether the data supports each thing that
        was stated, and what to do next. The target may be classes, ordered classes or a number.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        check_knowledge : bool, default=True
            Whether to refit the model without each statement that no other test can judge: an
            invariance, a scheme of your own, or a cost of a model without probabilities.
        """
        write_text(path, self._report(check_knowledge))

    def _report(self, refit: bool = True, command: str | None = None) -> str:
        notes = self.notes + self.audit.findings
        return render_report(self._results, self._reference, notes, refit, command)

    def __str__(self) -> str:
        table = self.table()
        n_folds = len(self.folds)
        where = f"over {n_folds} held-out folds" if n_folds > 1 else "on the held-out rows"
        parts = [f"{self._measure} {where}", self._format(table)]
        missed = "misses" if "misses" in self.mistakes else "underestimates"
        inside = self.mistakes.query("where == 'inside'")[missed].droplevel("where")
        if len(inside):
            parts += [
                f"\n{missed.capitalize()} inside each region",
                self._format(inside.unstack().loc[table.index]),
            ]
        parts += [f"\nNote: {note}" for note in (*self.notes, *self.audit.findings)]
        return "\n".join(parts)

    def _format(self, table: pd.DataFrame) -> str:
        if self._results.is_region_baseline_empty:
            table = table.rename({FLAG_REGION: FLAG_NONE})
        return table.rename_axis(index=None, columns=None).to_string(
            formatters=dict.fromkeys(P_VALUES, format_p_value), float_format=format_cell, na_rep=""
        )


def compare(
    models: Models,
    X: TableLike,
    y: ArrayLike,
    *,
    costs: Scheme | None = None,
    pos_label: object = None,
    sample_weight: ArrayLike | None = None,
    confidence: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    cv: CV = 5,
    repeats: int = 2,
    missing: str = "error",
    random_state: int = 0,
    n_jobs: int | None = None,
    verbose: bool | None = None,
    ignore: Ignore = None,
    holdout: float | None = None,
    time: str | ArrayLike | None = None,
    capacity: float | None = None,
    loss: str = "logistic",
    baselines: bool = True,
    reference: str | None = None,
    counts: ArrayLike | None = None,
) -> Comparison:
    """Cross-validate models, to find which makes the cheapest decisions on held-out rows.

    It adds five baselines. Two need no model: they predict positive for every row ("flag all"), or
    in the scheme's regions ("flag the region"). Three apply your costs, rate constraints and
    guarantees to the probabilities of logistic regression, of a tuned SVM with Platt scaling, and
    of gradient-boosted trees.

    For a number, the costs are per unit of an under- or an overestimate. Without any, the cost is
    the squared error. The baselines are a constant, linear regression and boosted trees, each of
    the mean, or of the quantile that the costs ask for.

    Parameters
    ----------
    models : scheme, classifier, regressor, or list or dict of them
        A scheme stands for `PriorSVCCV(scheme)`, which tunes itself inside each fold, or for a
        number `PriorSVRCV(scheme)`. Another library's model is scored by its `predict`, and a
        classifier also as "NAME + threshold", by the cheapest decisions on its probabilities. It
        sees the table as it does in `PriorClassifier`.
    X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        Class labels, an ordered categorical, or for regressors a number. If all models are schemes,
        it is a number if it has fractions, or more distinct values than 100 or half of the rows,
        or if a scheme has a "bound".
    costs : Scheme, default=None
        The costs by which all models are scored. By default those that they all state.
    pos_label : int, str or bool, default=None
        The positive class. By default that of the models, or else the label that sorts last.
    sample_weight : array-like of shape (n_samples,), default=None
        How much each row matters, in the fits and in the costs. A row stays whole in one fold.
    confidence : array-like of shape (n_samples,), default=None
        The confidence in each label, in (0, 1]. It is passed to the schemes that use it.
    groups : array-like of shape (n_samples,), default=None
        Rows of one group stay in one fold, in the inner folds too.
    cv : int, cross-validation splitter or iterable of splits, default=5
        The outer splits. A number gives stratified folds.
    repeats : int, default=2
        How many times to shuffle and split, if `cv` is a number.
    missing : {"error", "impute"}, default="error"
        Whether to refuse missing values that some model cannot take, or to impute them. A model of
        this library that takes them with its own `missing` keeps that setting.
    random_state : int, default=0
        The seed of the splits.
    n_jobs : int, default=None
        The number of joblib workers, over which the folds are spread. -1 means all processors.
    verbose : bool, default=None
        Whether to show progress. By default it shows on a terminal, after two seconds.
    ignore : list of str or int, default=None
        Columns that costs and rate limits may read, but no model or baseline learns from. Those
        that all of this library's models ignore are added.
    holdout : float, default=None
        Test once, on this share of the rows, in place of folds.
    time : str or array-like of shape (n_samples,), default=None
        A column, which is then ignored, or a number or date for each row. Models are tested only
        on later rows: the last `holdout` share, or each of the last `cv` of `cv` + 1 periods.
    capacity : int or float, default=None
        Act on at most this many of the held-out rows, or with a float this share of them. Under a
        prevalence, that is a share of the population.
    loss : {"logistic", "hinge"}, default="logistic"
        The loss of the models that are given as schemes.
    baselines : bool, default=True
        Whether to add the baselines.
    reference : str, default=None
        The model or baseline from which differences are taken. By default "Platt + threshold", or
        for a number "boosted trees".
    counts : array-like of shape (n_samples,), default=None
        How many separate cases each row stands for. These are shared among the folds.

    Returns
    -------
    metrics.Comparison
        The costs, error counts and out-of-fold predictions. Print it to see the table.

    References
    ----------
    Nadeau, C. and Bengio, Y. (2003). Inference for the generalization error. Machine Learning, 52,
    239-281.
    """
    estimators, is_regression = read_estimators(models, y, loss)
    scheme = as_canonical(only_scheme(estimators, is_regression) if costs is None else costs)
    X = as_pandas(X)
    if isinstance(time, str) and time in column_names_of(X)[0]:
        ignore = [*ignored_names(X, ignore), time]
    dataset = read_dataset(
        estimators,
        scheme,
        X,
        y,
        pos_label=pos_label,
        sample_weight=sample_weight,
        confidence=confidence,
        groups=groups,
        counts=counts,
        missing=missing,
        ignore=ignore,
        has_capacity=capacity is not None,
        is_regression=is_regression,
    )
    names = _model_names(estimators, dataset, check_bool("baselines", baselines))
    if reference is not None:
        check_choice("reference", reference, names)
    audit = audit_table(dataset.scheme, dataset.imputed, dataset)

    splits, notes = make_splits(dataset, X, cv, repeats, random_state, holdout, time)
    outer = CrossValidation(dataset, splits, capacity, n_jobs, verbose)
    results = CVResults(outer, estimators, outer.predict(estimators, "Folds", baselines))
    usual = BOOSTED if is_regression else PLATT
    return Comparison(
        folds=outer.mean_by(results.costs, outer.fold).rename_axis("fold"),
        mistakes=results.error_counts,
        audit=audit,
        notes=notes + _notes(results, names),
        _results=results,
        _reference=next(name for name in (reference, usual, *names) if name in results.predictions),
    )


def _model_names(
    estimators: dict[str, BaseEstimator], dataset: ComparisonData, baselines: bool
) -> list[str]:
    """The names of all rows of the table, checked before anything is fitted."""
    names = list(estimators)
    for name, estimator in estimators.items():
        has_proba = hasattr(estimator, "predict_proba") and not dataset.is_continuous
        if has_proba and prior_estimator(estimator) is None:
            names.append(WITH_THRESHOLD.format(name))
    if baselines:
        names += baseline_names(dataset)
    if taken := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(
            f"{listing(taken)} is the name of a baseline. Call your model something else."
        )
    if not names:
        raise InputError("There is nothing to compare. Give a model, or keep the baselines.")
    return names


def _notes(results: CVResults, names: list[str]) -> list[str]:
    """Notes on missing values, absent baselines, tuning and the capacity, also for the report."""
    cv, dataset, notes = results.cv, results.cv.dataset, []
    if dataset.has_missing:
        features = dataset.table.features
        columns = listing(missing_columns(features, features.columns[:_MAX_COLUMNS_NAMED]))
        note = (
            f"Missing values{f' in {columns}' if columns else ''} were filled in with the "
            "column's mean or most frequent category. Models may also learn from where they were."
        )
        if unimputed := [
            n for n, each in results.estimators.items() if not _imputes(each, dataset)
        ]:
            note += f" The exception is {listing(unimputed)}, which got them unfilled."
        notes.append(note)
    notes += [
        f"{name!r} is left out, since in some fold it could not meet its constraints."
        for name in names
        if name not in results.predictions
    ]
    notes += [
        f"{name!r} has a kernel that was tuned beforehand. If that was on these rows, its cost is "
        "optimistic; compare the PriorSVCCV or PriorSVRCV itself."
        for name, estimator in results.estimators.items()
        if has_tuned_kernel(estimator)
    ]
    notes += [
        f"Tuning switched off {rule!r} in {count} of {len(cv.splits)} fits of {name!r}. To keep "
        "it in every fit, set rule_weights=[1]."
        for name, own in results.predictions.items()
        for rule, count in Counter(own.zero_weight_rules).items()
    ]
    if cv.capacity is not None:
        notes.append(
            f"Each method acted on at most {format_percent(cv.capacity)} of the cases. One "
            "without probabilities chose them by its score, or else at random."
        )
    return notes


def _imputes(estimator: BaseEstimator, dataset: ComparisonData) -> bool:
    own = prior_estimator(estimator)
    return own.missing == "impute" if own else dataset.imputes


def check_knowledge(
    model: Scheme | BaseEstimator, X: TableLike, y: ArrayLike, **params: Any
) -> pd.DataFrame:
    """Measure by ablation what each belief, constraint, bound and rule gains on held-out rows.

    In each fold the model is fitted with everything, without each one in turn, and without all of
    them. Costs, rate constraints and whatever else the scheme states stay in every fit.

    Parameters
    ----------
    model : Scheme, or an estimator of this library that has one
        A scheme stands for `PriorSVCCV(scheme)`, or for a number `PriorSVRCV(scheme)`.
    X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        The target, as in `compare`.
    **params : dict
        The other arguments of `compare`, such as `cv`, `groups`, `sample_weight` and `pos_label`.

    Returns
    -------
    DataFrame
        A row for each belief, monotonic constraint, bound and rule, and one for "all together".
        `log_loss_gain` and `cost_gain` are the loss per row without it, less that with it, so
        above 0 is good. `log_loss_se` and `cost_se` are their standard errors. The log loss is NaN
        for a model without probabilities. The `verdict` is "helps" or "hurts" if the 95% interval
        of the gain excludes 0, and otherwise "within noise". It uses the log loss if there is one.

    Examples
    --------
    >>> from priorsvm import PriorSVC, make_scheme
    >>> X, y = [[x] for x in range(40)], [0] * 20 + [1] * 20
    >>> falling = make_scheme("monotone", column="x0", increasing=False)
    >>> check_knowledge(PriorSVC(falling, kernel="linear", loss="logistic"), X, y).verdict.iloc[0]
    'hurts'
    """
    if not isinstance(model, str | Scheme | PriorEstimator):
        raise InputError(f"model must be a scheme, or an estimator that has one; got {model!r}.")
    if has_tuned_kernel(model):
        raise InputError(
            "The knowledge is built into this model's tuned kernel, so none can be left out. Give "
            "the PriorSVCCV or PriorSVRCV, and not its best_estimator_."
        )
    require_knowledge(as_canonical(model if isinstance(model, str | Scheme) else model.scheme))
    params["baselines"] = False
    return compare({"the model": model}, X, y, **params)._results.gains
