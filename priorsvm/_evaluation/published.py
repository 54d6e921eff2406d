"""The five published schemes, each told as much of one statement as it can use."""

import operator
from functools import reduce

from priorsvm._estimators.svc_cv import PriorSVCCV
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._confidence import WuSrihari
from priorsvm.schemes._costs import ClassCosts, Lin, Original, RegionCost, Utility
from priorsvm.schemes._knowledge import side_of
from priorsvm.schemes._registry import as_compiled
from priorsvm.schemes._rules import MangasarianWild


def published_models(costs: Scheme) -> dict[str, PriorSVCCV]:
    """The five published schemes by name, as tuned hinge models for `compare(..., costs=costs)`.

    `costs` is a utility scheme, or a sum of them. "original" gets none of it, and "wu_srihari" only
    the confidences given to `compare`. "lin" gets the class costs, "mangasarian_wild" takes each
    region as a rule for the class whose mistakes it prices, and "utility" gets both.

    Examples
    --------
    >>> published_models(Utility("age > 60", region_cost=5, fn_cost=3))["lin"].scheme
    Lin(fn_cost=3.0, fp_cost=1.0)
    """
    compiled = as_compiled(costs)
    for record in compiled.terms:
        is_confidence = isinstance(record, WuSrihari) and not record.margin_power
        if not (is_confidence or isinstance(record, ClassCosts | RegionCost)):
            raise InputError(
                f"The published schemes have no place for {record.get_name()!r}. They take two "
                "numbers as class costs, and regions with a factor."
            )
    priced = compiled.all(RegionCost)
    if not priced:
        raise InputError('The published schemes need a region, as the scheme "utility" has.')
    false_alarm, miss = compiled.class_costs()
    rules: list[Scheme] = [MangasarianWild(p.region, side_of(p.label), points=100) for p in priced]
    factors = [Utility(p.region, p.factor, side=side_of(p.label)) for p in priced]
    schemes = {
        "original": Original(),
        "lin": Lin(false_alarm, miss),
        "wu_srihari": WuSrihari(),
        "mangasarian_wild": reduce(operator.add, rules),
        "utility": reduce(operator.add, factors, Lin(false_alarm, miss)),
    }
    return {name: PriorSVCCV(scheme, loss="hinge") for name, scheme in schemes.items()}
