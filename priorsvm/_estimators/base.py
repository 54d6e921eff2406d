"""What all estimators share once fitted: their function, its certificate, and reading new rows."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from priorsvm._data.table import Table
from priorsvm._model.fit import Certificate
from priorsvm._model.predictor import Predictor
from priorsvm._model.settings import Settings
from priorsvm._solvers.dispatch import warn_if_unconverged
from priorsvm.exceptions import DataWarning


class KernelModel(BaseEstimator):
    """An estimator whose fit is a `Predictor`."""

    missing: str
    _predictor: Predictor
    _file_columns: int | None = None  # of a training file that had no header

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_predictor")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.string = True
        tags.input_tags.allow_nan = self.missing == "impute"
        return tags

    def _adopt(self, predictor: Predictor, certificate: Certificate | None) -> None:
        """Replace all of an earlier fit. Nothing is touched before a fit has succeeded."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._predictor = predictor
        self.n_features_in_ = len(predictor.encoder.columns)
        if predictor.encoder.named:
            self.feature_names_in_ = np.array(predictor.encoder.columns, dtype=object)
        if certificate is not None:
            if certificate.objective is not None:
                self.objective_ = certificate.objective
            self.duality_gap_ = certificate.gap
            self.solver_ = certificate.solver
            self.n_iter_ = max(int(certificate.iterations), 1)

    def _warn_if_unconverged(self, settings: Settings) -> None:
        warn_if_unconverged(self.duality_gap_, self.solver_, settings.tol, settings.max_iter)

    def _read(self, X: Any) -> Table:
        check_is_fitted(self)
        encoder = self._predictor.encoder
        has_names = (
            X._named
            if isinstance(X, Table)
            else isinstance(X, pd.DataFrame) and isinstance(next(iter(X), 0), str)
        )
        table = encoder.read(X)
        if encoder.named and not has_names:
            warnings.warn(
                "X has no column names, but the training data had. Its columns are taken in the "
                "training order.",
                DataWarning,
                stacklevel=3,
            )
        encoder.warn_of_unseen(table)
        return table
