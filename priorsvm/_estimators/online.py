"""The online classifier."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from priorsvm._data.checks import (
    check_count,
    check_flag,
    check_number,
    check_sample_weight,
    listing,
)
from priorsvm._data.encoder import Encoder, Summary, require_complete
from priorsvm._data.labels import Labels, as_column, distinct_labels
from priorsvm._data.table import conform, stack_rows
from priorsvm._estimators.base import Classifier
from priorsvm._model.assembly import (
    MOST_LANDMARKS,
    MeshRows,
    read_kernel,
    read_loss,
    training_rows,
)
from priorsvm._model.predictor import Predictor
from priorsvm._model.training import (
    read_confidence,
    read_features,
    read_training,
    warn,
    warn_of_guessed_positive,
    warn_of_imputed_rules,
)
from priorsvm._runtime.threads import own_threads, spans
from priorsvm._streams.state import Batch, Rule, Stream
from priorsvm.exceptions import InputError
from priorsvm.kernels._span import Basis, require_mercer
from priorsvm.schemes._base import Sample, Scheme
from priorsvm.schemes._registry import as_scheme

_OPENING = 1000  # rows that fix the scaling, the categories and the first landmarks


class OnlinePriorSVC(Classifier):
    """Learn from a stream by one gradient step per row on the scheme's loss, in bounded memory.

    The model is the average of the steps. The first 1,000 rows fix the scaling, the categories and
    up to three quarters of the landmarks; later rows far from all landmarks supply the rest. There
    is no duality gap, since the rows are not kept. Parameters not listed are those of `PriorSVC`.

    Parameters
    ----------
    landmarks : int
        The most landmarks to keep. Memory and the time per row grow with their square.
    learning_rate : float
        AdaGrad's first step in each coordinate.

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

    _stream: Stream

    def __init__(
        self,
        scheme: str | Scheme = "original",
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        loss: str = "hinge",
        fit_intercept: bool = True,
        landmarks: int = 300,
        learning_rate: float = 1.0,
        standardize: bool = True,
        missing: str = "error",
        pos_label: Any = None,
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
        self, X: Any, y: Any, sample_weight: Any = None, *, confidence: Any = None
    ) -> OnlinePriorSVC:
        """Start afresh, and make one pass over the distinct rows in a fixed shuffled order."""
        scheme = as_scheme(self.scheme)
        training = read_training(self, scheme, X, y, sample_weight, confidence)
        sample = training.sample
        batch = Batch(sample.X, sample.y, sample.weight, sample.confidence)
        return self._learn(scheme, training.labels, batch, None, training.encoder)

    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        confidence: Any = None,
    ) -> OnlinePriorSVC:
        """Take a step on each row, in order. A batch that is refused changes nothing.

        `classes` lists both labels, and is needed only if the first batch lacks one.
        """
        scheme, started = as_scheme(self.scheme), self.__sklearn_is_fitted__()
        if started:
            encoder = self._predictor.encoder
            table = conform(X, encoder.columns, list(encoder.categories), encoder.named)
            if not encoder.impute:
                require_complete(table)
        else:
            table = read_features(self, X)
        y = as_column(y, len(table))
        stated = distinct_labels(y if classes is None else np.asarray(classes))
        if not started and len(stated) < 2:
            raise InputError(
                f"The first batch has only one class, {listing(stated)}. Name both with classes=."
            )
        labels = self._labels if started else Labels.of(stated, self.pos_label)
        if classes is not None and stated.tolist() != labels.classes.tolist():
            raise InputError(
                f"classes is {listing(stated)}, "
                f"but the stream began with {listing(labels.classes)}."
            )
        weight = check_sample_weight(sample_weight, len(y))
        batch = Batch(table, labels.signs(y), weight, read_confidence(scheme, confidence, len(y)))[
            weight > 0
        ]
        if not len(batch):
            if started:
                return self
            raise InputError("sample_weight is zero in every row of the first batch.")
        warn_of_imputed_rules(scheme, table)
        if started and (opening := self._stream.opening) is not None:
            return self._learn(scheme, labels, opening + batch, None)
        return self._learn(scheme, labels, batch, self._stream if started else None)

    def _learn(
        self,
        scheme: Scheme,
        labels: Labels,
        batch: Batch,
        stream: Stream | None,
        encoder: Encoder | None = None,
    ) -> OnlinePriorSVC:
        rule = Rule(
            read_loss(scheme, self.loss),
            check_number("C", self.C, above=0),
            check_number("learning_rate", self.learning_rate, above=0),
            check_flag("fit_intercept", self.fit_intercept),
            check_count("landmarks", self.landmarks, at_most=MOST_LANDMARKS),
        )
        with own_threads():
            if stream is None:
                stream, encoder = self._open(scheme, labels, batch, rule, encoder)
            elif rule.loss.gives_risks != self._logistic:
                raise InputError(
                    "loss cannot change in the middle of a stream. Start a new one with fit."
                )
            encoder = encoder or self._predictor.encoder
            for at in spans(len(batch), 2**14):
                rows, _ = training_rows(
                    scheme, _sample(batch[at], encoder, stream), encoder, rule.loss
                )
                stream = stream.after(rows, batch.weight[at], rule)
        if not np.isfinite(stream.iterates).all():
            raise InputError(
                "The steps overflowed on this batch, so it was not learned. Check its scale."
            )
        offset, theta = stream.iterates[1, 0], stream.iterates[1, 1:]
        predictor = Predictor(encoder, [stream.basis.expansion(theta)], float(offset))
        self._adopt_classifier(predictor, scheme, labels, rule.loss.gives_risks)
        self._stream, self.n_iter_ = stream, stream.steps
        return self

    def _open(
        self, scheme: Scheme, labels: Labels, batch: Batch, rule: Rule, checked: Encoder | None
    ) -> tuple[Stream, Encoder]:
        """Set up from the first rows, and take the steps on any mesh."""
        first = batch[np.arange(min(len(batch), _OPENING))]
        summary = Summary.of(first.table, first.weight)
        encoder = checked or Encoder.of(
            first.table, summary, self.standardize, self.missing == "impute"
        )
        sample = _sample(first, encoder, None)
        if scheme._defines("knowledge"):
            raise InputError(
                "Convex constraints need all the rows at once. Use PriorSVC for this scheme."
            )
        meshes = [MeshRows.of(mesh, encoder, rule.loss).rows for mesh in scheme.meshes(sample)]
        if any(rows.G.size for rows in meshes):
            raise InputError(
                'slope="learn" needs all the rows at once. Give a fixed slope, or use PriorSVC.'
            )
        if checked is None and not self.__sklearn_is_fitted__():
            warn_of_guessed_positive(self, scheme, labels, sample)
        for region in scheme.regions() if checked is None and len(first) == _OPENING else ():
            for doubt in region._doubts(sample.X, int(region.contains(sample.X).sum())):
                warn(doubt)
        kernel = read_kernel(self, encoder)
        candidates = stack_rows([encoder(sample.X), *(rows.X[:_OPENING] for rows in meshes)])
        require_mercer(kernel, candidates)
        basis = Basis.spanning(
            kernel, candidates, most=max(rule.most_landmarks * 3 // 4, 1), cutoff=1e-6
        )
        stream = Stream(
            basis, np.zeros((3, len(basis) + 1)), opening=first if len(batch) < _OPENING else None
        )
        for rows in meshes:
            stream = stream.after(rows, np.zeros(len(rows)), rule)
        return stream, encoder


def _sample(batch: Batch, encoder: Encoder, before: Stream | None) -> Sample:
    positives, total = batch.weight @ (batch.y > 0), batch.weight.sum()
    if before is not None:
        positives, total = positives + before.positive_weight, total + before.weight
    # Half a row of each class keeps the share off 0 and 1 while only one class has been seen.
    return Sample(
        encoder.filled(batch.table),
        batch.y,
        batch.weight,
        batch.confidence,
        (positives + 0.5) / (total + 1),
    )
