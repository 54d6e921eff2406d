"""An example of each scheme, and of each form of it that takes another path, on one small table.

Each can be stated in another unit of cost, and mirrored: stated for the other class.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import priorsvm
from priorsvm import make_scheme


def table(rows, seed):
    """Ties, categories and a missing value, and a noisy quantity whose sign is the class."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "a": random.normal(size=rows),
            "b": random.normal(size=rows).round(1),
            "kind": random.choice(list("pqr"), rows),
            "amount": random.uniform(1, 5, rows),
        }
    )
    X.loc[5, "a"] = np.nan
    return X, X.b.to_numpy() + random.normal(size=rows) - 0.2


@dataclass(frozen=True)
class Variant:
    """`labels` are those of the classes, from the low quantities to the high."""

    unit: float = 1.0
    mirrored: bool = False
    labels: tuple = (0, 1)

    def pick(self, usual, mirrored):
        return mirrored if self.mirrored else usual

    @property
    def side(self):
        return self.pick("positive", "negative")

    @property
    def mistake(self):
        return self.pick("miss", "false_alarm")

    def cost(self, amount):
        return f"{self.unit} * ({amount})" if isinstance(amount, str) else self.unit * amount

    def costs(self, fp, fn, tp=0):
        names = self.pick(("fp_cost", "fn_cost", "tp_cost"), ("fn_cost", "fp_cost", "tn_cost"))
        pairs = zip(names, (fp, fn, tp), strict=True)
        return {name: self.cost(amount) for name, amount in pairs if amount}

    def actions(self, **costs):
        """Each action has three costs. That of the middle class is unused if there are two."""
        step = 2 if len(self.labels) == 2 else 1
        return {
            action: dict(zip(self.labels, map(self.cost, amounts[::step]), strict=True))
            for action, amounts in costs.items()
        }


def _parameters(variant):
    rule = {"region": "b > 1", "side": variant.side}
    return {
        "original": {},
        "lin": variant.costs(1, 3),
        "lin, prevalence": {"prevalence": variant.pick(0.25, 0.75)},
        "lin, gains": variant.costs(2, 3, tp=-1),
        "lin, formulas": variant.costs(2, "amount"),
        "wu_srihari": {},
        "wu_srihari, margins": {"margin_power": 1},
        "utility": {"region": "a > 0 or kind == 'q'", "side": variant.side, **variant.costs(2, 2)},
        "mangasarian_wild": {**rule, "points": 8},
        "mangasarian_wild, learned slope": {**rule, "points": 8, "slope": "learn"},
        "mangasarian_wild, whole region": {**rule, "points": "all"},
        "monotone": {"column": ["b", "amount"], "increasing": not variant.mirrored},
        "monotone, soft": {"column": ["a", "b"], "increasing": not variant.mirrored, "hard": False},
        "effect": {"term": "b > 0 and kind != 'q'", "increasing": not variant.mirrored},
        "effect, size": {"term": "a / amount", "size": variant.pick(0.5, -0.5)},
        "score": {"formula": variant.pick("b + amount / 5", "-b - amount / 5")},
        "score, probability": {
            "formula": variant.pick("amount / 6", "1 - amount / 6"),
            "scale": "probability",
        },
        "rate_limit": {"mistake": variant.mistake, "cap": 0.15},
        "risk": {"region": "b > 0", **variant.pick({"at_least": 0.75}, {"at_most": 0.25})},
        "actions": {
            "table": variant.actions(wait=(0, 4, 9), test=(1, 2, "amount"), treat=(5, 3, 0))
        },
        "guarantee": {"mistake": variant.mistake, "cap": 0.25, "confidence": 0.8},
        "invariance": {"transform": {"a": "-a"}},
        "bound": {"region": "b > 0", **variant.pick({"at_least": 0.5}, {"at_most": -0.5})},
    }


EXAMPLES = list(_parameters(Variant()))


def scheme_name(example):
    return example.partition(",")[0]


def make_example(example, **variant):
    """The scheme that goes by one of the names in EXAMPLES, or by several joined with " + "."""
    parameters = _parameters(Variant(**variant))
    parts = [make_scheme(scheme_name(part), **parameters[part]) for part in example.split(" + ")]
    return sum(parts[1:], start=parts[0])


def public_estimators():
    exported = [getattr(priorsvm, name) for name in priorsvm.__all__]
    return {kind for kind in exported if hasattr(kind, "fit")}
