"""A study's means and rates, laid out for a paper."""

from collections.abc import Hashable

import pandas as pd

from priorsvm._io.table_writer import ERROR_SUFFIX, PaperTable, decimals_for

_PUBLISHED_NAMES = {
    "original": "Original",
    "lin": "Lin",
    "wu_srihari": "Wu–Srihari",
    "mangasarian_wild": "Mangasarian–Wild",
    "utility_printed": "Utility, as printed",
    "utility": "Utility",
}
_RATE_HEADINGS: dict[Hashable, str] = {
    "excess_utility_rate": "Rate of excess utility",
    "distance_own_rate": "Rate of disagreement",
}


def table_of_means(summary: pd.DataFrame, measure: str, decimals: int | None) -> PaperTable:
    """A row for each scheme and a column for each size, from `Study.summary`."""
    means = summary[measure]
    errors = summary[measure + ERROR_SUFFIX]
    table = pd.DataFrame(index=summary.index.unique("scheme"))
    for m in sorted(summary.index.unique("m")):
        table[f"m = {m:,}"] = means.xs(m, level="m")
        table[f"m = {m:,}{ERROR_SUFFIX}"] = errors.xs(m, level="m")
    if measure == "excess_utility":
        table["limit"] = summary["limit"].groupby("scheme").first()
    if decimals is None:
        decimals = decimals_for(means, errors)  # one measure, so one precision
    return PaperTable.of(table.rename(index=_PUBLISHED_NAMES), decimals=decimals)


def table_of_rates(rates: pd.DataFrame, decimals: int | None) -> PaperTable:
    """From `Study.rates`."""
    return PaperTable.of(rates.rename(index=_PUBLISHED_NAMES), _RATE_HEADINGS, decimals)
