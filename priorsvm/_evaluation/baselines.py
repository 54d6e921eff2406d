"""The models that a comparison measures against: its baselines, and the published schemes."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from functools import reduce
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, QuantileRegressor, Ridge
from sklearn.utils import Tags
from threadpoolctl import threadpool_limits

from priorsvm._data.conversion import as_table
from priorsvm._data.encoder import Encoder
from priorsvm._data.matrices import Matrix, dense
from priorsvm._data.sampling import SamplingUnits
from priorsvm._data.splits import IndexPair, Split, Splitter, Subset
from priorsvm._data.table import TableLike, numeric_matrix
from priorsvm._estimators.svc import PriorSVC
from priorsvm._estimators.third_party import fit_params
from priorsvm._estimators.tuning import PriorSVCCV
from priorsvm._evaluation.inputs import ComparisonData
from priorsvm._model.fit_input import TargetType, read_fit_input
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._confidence import WuSrihari
from priorsvm.schemes._costs import ClassCosts, Lin, Original, RegionCost, Utility
from priorsvm.schemes._knowledge import side_of
from priorsvm.schemes._registry import as_canonical
from priorsvm.schemes._rules import MangasarianWild
from priorsvm.schemes._trend_test import ridge_logistic

FLAG_ALL = "flag all"
FLAG_NONE = "flag none"
FLAG_REGION = "flag the region"
ONE_ACTION = "one action for all"
CONSTANT = "constant"
LINEAR = "linear regression"
LOGISTIC = "logistic regression"
PLATT = "Platt + threshold"
BOOSTED = "boosted trees"

_N_FOLDS = 4  # of the baselines' own tuning
_LOGISTIC_MAX_ITER = 2000  # the default of 100 can be too few on correlated columns
_MAX_DENSE_COLUMNS = 1000  # scikit-learn's histogram boosting takes no sparse input
_COST_RATIO_TOL = 1e-12
_MAX_QUANTILES = 4  # that are fitted, if the costs differ between rows
_MIN_QUANTILE = 1e-3

_GAMMA_FACTORS = (0.03, 0.2, 1, 4)  # multiples of gamma="scale"
_CS = (0.5, 3, 20, 150)
_SVM_TOL = 1e-3  # scores on held-out rows are far noisier than this
_PLATT_PRECISION = np.array([0.01, 1e-6])  # of the sigmoid's slope and intercept: next to none
_MAX_TUNING_ROWS = 5000  # the grid takes up to 64 fits
_MIN_TUNING_ROWS = 200  # of a rare class, when the table is subsampled

_MAX_LEAF_NODES = (3, 8, 31)
_MAX_TREES = 500
_JITTER = 1e-3  # of a standardised y
_MAX_CATEGORIES = 250  # the trees take 255; rarer ones count as missing
_MAX_REPEATED_ROWS = 20_000
_MIN_SAMPLES_LEAF = 20
_MIN_LEAVES = 10  # on a small table, `min_samples_leaf` is lowered to allow this many


def baseline_names(dataset: ComparisonData) -> list[str]:
    dummies = [ONE_ACTION] if dataset.scorer.policy.action_costs else [FLAG_ALL, FLAG_REGION]
    return [*([CONSTANT] if dataset.is_continuous else dummies), *baseline_models(dataset)]


def baseline_models(
    dataset: ComparisonData, quantile: float | None = None
) -> dict[str, BaseEstimator]:
    """The baselines that give probabilities, or for a number its mean or this quantile."""
    models: dict[str, BaseEstimator]
    if not dataset.is_continuous:
        logistic = LogisticRegression(max_iter=_LOGISTIC_MAX_ITER)
        models = {LOGISTIC: ScaledEstimator(logistic), PLATT: ScaledEstimator(CalibratedSVM())}
        trees = BoostedTrees()
    elif quantile is None:
        models, trees = {LINEAR: ScaledEstimator(Ridge())}, BoostedTrees("squared_error")
    else:  # the penalty is on the mean loss, and as weak as that of the other linear models
        alpha = quantile * (1 - quantile) / dataset.units.counts.sum()
        linear = QuantileRegressor(quantile=quantile, alpha=alpha, solver="highs-ipm")
        models, trees = {LINEAR: ScaledEstimator(linear)}, BoostedTrees("quantile", quantile)
    if not dataset.table.is_sparse or len(dataset.table.columns) <= _MAX_DENSE_COLUMNS:
        models[BOOSTED] = trees
    return models


def cheapest_quantiles(dataset: ComparisonData, rows: np.ndarray) -> dict[float | None, np.ndarray]:
    """The quantiles of y to fit, and the share of each in these rows' cheapest predictions.

    That is the quantile at fn / (fp + fn), or without costs the mean. Many different ones are
    interpolated among a few, in a way that is exact for normal errors.
    """
    if not dataset.scheme.cost_terms:
        return {None: np.ones(len(rows))}
    costs = dataset.scheme.cost_matrix(dataset.imputed[rows])
    z = ndtri(np.clip(1 - costs.break_even, _MIN_QUANTILE, 1 - _MIN_QUANTILE))
    knots = np.unique(z)
    if len(knots) > _MAX_QUANTILES:
        knots = np.linspace(z.min(), z.max(), _MAX_QUANTILES)
    return {float(ndtr(knot)): np.interp(z, knots, knots == knot) for knot in knots}


def dummy_actions(dataset: ComparisonData, split: Split) -> dict[str, np.ndarray]:
    """The actions on the test rows of the baselines that need no model."""
    scheme, policy = dataset.scheme, dataset.scorer.policy
    train, n_test = split.train.rows, len(split.test.rows)
    if dataset.is_continuous:
        return {CONSTANT: np.full(n_test, _cheapest_constant(dataset, split.train))}
    if policy.action_costs is not None:
        costs = policy.costs(dataset.imputed[train]).values
        by_action = costs[np.arange(len(train)), dataset.units.outcome[train]]
        cheapest = np.argmin(dataset.population_shares(split.train) @ by_action)
        return {ONE_ACTION: np.full(n_test, cheapest)}

    # The regions where a false negative costs more, or where a rule asserts the positive class.
    table = dataset.imputed[split.test.rows]
    usual_ratio = scheme.costs_outside_regions(table).log_ratio
    inside = scheme.cost_matrix(table).log_ratio > usual_ratio + _COST_RATIO_TOL
    inside &= np.any([region.contains(table) for region in scheme.regions()], axis=0)
    for entry in scheme.audit_entries(table):
        if entry.asserts > 0:
            inside |= entry.region.contains(table)
    return {FLAG_ALL: np.ones(n_test, np.intp), FLAG_REGION: inside.astype(np.intp)}


def _cheapest_constant(dataset: ComparisonData, train: Subset) -> float:
    """The mean, or the y at which a higher prediction would begin to cost more than it saves."""
    y, share = dataset.y[train.rows], dataset.population_shares(train)
    if not dataset.scheme.cost_terms:
        return float(np.average(y, weights=share))
    costs, order = dataset.scheme.cost_matrix(dataset.imputed[train.rows]), np.argsort(y)
    slope = np.cumsum((share * (costs.fp + costs.fn))[order]) - share @ costs.fn
    return float(y[order[np.searchsorted(slope[:-1], 0)]])


class _TableEstimator(BaseEstimator):
    """A baseline that reads categories, datetimes and missing values by itself."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags


class ScaledEstimator(_TableEstimator):
    """An estimator on the imputed, standardised and one-hot encoded columns."""

    def __init__(self, estimator: BaseEstimator) -> None:
        self.estimator = estimator

    def fit(
        self,
        X: TableLike,
        y: np.ndarray,
        sample_weight: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        counts: np.ndarray | None = None,
    ) -> Self:
        weight = np.ones(len(y)) if sample_weight is None else sample_weight
        weight = weight if counts is None else weight * counts
        self.encoder_ = Encoder.imputing(as_table(X), weight, standardize=True)
        params = fit_params(self.estimator, sample_weight, counts, groups)
        self.estimator_ = clone(self.estimator).fit(self._encode(X), y, **params)
        self.classes_ = getattr(self.estimator_, "classes_", None)
        return self

    def predict(self, X: TableLike) -> np.ndarray:
        return self.estimator_.predict(self._encode(X))

    def predict_proba(self, X: TableLike) -> np.ndarray:
        return self.estimator_.predict_proba(self._encode(X))

    def _encode(self, X: TableLike) -> Matrix:
        return self.encoder_(self.encoder_.read(X))


class CalibratedSVM(ClassifierMixin, BaseEstimator):
    """A Gaussian SVM with Platt scaling, whose C and gamma minimise the held-out log loss."""

    def fit(
        self,
        X: Matrix,
        y: np.ndarray,
        sample_weight: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        counts: np.ndarray | None = None,
    ) -> Self:
        self.classes_, y = np.unique(y, return_inverse=True)
        table = as_table(X)
        units = SamplingUnits.of(table, y, sample_weight, counts, groups)
        gamma = Encoder.imputing(table, units.total_weight).gamma
        listed, splits = Splitter(units, self.classes_).expanded_folds(_N_FOLDS)
        X, y = X[listed.rows], y[listed.rows]
        weight = units.weight[listed.rows] * listed.counts
        data = X, y, weight, _subsample_splits(y, splits)
        grid = [each for factor in _GAMMA_FACTORS for each in _svm_path(factor * gamma, *data)]
        _, svm = min(grid, key=operator.itemgetter(0))
        self.calibrated_ = CalibratedClassifierCV(svm, cv=splits, ensemble=False)
        self.calibrated_.fit(X, y, sample_weight=weight)
        return self

    def predict_proba(self, X: Matrix) -> np.ndarray:
        return self.calibrated_.predict_proba(X)


def _subsample_splits(y: np.ndarray, splits: list[IndexPair]) -> list[IndexPair]:
    """The splits, restricted to a random sample of the rows if the table is large."""
    share = np.maximum(_MAX_TUNING_ROWS / len(y), _MIN_TUNING_ROWS / np.bincount(y))
    is_kept = np.random.default_rng(0).random(len(y)) < share[y]
    kept = [(train[is_kept[train]], test[is_kept[test]]) for train, test in splits]
    return [(train, test) for train, test in kept if len(test)]


def _svm_path(
    gamma: float, X: Matrix, y: np.ndarray, weight: np.ndarray, splits: list[IndexPair]
) -> Iterator[tuple[float, PriorSVC]]:
    """For each C until the held-out log loss rises, that loss and the unfitted SVM.

    Each fold is warm-started. The largest values of C are by far the slowest to fit.
    """
    rows = np.concatenate([test for _, test in splits])
    template = PriorSVC(gamma=gamma, standardize=False, tol=_SVM_TOL)
    svms = [clone(template).set_params(warm_start=True) for _ in splits]
    previous = np.inf
    for C in _CS:
        by_fold = [
            svm.set_params(C=C).fit(X[train], y[train], weight[train]).decision_function(X[test])
            for svm, (train, test) in zip(svms, splits, strict=True)
        ]
        scores = np.concatenate(by_fold).reshape(len(rows), -1)
        if (loss := _platt_loss(scores, y[rows], weight[rows])) > previous:
            return
        yield loss, clone(template).set_params(C=C)
        previous = loss


def _platt_loss(scores: np.ndarray, y: np.ndarray, weight: np.ndarray) -> float:
    """The log loss with a sigmoid for each class against the rest, as in the final calibration."""
    is_binary = scores.shape[1] == 1
    proba = np.empty_like(scores)
    for at, score in enumerate(scores.T):
        design = np.column_stack([score, np.ones(len(y))])
        sigmoid, _ = ridge_logistic(design, y == (1 if is_binary else at), weight, _PLATT_PRECISION)
        proba[:, at] = expit(design @ sigmoid)
    proba = np.hstack([1 - proba, proba]) if is_binary else proba / proba.sum(axis=1, keepdims=True)
    of_own_class = np.maximum(proba[np.arange(len(y)), y], np.finfo(float).eps)
    return float(np.average(-np.log(of_own_class), weights=weight))


class BoostedTrees(_TableEstimator):
    """The mean of one gradient-boosting model per fold, each stopped early on its held-out rows.

    The tree size is chosen on the first fold. The trees handle missing values and categories.
    """

    def __init__(self, loss: str = "log_loss", quantile: float | None = None) -> None:
        self.loss = loss
        self.quantile = quantile

    def fit(
        self,
        X: TableLike,
        y: np.ndarray,
        sample_weight: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        counts: np.ndarray | None = None,
    ) -> Self:
        target: TargetType = "continuous"
        template = HistGradientBoostingRegressor(self.loss, quantile=self.quantile)
        if self.loss == "log_loss":
            self.classes_, y = np.unique(y, return_inverse=True)
            target, template = "multiclass", HistGradientBoostingClassifier()
        table = as_table(X)
        data = read_fit_input(table, y, sample_weight, groups=groups, counts=counts, target=target)
        units = data.units
        self.encoder_ = Encoder.imputing(table, units.total_weight)
        encoded = self._encode(X)

        def fit_fold(max_leaf_nodes: int, split: Split) -> BaseEstimator:
            (train, weight), (test, test_weight) = (_repeat_rows(part, units) for part in split)
            weights = {}
            if (units.total_weight != 1).any():
                weights = {"sample_weight": weight, "sample_weight_val": test_weight}
            trees = clone(template).set_params(
                max_iter=_MAX_TREES,
                max_leaf_nodes=max_leaf_nodes,
                min_samples_leaf=int(np.clip(len(train) // _MIN_LEAVES, 1, _MIN_SAMPLES_LEAF)),
                categorical_features=np.arange(encoded.shape[1]) >= len(self.encoder_.fill),
                early_stopping=True,
                random_state=0,
            )
            # A column that is all missing in this fold cannot be binned, but zeros can.
            X_train = np.where(np.isnan(encoded[train]).all(axis=0), 0, encoded[train])
            y_train = y[train] if self.quantile is None else _jittered(y[train], X_train)
            return trees.fit(X_train, y_train, X_val=encoded[test], y_val=y[test], **weights)

        first, *others = data.splitter.folds(_N_FOLDS)
        with threadpool_limits(1, "openmp"):  # its threads stall when the cores are shared
            candidates = (fit_fold(size, first) for size in _MAX_LEAF_NODES)
            best = max(candidates, key=lambda trees: trees.validation_score_.max())
            self.estimators_ = [best, *(fit_fold(best.max_leaf_nodes, split) for split in others)]
        return self

    def predict(self, X: TableLike) -> np.ndarray:
        """Of a number."""
        return self._mean("predict", X)

    def predict_proba(self, X: TableLike) -> np.ndarray:
        return self._mean("predict_proba", X)

    def _mean(self, method: str, X: TableLike) -> np.ndarray:
        encoded = self._encode(X)
        with threadpool_limits(1, "openmp"):
            return np.mean([getattr(trees, method)(encoded) for trees in self.estimators_], axis=0)

    def _encode(self, X: TableLike) -> np.ndarray:
        """The numeric columns, and then the ordinal code of each categorical column."""
        table = self.encoder_.read_unimputed(X)
        columns = [dense(numeric_matrix(table))]
        for name, known in self.encoder_.categories.items():
            codes = pd.Index(known[:_MAX_CATEGORIES], dtype=object).get_indexer(table[name])
            columns.append(np.where(codes < 0, np.nan, codes))
        return np.column_stack(columns)


def _jittered(y: np.ndarray, X: np.ndarray) -> np.ndarray:
    """y without ties, on which the pinball loss's gradient can stall. Row order has no effect."""
    ranks = np.argsort(np.lexsort([*X.T, y]))
    return y + np.random.default_rng(0).uniform(-_JITTER, _JITTER, len(y))[ranks]


def _repeat_rows(part: Subset, units: SamplingUnits) -> tuple[np.ndarray, np.ndarray]:
    """The rows repeated by their counts, and their weights, since a leaf's size is in rows."""
    scale = min(_MAX_REPEATED_ROWS / part.counts.sum(), 1)
    repeats = np.ceil(scale * part.counts).astype(int)
    weight = units.weight[part.rows] * part.counts / repeats
    return part.rows.repeat(repeats), weight.repeat(repeats)


def published_models(costs: Scheme) -> dict[str, PriorSVCCV]:
    """Make the five published schemes, as tuned hinge models for `compare(..., costs=costs)`.

    "original" gets none of the costs, and "wu_srihari" only the confidences given to `compare`.
    "lin" gets the class costs, "mangasarian_wild" takes each region as a rule for the class whose
    errors cost more there, and "utility" gets both the class costs and the regions' factors.

    Parameters
    ----------
    costs : Scheme
        A utility scheme, or a sum of them.

    Returns
    -------
    dict of str to PriorSVCCV
        The unfitted models, by the name of their scheme.

    References
    ----------
    Chen, S. and Gao, C. Knowledge Integrated Classifier Design Based on Utility Optimization.

    Examples
    --------
    >>> published_models(Utility("age > 60", region_cost=5, fn_cost=3))["lin"].scheme
    Lin(fn_cost=3.0, fp_cost=1.0)
    """
    canonical = as_canonical(costs)
    for term in canonical.terms:
        is_confidence = isinstance(term, WuSrihari) and not term.margin_power
        if not (is_confidence or isinstance(term, ClassCosts | RegionCost)):
            raise InputError(
                f"The published schemes have no place for {term.get_name()!r}. They take two "
                "numbers as class costs, and regions with a factor."
            )
    terms = canonical.all(RegionCost)
    if not terms:
        raise InputError('The published schemes need a region, as the scheme "utility" has.')
    rules: list[Scheme] = [MangasarianWild(t.region, side_of(t.label), points=100) for t in terms]
    factors = [Utility(t.region, t.factor, side=side_of(t.label)) for t in terms]
    schemes = {
        "original": Original(),
        "lin": Lin(*canonical.class_costs()),
        "wu_srihari": WuSrihari(),
        "mangasarian_wild": reduce(operator.add, rules),
        "utility": reduce(operator.add, factors, Lin(*canonical.class_costs())),
    }
    return {name: PriorSVCCV(scheme, loss="hinge") for name, scheme in schemes.items()}
