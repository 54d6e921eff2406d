"""What a comparison keeps of its held-out rows."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from priorsvm._data.table import Table
from priorsvm._decisions.policy import Policy
from priorsvm._evaluation.answers import Answer
from priorsvm._evaluation.holding import Rounds
from priorsvm._model.review import Review
from priorsvm._statement.statement import Statement


@dataclass(frozen=True, eq=False)
class HeldOut:
    """What the report needs to decide again under other costs."""

    costs: Statement
    names: tuple[str, str]  # of the positive and the negative class
    table: Table
    positive: np.ndarray
    weight: np.ndarray
    portion: np.ndarray  # of one of the caller's rows, since a row of counts is cut into pieces
    model: str  # whose log-odds these are
    rows: np.ndarray  # each fold's test rows, one fold after another
    log_odds: np.ndarray
    passes: float  # how often each row was held out
    policies: list[Policy]  # of that model, in each fold
    fold: np.ndarray  # for each of `rows`
    actions: np.ndarray  # that the model took there, as positions in a policy's `action_names`
    capacity: float | None = None  # as a share of the rows
    importances: pd.Series | None = None  # of its columns, if it can explain itself
    reviews: list[list[Review]] = field(default_factory=list)  # its `knowledge_`, in each fold
    gains: pd.DataFrame | None = None  # as from `check_knowledge`, if that was run
    notes: list[str] = field(default_factory=list)  # on how the rows were split and filled in

    @classmethod
    def of(
        cls,
        rounds: Rounds,
        names: tuple[str, str],
        model: str,
        answers: list[Answer],
        capacity: float | None,
        notes: list[str],
    ) -> HeldOut:
        """From one model's answers in each round, which must have risks."""
        entries = rounds.entries
        joined = Answer.joined(answers)
        assert joined.F is not None
        return cls(
            costs=entries.costs,
            names=names,
            table=entries.judged,
            positive=entries.positive,
            weight=entries.weight,
            portion=entries.portion,
            model=model,
            rows=rounds.rows,
            log_odds=joined.F,
            passes=rounds.passes,
            policies=[answer.policy for answer in answers if answer.policy],
            fold=rounds.fold,
            actions=joined.actions,
            capacity=capacity,
            reviews=[answer.reviews for answer in answers],
            notes=notes,
        )
