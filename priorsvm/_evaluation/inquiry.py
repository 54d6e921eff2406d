"""What the report asks of a comparison's main model, beyond its decisions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from priorsvm._data.splits import Split, Subset
from priorsvm._estimators.classifier import BaseKernelClassifier
from priorsvm._estimators.decider import BasePolicyClassifier
from priorsvm._evaluation import entrants
from priorsvm._evaluation.answers import Round, expected_in_folds
from priorsvm._evaluation.holding import Rounds
from priorsvm._evaluation.knowledge_check import gains_of, knowledge_in
from priorsvm._warnings import ignore_warnings
from priorsvm.exceptions import KnowledgeWarning
from priorsvm.schemes._registry import as_compiled

_MOST_ROWS_EXPLAINED = 300


@dataclass(frozen=True, eq=False)
class Inquiry:
    """Each answer takes further fits, so it waits until it is asked for."""

    model: BaseEstimator | None  # unfitted
    is_of_the_reported: bool  # a hinge model has no risks to report
    rounds: Rounds
    capacity: float | None
    n_jobs: int | None
    verbose: bool

    @cached_property
    def importances(self) -> pd.Series | None:
        """Of the columns, on some of the last round's test rows."""
        if not isinstance(entrants.our_own(self.model), BaseKernelClassifier):
            return None
        train, test = self.rounds.splits[-1]
        some = np.random.default_rng(0).permutation(len(test.rows))[:_MOST_ROWS_EXPLAINED]
        split = Split(train, Subset(test.rows[some], test.counts[some]))
        with expected_in_folds(), ignore_warnings(KnowledgeWarning):
            model, rows = Round(self.rounds.entries, split).fitted(self.model)
            return model.importances(rows)

    @cached_property
    def gains(self) -> pd.DataFrame | None:
        """As from `check_knowledge`, if the model has any knowledge."""
        model = self.model
        if not (
            isinstance(model, BasePolicyClassifier) and knowledge_in(as_compiled(model.scheme))
        ):
            return None
        with ignore_warnings(KnowledgeWarning):  # the comparison has given them
            return gains_of(model, self.rounds, self.capacity, self.n_jobs, self.verbose)
