"""What a comparison keeps of its held-out rows."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from priorsvm._data.table import Table
from priorsvm._decision.policy import Policy
from priorsvm._evaluation.answers import Answer
from priorsvm._evaluation.holding import Rounds
from priorsvm._model.review import KnowledgeRecord
from priorsvm.schemes._compiled import CompiledScheme


@dataclass(frozen=True, eq=False)
class HeldOut:
    """What the report needs to decide again under other costs."""

    rounds: Rounds
    names: tuple[str, str]  # of the positive and the negative class
    model: str  # whose log-odds these are
    log_odds: np.ndarray  # for each of the rounds' `rows`
    policies: list[Policy]  # of that model, in each fold
    actions: np.ndarray  # that the model took, as positions in a policy's `action_names`
    capacity: float | None = None  # as a share of the rows
    importances: pd.Series | None = None  # of its columns, if it can explain itself
    reviews: list[list[KnowledgeRecord]] = field(
        default_factory=list
    )  # its `knowledge_`, in each fold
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
        joined = Answer.joined(answers)
        assert joined.F is not None
        return cls(
            rounds=rounds,
            names=names,
            model=model,
            log_odds=joined.F,
            policies=[answer.policy for answer in answers if answer.policy],
            actions=joined.actions,
            capacity=capacity,
            reviews=[answer.reviews for answer in answers],
            notes=notes,
        )

    @property
    def costs(self) -> CompiledScheme:
        return self.rounds.entries.costs

    @property
    def table(self) -> Table:
        """All of the caller's rows."""
        return self.rounds.entries.judged

    @property
    def counts(self) -> np.ndarray:
        """How many cases each of those stands for."""
        return self.rounds.entries.units.counts
