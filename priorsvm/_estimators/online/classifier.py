"""The online classifier."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from priorsvm._data.checks import check_count, check_number, check_sample_weight, listing
from priorsvm._data.column_formats import attached_formats
from priorsvm._data.labels import Labels, as_column, distinct_labels
from priorsvm._data.table import Table, require_complete
from priorsvm._estimators.classifier import BaseKernelClassifier
from priorsvm._estimators.online.learning import Learner
from priorsvm._estimators.online.state import StreamState
from priorsvm._model import doubts
from priorsvm._model.fit import Fit
from priorsvm._model.fit_input import FitInput
from priorsvm._model.settings import MAX_LANDMARKS, Settings, read_loss
from priorsvm._model.training import read_confidence, read_features, read_training
from priorsvm.exceptions import InputError
from priorsvm.kernels._standard import KernelLike
from priorsvm.schemes._base import Scheme


class OnlinePriorSVC(BaseKernelClassifier):
    """Learn from a stream by one gradient step per row on the scheme's loss, in bounded memory.

    Use it for rows that arrive in batches, or that do not fit in memory. The model has kernel terms
    for only a few rows, the *landmarks*, and is the average over its steps. The first 1,000 rows
    fix the scaling and up to three quarters of the landmarks; later rows far from all landmarks, or
    with a new category, supply the rest. There is no duality gap, since the rows are not kept.
    Parameters not listed are those of `PriorSVC`.

    Parameters
    ----------
    landmarks : int
        The most landmarks to keep. Memory and the time per row grow with their square.
    learning_rate : float
        The size of the first step in each coordinate. Later steps shrink, as in AdaGrad.

    Attributes
    ----------
    n_iter_ : int
        The steps taken so far.

    Examples
    --------
    >>> model = OnlinePriorSVC()
    >>> for _ in range(20):
    ...     model = model.partial_fit([[0], [1]], ["low", "high"])
    >>> model.predict([[0.9]]).tolist()
    ['high']
    """

    __metadata_request__partial_fit: ClassVar = {"sample_weight": True, "confidence": True}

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

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        confidence: ArrayLike | None = None,
    ) -> OnlinePriorSVC:
        """Start afresh, and make one pass over the distinct rows in a fixed shuffled order."""
        settings = self._settings()
        training = read_training(settings, X, y, sample_weight, confidence)
        sample = training.sample
        batch = FitInput(sample.X, sample.y, sample.weight, sample.confidence)
        doubts.warn_of_light_weights(sample.weight.mean(), settings.C)
        learner = self._learner(settings, training.labels)
        self._adopt_stream(*learner.start(batch, training.encoder))
        self._column_formats = attached_formats(X)
        return self

    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        confidence: ArrayLike | None = None,
    ) -> OnlinePriorSVC:
        """Take a step on each row, in order. A batch that is refused changes nothing.

        `classes` lists both labels, and is needed only if the first batch lacks one.
        """
        settings = self._settings()
        started = self.__sklearn_is_fitted__()
        table = self._read_batch(X) if started else read_features(settings, X)
        y = as_column(y, len(table))
        labels = self._read_labels(y, classes)
        weight = check_sample_weight(sample_weight, len(y))
        certainty = read_confidence(settings.scheme, confidence, len(y))
        batch = FitInput(table, labels.signs(y), weight, certainty)[weight > 0]
        if not len(batch):
            if started:
                return self
            raise InputError("sample_weight is zero in every row of the first batch.")
        doubts.warn_of_imputed_values(settings.scheme, table)

        learner = self._learner(settings, labels)
        if not started:
            self._adopt_stream(*learner.start_unseen(batch))
            self._column_formats = attached_formats(X)
            return self
        if self._stream.initial_rows is not None:
            all_rows = self._stream.initial_rows + batch
            return self._adopt_stream(*learner.start_unseen(all_rows, self._predictor.encoder))
        if settings.loss.has_proba != self._policy.has_proba:
            raise InputError(
                "loss cannot change in the middle of a stream. Start a new one with fit."
            )
        encoder = self._predictor.encoder
        return self._adopt_stream(
            *learner.go_on(self._stream, batch, encoder, self._policy.action_costs)
        )

    def _takes_many_classes(self) -> bool:
        return False

    def _settings(self) -> Settings:
        check_number("C", self.C, above=0)
        check_count("landmarks", self.landmarks, at_most=MAX_LANDMARKS)
        settings = Settings.of(
            scheme=self.scheme,
            loss=read_loss(self.loss),
            pos_label=self.pos_label,
            C=self.C,
            kernel=self.kernel,
            gamma=self.gamma,
            degree=self.degree,
            coef0=self.coef0,
            fit_intercept=self.fit_intercept,
            landmarks=self.landmarks,
            standardize=self.standardize,
            missing=self.missing,
        )
        settings.scheme.check_batches(settings.loss.has_proba, "on a stream")
        return settings

    def _learner(self, settings: Settings, labels: Labels) -> Learner:
        return Learner(settings, check_number("learning_rate", self.learning_rate, above=0), labels)

    def _read_batch(self, X: Any) -> Table:
        """Later rows, with their gaps still in them."""
        encoder = self._predictor.encoder
        table = encoder.read_unimputed(encoder.apply_formats(X, self._column_formats))
        if not encoder.impute:
            require_complete(table)
        return table

    def _read_labels(self, y: np.ndarray, classes: ArrayLike | None) -> Labels:
        stated = distinct_labels(y if classes is None else np.asarray(classes))
        if not self.__sklearn_is_fitted__():
            if len(stated) < 2:
                raise InputError(
                    f"The first batch has only one class, {listing(stated)}. "
                    "Name both with classes=."
                )
            return Labels.of(stated, self.pos_label)
        if classes is not None and stated.tolist() != self.classes_.tolist():
            raise InputError(
                f"classes is {listing(stated)}, but the stream began with {listing(self.classes_)}."
            )
        return self._labels

    def _adopt_stream(self, fit: Fit, stream: StreamState) -> OnlinePriorSVC:
        self._adopt_fit(fit)
        self._stream = stream
        self.n_iter_ = stream.steps
        return self
