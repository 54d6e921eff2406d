"""The online classifier."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from priorsvm._data.checks import check_count, check_number, listing
from priorsvm._data.column_formats import attached_formats
from priorsvm._data.ignored import Ignore
from priorsvm._data.labels import Labels, as_column, distinct_labels
from priorsvm._data.sampling import read_groups
from priorsvm._data.table import Table, TableLike, require_complete
from priorsvm._estimators.classifier import BaseKernelClassifier
from priorsvm._estimators.online.stream import StreamState, initial_encoder, learn_batch
from priorsvm._model.diagnostics import warn_of_imputed_values, warn_of_small_weights
from priorsvm._model.fit_input import FitInput, read_fit_input, read_X
from priorsvm._model.predictor import FitResult
from priorsvm._model.settings import MAX_LANDMARKS, Settings
from priorsvm._model.training_set import TrainingSet
from priorsvm.exceptions import InputError
from priorsvm.kernels._standard import KernelLike
from priorsvm.schemes._base import Scheme


class OnlinePriorSVC(BaseKernelClassifier):
    """Learn from a stream by one gradient step per row on the scheme's loss, in bounded memory.

    Use it for rows that arrive in batches, or that do not fit in memory. The model has kernel terms
    for only a few rows, the *landmarks*, and is the average over its steps. The first 1,000 rows
    fix the scaling and up to three quarters of the landmarks; later rows far from all landmarks, or
    with a new category, supply the rest. There is no duality gap, since the rows are not kept.
    `fit` makes one pass over the distinct rows, in a fixed shuffled order. y has two classes.

    Parameters
    ----------
    scheme : str or Scheme, default="original"
        What you know; see `make_scheme`. "original" is the plain SVM.
    C : float, default=1.0
        Regularisation parameter, as in `PriorSVC`.
    kernel : str, Kernel or callable, default="rbf"
        One of "rbf", "linear", "poly", "laplacian", "spline" and "region", a `Kernel`, or a
        function of two matrices of rows.
    gamma : float or {"scale", "auto"}, default="scale"
        Coefficient of a kernel that is given by name, as in scikit-learn's `SVC`.
    degree : int, default=3
        Degree of the "poly" kernel.
    coef0 : float, default=0.0
        Constant term of the "poly" kernel.
    loss : {"hinge", "logistic"}, default="hinge"
        The logistic loss learns probabilities, and applies the costs in `predict`.
    fit_intercept : bool, default=True
        Whether to fit the intercept b.
    landmarks : int, default=300
        The most landmarks to keep. Memory and the time per row grow with their square.
    learning_rate : float, default=1.0
        The size of the first step in each coordinate. Later steps shrink, as in AdaGrad [1].
    standardize : bool, default=True
        Scale numeric columns to mean 0 and variance 1. Mostly-zero sparse columns are not centred.
    missing : {"error", "impute"}, default="error"
        "impute" replaces a missing value by the training mean, or the most frequent category.
    pos_label : int, float, bool or str, default=None
        The class that costs and rules call positive, as in `PriorSVC`.
    ignore : list of str or int, default=None
        Columns that costs and rate limits may read, but that the model does not learn from.

    Attributes
    ----------
    n_iter_ : int
        The steps taken so far.
    classes_, pos_label_, scheme_, n_features_in_, feature_names_in_
        As in `PriorSVC`.

    References
    ----------
    .. [1] J. Duchi, E. Hazan and Y. Singer, "Adaptive Subgradient Methods for Online Learning and
       Stochastic Optimization", Journal of Machine Learning Research 12, 2011.

    Examples
    --------
    >>> model = OnlinePriorSVC()
    >>> for _ in range(20):
    ...     model = model.partial_fit([[0], [1]], ["low", "high"])
    >>> model.predict([[0.9]]).tolist()
    ['high']
    """

    __metadata_request__partial_fit: ClassVar = dict.fromkeys(
        ["sample_weight", "confidence", "groups"], True
    )

    _stream: StreamState

    def __init__(
        self,
        scheme: str | Scheme = "original",
        *,
        C: float = 1.0,
        kernel: KernelLike = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        loss: str = "hinge",
        fit_intercept: bool = True,
        landmarks: int = 300,
        learning_rate: float = 1.0,
        standardize: bool = True,
        missing: str = "error",
        pos_label: object = None,
        ignore: Ignore = None,
    ) -> None:
        self.scheme = scheme
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.landmarks = landmarks
        self.learning_rate = learning_rate
        self.standardize = standardize
        self.missing = missing
        self.pos_label = pos_label
        self.ignore = ignore

    def _fit(self, X: TableLike, y: ArrayLike | None, **per_row: Any) -> None:
        settings = self._settings()
        training = TrainingSet.of(settings, settings.read_input(X, y, "binary", **per_row))
        sample, labels = training.sample, training.labels
        warn_of_small_weights(sample.weight.mean(), settings.C)
        batch = FitInput(sample.X, sample.y, sample.weight, sample.confidence, labels=labels)
        self._set_stream(*learn_batch(settings, training.encoder, batch))

    def partial_fit(
        self,
        X: TableLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        confidence: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> OnlinePriorSVC:
        """Take a step on each row, in order. A batch that is refused changes nothing.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The training rows, in raw units. Columns may be categorical.
        y : array-like of shape (n_samples,)
            The class labels.
        classes : array-like of shape (2,), default=None
            Both labels. They are needed only if the first batch lacks one.
        sample_weight, confidence, groups : array-like of shape (n_samples,), default=None
            As in `fit`. No row is held out here, so groups change nothing.

        Returns
        -------
        self : estimator
            The fitted estimator.
        """
        settings = self._settings()
        is_first = not self.__sklearn_is_fitted__()
        if is_first:
            table, roles = read_X(X, settings.impute, settings.ignore, settings.scheme.columns)
        else:
            table = self._read_batch(X)
        y = as_column(y, len(table))
        labels = self._read_labels(y, classes)
        read_groups(groups, len(table))
        batch = read_fit_input(
            table, y, sample_weight, confidence=confidence, target=labels, scheme=settings.scheme
        )
        batch = batch[batch.weight > 0]
        if not len(batch):
            if is_first:
                raise InputError("sample_weight is zero in every row of the first batch.")
            return self
        warn_of_imputed_values(settings.scheme, table)

        if is_first:
            encoder = replace(initial_encoder(settings, batch, None), roles=roles)
            self._set_stream(*learn_batch(settings, encoder, batch))
            self._column_formats = attached_formats(X)
        elif self._stream.initial_rows is not None:  # too few to fix the encoding, so start again
            batch = self._stream.initial_rows + batch
            encoder = initial_encoder(settings, batch, self._predictor.encoder)
            self._set_stream(*learn_batch(settings, encoder, batch))
        elif settings.loss.has_proba == self._policy.has_proba:
            encoder = self._predictor.encoder
            self._set_stream(*learn_batch(settings, encoder, batch, self._stream, self._policy))
        else:
            raise InputError("loss cannot change in the middle of a stream. Start anew with fit.")
        return self

    def _supports_multiclass(self) -> bool:
        return False

    def _settings(self) -> Settings:
        check_number("C", self.C, above=0)
        check_count("landmarks", self.landmarks, at_most=MAX_LANDMARKS)
        settings = Settings.of(self)
        settings.scheme.check_batches(settings.loss.has_proba, "on a stream")
        return settings

    def _read_batch(self, X: TableLike) -> Table:
        """Later rows, with their missing values still in them."""
        encoder = self._predictor.encoder
        table = encoder.read_unimputed(encoder.apply_formats(X, self._column_formats))
        if not encoder.impute:
            require_complete(table.features)
        needed = encoder.roles.ignored_in_use if encoder.roles else ()
        if absent := [name for name in needed if name not in table.columns]:
            raise InputError(f"X lacks the column(s) {listing(absent)}, which the scheme reads.")
        return table

    def _read_labels(self, y: np.ndarray, classes: ArrayLike | None) -> Labels:
        found = distinct_labels(y if classes is None else np.asarray(classes))
        if not self.__sklearn_is_fitted__():
            if len(found) < 2:
                raise InputError(
                    f"The first batch has only one class, {listing(found)}. "
                    "Name both with classes=."
                )
            return Labels.of(found, self.pos_label)
        if classes is not None and found.tolist() != self.classes_.tolist():
            raise InputError(
                f"classes is {listing(found)}, but the stream began with {listing(self.classes_)}."
            )
        return self._labels

    def _set_stream(self, result: FitResult, state: StreamState) -> None:
        self._set_result(result)
        self._stream = state
        self.n_iter_ = state.steps
