"""A list of records, and what follows from them together."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from priorsvm._data.table import Table
from priorsvm._expressions.formula import Formula
from priorsvm._expressions.region import Region
from priorsvm._statement.actions import ActionTable
from priorsvm._statement.bounds import Bound
from priorsvm._statement.caps import Cap, MistakeLimit
from priorsvm._statement.costs import ClassCosts, CostTable
from priorsvm._statement.demands import Knowledge, Mesh
from priorsvm._statement.directions import Direction
from priorsvm._statement.records import Claim, KnowledgeSource, MeshSource, Price, Record, Weighting
from priorsvm._statement.sample import Sample
from priorsvm._statement.weightings import Prevalence
from priorsvm.exceptions import InputError

Kind = TypeVar("Kind", bound=Record)


@dataclass(frozen=True, eq=False)
class Statement:
    """All that a scheme says. Costs, weights and margins multiply; the rest is joined."""

    records: tuple[Record, ...] = ()
    uses_confidence: bool = False

    def __post_init__(self) -> None:
        if len(self.all(Prevalence)) > 1:
            raise InputError("Several parts of the scheme give a prevalence. Give it once.")
        if self.actions is not None:
            self._require_costs_once(self.actions)
        orders: dict[str, tuple[str, ...] | None] = {}
        for direction in self.all(Direction):
            if orders.setdefault(direction.column, direction.order) != direction.order:
                raise InputError(
                    f"The directions of {direction.column!r} give different orders. Use the same "
                    "one, with increasing=False where the risk falls along it."
                )

    def _require_costs_once(self, actions: ActionTable) -> None:
        for record in self.records:
            is_neutral = record is actions or record == ClassCosts(1, 1)
            if isinstance(record, ActionTable | Price | Cap) and not is_neutral:
                raise InputError(
                    f"{record.name} cannot be combined with {actions.name}, whose table must hold "
                    "all the costs. A guarantee can."
                )

    def __add__(self, other: Statement) -> Statement:
        uses_confidence = self.uses_confidence or other.uses_confidence
        return Statement(self.records + other.records, uses_confidence)

    def all(self, kind: type[Kind]) -> list[Kind]:
        """The records of one kind, in the order in which they were stated."""
        return [record for record in self.records if isinstance(record, kind)]

    @cached_property
    def regions(self) -> list[Region]:
        """Every region that is spoken of, once."""
        return list(dict.fromkeys(region for record in self.records for region in record.regions))

    @cached_property
    def formulas(self) -> list[Formula]:
        """Every formula, once."""
        return list(dict.fromkeys(formula for r in self.records for formula in r.formulas))

    @cached_property
    def columns(self) -> list[str] | None:
        """The columns that its rules and formulas read, or None if some are read by functions."""
        if any(r.is_opaque for r in self.records) or any(callable(r.rule) for r in self.regions):
            return None
        readers: list[Region | Formula] = [*self.regions, *self.formulas]
        return list(dict.fromkeys(name for reader in readers for name in reader.columns))

    def only(self, is_kept: Callable[[Record], object]) -> Statement:
        """The statement with some of its records."""
        return Statement(tuple(filter(is_kept, self.records)), self.uses_confidence)

    def claims(self, table: Table) -> list[Claim]:
        """What is said of each region, on these rows."""
        return [claim for record in self.records for claim in record.claims(table)]

    def in_words(self, positive: str, negative: str) -> list[str]:
        """Sentences for a domain expert on all but the class costs."""
        return [line for record in self.records for line in record.in_words(positive, negative)]

    # Costs

    @cached_property
    def actions(self) -> ActionTable | None:
        """The actions, if there are others than to flag and to pass."""
        return next(iter(self.all(ActionTable)), None)

    @cached_property
    def class_costs(self) -> tuple[float, float]:
        """The costs of a false alarm and of a miss, outside every region."""
        usual = [price.usual for price in self.all(Price)]
        false_alarm = math.prod(pair[0] for pair in usual)
        miss = math.prod(pair[1] for pair in usual)
        return float(false_alarm), float(miss)

    @property
    def unit(self) -> float:
        """The cost that a utility of 1 stands for: an ordinary false alarm, if that has a price."""
        return self.class_costs[0] or 1.0

    @property
    def has_plain_costs(self) -> bool:
        """Whether both mistakes cost something in every row, and nothing else does."""
        return all(price.is_plain for price in self.all(Price))

    @property
    def has_constant_costs(self) -> bool:
        """Whether the costs are the same in every row."""
        return not any(p.regions or p.formulas or p.is_opaque for p in self.all(Price))

    @property
    def is_one_sided(self) -> bool:
        """Whether it matters to its costs or its knowledge which class is the positive one."""
        kinds = MeshSource | KnowledgeSource | MistakeLimit | Bound | Prevalence
        if any(isinstance(r, kinds) and not r.suits_many_classes for r in self.records):
            return True
        false_alarm, miss = self.class_costs
        are_equal = self.has_plain_costs and self.has_constant_costs and false_alarm == miss
        return self.actions is not None or not are_equal

    def costs(self, table: Table) -> CostTable:
        """What flagging and passing cost in each row. With `actions`, ask the policy."""
        factors = [price.factors(table) for price in self.all(Price)]
        false_alarm = math.prod(pair[0] for pair in factors)
        miss = math.prod(pair[1] for pair in factors)
        all_clear: np.ndarray | float = 0.0
        hit: np.ndarray | float = 0.0
        for price in self.all(Price):
            of_negative, of_positive = price.right_decisions(table)
            all_clear = all_clear + of_negative
            hit = hit + of_positive
        return CostTable.of(len(table), [[all_clear, false_alarm], [miss, hit]])

    def costs_outside_regions(self, table: Table) -> CostTable:
        """What the rows would cost, were none of them in a region."""
        if self.has_plain_costs:
            return CostTable.of_mistakes(len(table), *self.class_costs)
        return self.only(lambda record: not record.regions).costs(table)

    @property
    def prevalence(self) -> float | None:
        """The positives' share in the population, if it differs from the data's."""
        return next((record.share for record in self.all(Prevalence)), None)

    def population_shares(self, positive: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Row weights that sum to 1, with the classes in the population's proportion."""
        if not weight.any():
            raise InputError("sample_weight is zero in every row, so there is nothing to score.")
        if self.prevalence is None:
            return weight / weight.sum()
        positives = weight @ positive
        negatives = weight @ ~positive
        if not (positives and negatives):
            raise InputError("Scoring under a stated prevalence needs rows of both classes.")
        factor = np.where(positive, self.prevalence / positives, (1 - self.prevalence) / negatives)
        return weight * factor

    # What goes into a fit

    def weights(self, sample: Sample) -> np.ndarray:
        """The weight w of each row in a model that decides by sign: mainly what is at stake."""
        prices = self.all(Price)
        unit = math.prod(price.unit_in(sample) for price in prices)
        at_stake = np.maximum(self.costs(sample.X).at_stake(sample.y > 0), 0) / unit
        factors = (record.weights(sample) for record in self.all(Weighting))
        return at_stake * math.prod(factors)

    def counts(self, sample: Sample) -> np.ndarray:
        """How many observations each row stands for, in a model of the risks."""
        factors = (record.counts(sample) for record in self.all(Weighting))
        return np.ones(len(sample.y)) * math.prod(factors)

    def margins(self, sample: Sample) -> np.ndarray:
        """The margin r that each row should reach."""
        factors = (record.margins(sample) for record in self.all(Weighting))
        return np.ones(len(sample.y)) * math.prod(factors)

    def meshes(self, sample: Sample) -> list[Mesh]:
        """Labelled points to add to the rows."""
        return [mesh for record in self.all(MeshSource) for mesh in record.meshes(sample)]

    def knowledge(self, sample: Sample) -> list[Knowledge]:
        """Convex constraints and penalties on F."""
        return [item for record in self.all(KnowledgeSource) for item in record.knowledge(sample)]

    def require_meaning_for_risks(self) -> None:
        """Refuse what belongs to the hinge models alone."""
        for record in self.records:
            record.require_meaning_for_risks()

    def require_meaning_without_risks(self) -> None:
        """Refuse what needs a model that gives risks."""
        for record in self.records:
            record.require_meaning_without_risks()

    def require_meaning_in_parts(self, gives_risks: bool, where: str) -> None:
        """Refuse what needs all the rows at once. `where` names the way of fitting."""
        for record in self.records:
            if record.needs_all_rows(gives_risks):
                raise InputError(
                    f"{record.name!r} needs all the rows at once, so it cannot be used {where}. "
                    "Fit PriorSVC or PriorSVCCV on rows in memory."
                )

    def require_two_actions(self, asker: str) -> None:
        """Refuse a table of actions, for something that knows only misses and false alarms."""
        if self.actions is not None:
            raise InputError(
                f"{asker} knows only misses and false alarms, not {self.actions.name}."
            )
