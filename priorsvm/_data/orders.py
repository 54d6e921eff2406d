"""The order of a text column's categories, where it has one."""

from collections.abc import Collection, Iterable

import pandas as pd
import pyarrow as pa

from priorsvm._data.bands import band_order
from priorsvm._data.columns import Spelling, category_name

Order = tuple[str, ...]  # categories from the lowest to the highest, used or not


def declared_order(values: pd.Series, spelling: Spelling = category_name) -> Order:
    """The levels of an ordered categorical type. Any other type has none."""
    dtype = values.dtype
    if isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype):
        dtype = pa.array(values).to_pandas().dtype
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        return tuple(dict.fromkeys(map(spelling, dtype.categories)))
    return ()


def order_for(categories: Collection[str], stated: Iterable[Order]) -> Order:
    """The first of the stated orders that has a place for each category, or else that of bands."""
    for order in stated:
        if order and set(order).issuperset(categories):
            return order
    return band_order(categories)
