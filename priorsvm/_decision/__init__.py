"""What to do: from a fitted function's values and the stated costs to an action."""

from priorsvm._data.labels import Labels
from priorsvm._data.table import Table
from priorsvm._decision.many_classes import many_class_policy
from priorsvm._decision.policy import Policy
from priorsvm._decision.two_classes import two_class_policy
from priorsvm.schemes._compiled import CompiledScheme


def policy_for(
    scheme: CompiledScheme, gives_risks: bool, labels: Labels, rows: Table | None
) -> Policy:
    """A fitted model's policy, before any tolls or pledges.

    The rows show which of several actions suits a negative.
    """
    outcomes = labels.outcomes.tolist()
    if len(outcomes) > 2:
        return many_class_policy(scheme, gives_risks, outcomes)
    return two_class_policy(scheme, gives_risks, outcomes, rows)
