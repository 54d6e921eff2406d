"""Rules: "the rows in this region are of that class"."""

from __future__ import annotations

import numpy as np

from priorsvm._data.table import Table
from priorsvm._expressions.region import Region
from priorsvm.schemes._base import ElementaryScheme
from priorsvm.schemes._hypothesis_test import HypothesisTest
from priorsvm.schemes._knowledge import AuditEntry, side_of
from priorsvm.schemes._rate_constraints import RateLimit


class Rule(ElementaryScheme):
    """The rows in a region are of the class `label`, which is +1 or −1."""

    region: Region
    label: int

    def get_name(self) -> str:
        return f"{self.region} implies {side_of(self.label)}"

    def describe(self, positive: str, negative: str) -> list[str]:
        asserted = positive if self.label > 0 else negative
        return [f"Where {self.region}, the expert expects {asserted}."]

    def check_data(self, test: HypothesisTest) -> str | None:
        """A rule stands if its class is the likelier one there, or the cheaper one to decide on."""
        rows = test.sample.X[self.covers(test.sample.X)]
        # A rate constraint can make any probability worth deciding on its class.
        if not len(rows) or any(cap.label == self.label for cap in test._scheme.all(RateLimit)):
            return None
        thresholds = np.append(test._scheme.cost_matrix(rows).break_even, 0.5)
        limit = np.nanmin(thresholds) if self.label > 0 else np.nanmax(thresholds)
        if not test.rejects_bound(self.region, self.label, limit):
            return None
        needs = "at least" if self.label > 0 else "at most"
        return f"{test.describe_rate(self.region)}, where the rule needs {needs} {100 * limit:.3g}%"

    def _audit_entry(self, region: Region, table: Table) -> AuditEntry:
        return AuditEntry(region, side_of(self.label), asserts=self.label)
