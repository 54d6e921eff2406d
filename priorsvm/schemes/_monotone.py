from collections.abc import Sequence

from priorsvm._data.checks import check_flag
from priorsvm._statement.directions import Direction
from priorsvm._statement.records import Record
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._parameters import RegionLike, optional_region


class Monotone(Scheme):
    """Risk does not fall as a column rises.

    The model is refitted with constraints F(lower) ≤ F(higher) on pairs of points near the data
    that broke the order, until few do. `knowledge_` gives the share of fresh pairs that still do.

    Parameters
    ----------
    column : str or list of str
    region : str, Region or callable, optional
        Ask it only of pairs that lie in this region.
    increasing : bool
        False asks that risk does not rise.
    """

    def __init__(
        self, column: str | Sequence[str], region: RegionLike | None = None, increasing: bool = True
    ) -> None:
        self.column = column
        self.region = region
        self.increasing = increasing

    def _records(self) -> list[Record]:
        region = optional_region(self.region)
        increasing = check_flag("increasing", self.increasing)
        columns = self.column if isinstance(self.column, list | tuple) else [self.column]
        if not columns or not all(isinstance(name, str) for name in columns):
            raise InputError(
                f"column must be a name such as 'age' or 'x0', or a list; got {self.column!r}."
            )
        return [Direction(str(name), increasing, region) for name in columns]
