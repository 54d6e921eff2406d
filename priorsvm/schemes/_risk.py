from priorsvm._data.checks import check_number
from priorsvm._statement.bounds import CEILING, FLOOR, Bound, BoundPull
from priorsvm._statement.records import Record
from priorsvm.exceptions import InfeasibleError, InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._parameters import RegionLike, optional_region


class Risk(Scheme):
    """The risk in a region is at least, or at most, so much.

    The bound informs the fit, and `predict_proba` obeys it at every point of the region, however
    far from the data. Beside `Monotone` it also holds wherever the directions imply it. It needs
    the logistic loss.

    Parameters
    ----------
    region : str, Region or callable, optional
        By default, everywhere. Beside directions it must be a rule, and not a function.
    at_least, at_most : float, optional
        Probabilities of the positive class, above 0 and below 1. Give one or both.
    """

    def __init__(
        self,
        region: RegionLike | None = None,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        self.region = region
        self.at_least = at_least
        self.at_most = at_most

    def _records(self) -> list[Record]:
        region = optional_region(self.region)
        stated = [(FLOOR, "at_least", self.at_least), (CEILING, "at_most", self.at_most)]
        for _, name, risk in stated:
            if isinstance(risk, int | float) and not 0 < risk < 1:
                raise InputError(
                    f"{name}, a probability, must be above 0 and below 1; got {risk!r}. To bound "
                    'what PriorSVR predicts, use the scheme "bound".'
                )
        bounds = [
            Bound(side, check_number(f"{name}, a probability,", risk, above=0, below=1), region)
            for side, name, risk in stated
            if risk is not None
        ]
        if not bounds:
            raise InputError("The scheme 'risk' needs at_least, at_most or both, such as 0.6.")
        if bounds[0].risk > bounds[-1].risk:
            raise InfeasibleError(
                f"at_least={bounds[0].risk!r} contradicts at_most={bounds[-1].risk!r}, which is "
                "lower. Swap them, or loosen one."
            )
        return [*bounds, *map(BoundPull, bounds)]
