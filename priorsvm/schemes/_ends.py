"""The floor and the ceiling that the schemes "risk" and "bound" state."""

from collections.abc import Callable

from priorsvm._statement.bounds import CEILING, FLOOR
from priorsvm.exceptions import InfeasibleError, InputError


def stated_ends(
    at_least: object, at_most: object, check: Callable[[str, object], float], if_neither: str
) -> dict[int, float]:
    """The checked value for each side that was given, the floor first."""
    stated = [(FLOOR, "at_least", at_least), (CEILING, "at_most", at_most)]
    ends = {side: check(name, value) for side, name, value in stated if value is not None}
    if not ends:
        raise InputError(if_neither)
    if len(ends) == 2 and ends[FLOOR] > ends[CEILING]:
        raise InfeasibleError(
            f"at_least={ends[FLOOR]!r} contradicts at_most={ends[CEILING]!r}, which is lower. "
            "Swap them, or loosen one."
        )
    return ends
