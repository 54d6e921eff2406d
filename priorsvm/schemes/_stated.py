"""A scheme made from records, for code that takes a statement apart."""

from priorsvm._statement.records import Record
from priorsvm._statement.statement import Statement
from priorsvm.schemes._base import Scheme


class Stated(Scheme):
    """Says just what a statement says."""

    def __init__(self, statement: Statement) -> None:
        self.statement = statement

    @property
    def uses_confidence(self) -> bool:  # type: ignore[override]
        return self.statement.uses_confidence

    def _records(self) -> list[Record]:
        return list(self.statement.records)
