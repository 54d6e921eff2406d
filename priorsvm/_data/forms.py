"""What a model remembers of the columns that only its rules and costs read."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pandas as pd

from priorsvm._data.bands import MAX_INTERVALS, are_interval_labels
from priorsvm._data.columns import (
    as_categorical,
    holds_categories,
    match_spellings,
    normalised,
    synonyms,
)
from priorsvm._data.intake import as_table, conform
from priorsvm._data.table import Table
from priorsvm._data.times import TimeType, time_type_of
from priorsvm.exceptions import InputError

_COMMON = 5  # rows with one text; a rarer one may be a person's name


@dataclass(frozen=True)
class IgnoredColumnTypes:
    """Which columns held text or times in training, so that a rule means the same on new rows."""

    categories: dict[str, list[str]] = field(default_factory=dict)
    time_types: dict[str, TimeType] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: pd.DataFrame, carried: Collection[str]) -> IgnoredColumnTypes:
        """Of the `carried` columns, which a rule or a cost reads, spellings are kept too."""
        forms = cls()
        for column, values in frame.items():
            with suppress(InputError):  # a column that nothing reads may hold anything
                if clock := time_type_of(values):
                    forms.time_types[column] = clock
                elif holds_categories(values, column, "X"):
                    forms.categories[column] = _homes_for_numbers(values) or (
                        _common_spellings(values) if column in carried else []
                    )
        return forms

    def read(self, rows: Table | pd.DataFrame, name: str = "X") -> Table:
        """The rows, with each remembered column as it was and any other as it comes."""
        table = as_table(rows, name)
        texts = {key: known for key, known in self.categories.items() if key in table.columns}
        clocks = {key: clock for key, clock in self.time_types.items() if key in table.columns}
        if not (texts or clocks):
            return table
        other_texts = {key: () for key in table._texts if key not in clocks}
        other_clocks = {key: clock for key, clock in table._clocks.items() if key not in texts}
        categories = {**other_texts, **texts}
        table = conform(rows, table.columns, categories, other_clocks | clocks, table._named, name)
        matched = {
            key: match_spellings(table._texts[key], known) for key, known in texts.items() if known
        }
        return replace(table, _texts=table._texts | matched)


def _homes_for_numbers(values: pd.Series) -> list[str]:
    """The categories, if a new number can stand for one. Others may be people's names."""
    if values.nunique() > MAX_INTERVALS:
        return []
    categories = as_categorical(values).categories.tolist()
    return (
        categories if are_interval_labels(categories) else sorted({*synonyms(categories).values()})
    )


def _common_spellings(values: pd.Series) -> list[str]:
    """The common categories that look like no other."""
    counts = as_categorical(values).value_counts()
    is_distinct = ~pd.Index(map(normalised, counts.index)).duplicated(keep=False)
    return counts.index[is_distinct & (counts >= _COMMON)].tolist()
