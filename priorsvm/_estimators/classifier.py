"""What the kernel classifiers share once fitted."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np

from priorsvm._data.table import Table
from priorsvm._estimators.base import BaseKernelEstimator
from priorsvm._estimators.decider import BasePolicyClassifier
from priorsvm._model.fit import Fit
from priorsvm.schemes._clamp import Clamp


class BaseKernelClassifier(BasePolicyClassifier, BaseKernelEstimator):
    """A fitted function F, which is larger for the positive class, and a policy to decide by."""

    __metadata_request__fit: ClassVar = {"sample_weight": True, "confidence": True}

    @property
    def _sign(self) -> int:
        return self._labels.orientation

    @property
    def _clamp(self) -> Clamp:
        return self._predictor.clamp

    def _raw_predict(self, X: Any, read: Collection[str] | None = ()) -> tuple[Table, np.ndarray]:
        table = self._read(X, read)
        return table, self._predictor(table)

    def _adopt_fit(self, fit: Fit) -> None:
        self._adopt(fit.predictor, fit.certificate)
        self._labels = fit.labels
        self._policy = fit.policy
        self.scheme_ = fit.scheme
        self.classes_ = fit.labels.classes
        self.pos_label_ = fit.labels.positive_label
        if fit.reviews is not None:
            self.knowledge_ = fit.reviews
