"""Tables with missing values, ordered categories and dates, and helpers to fit them."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import priorsvm
from priorsvm import PriorSVC
from priorsvm._data.conversion import as_table
from priorsvm._data.encoder import Encoder
from priorsvm._data.summary import TableSummary

ROWS = 200
RANDOM = np.random.default_rng(0)
FULL = pd.DataFrame(
    {
        "check": RANDOM.choice(["done", "due"], ROWS),
        "x": RANDOM.normal(3, 1, ROWS),
        "z": RANDOM.random(ROWS),
    }
)
Y = (FULL.x + RANDOM.normal(size=ROWS) > 3).to_numpy(int)
INCOMPLETE = FULL.mask(RANDOM.random(FULL.shape) < [0.2, 0.2, 0])
LEVELS = ("low", "unused", "mid", "high")
GRADES = RANDOM.choice(["low", "mid", "high"], ROWS)
GRADED = FULL.assign(grade=pd.Categorical(GRADES, LEVELS, ordered=True))
DAYS = RANDOM.integers(18_000, 19_000, ROWS)
DATES = [datetime.date(1970, 1, 1) + datetime.timedelta(int(days)) for days in DAYS]
DATED = FULL.assign(t=pd.to_datetime(DATES))
IN_ARROW = pa.table(FULL).append_column("t", pa.array(DATES))
DATE_FORMS = {
    "pandas": DATED,
    "nanoseconds": DATED.astype({"t": "datetime64[ns]"}),
    "objects": FULL.assign(t=DATES),
    "zoned": DATED.assign(t=DATED.t.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "polars": pl.from_pandas(FULL).with_columns(t=pl.Series(DATES)),
    "arrow": IN_ARROW,
    "arrow in pandas": IN_ARROW.to_pandas(types_mapper=pd.ArrowDtype),
}
DURATIONS = FULL.assign(t=pd.to_timedelta(DAYS, "D"))
TIME_FORMS = DATE_FORMS | {"durations": DURATIONS, "polars durations": pl.from_pandas(DURATIONS)}
PRICED = FULL.assign(price=RANDOM.uniform(200, 900, ROWS))


def encoder_of(model):
    return model._predictor.encoder


def filled(rows):
    table = as_table(rows)
    return Encoder.of(table, TableSummary.of(table, np.ones(len(table))), True, True).imputed(table)


def missing_mask(table):
    return np.column_stack([table.is_missing(name) for name in table.columns])


def reloaded(model, folder):
    priorsvm.save(model, folder / "model.psvm")
    return priorsvm.load(folder / "model.psvm")


def fitted_on_dask(rows, y=Y, **settings):
    frame = pytest.importorskip("dask.dataframe").from_pandas(rows.assign(y=y), 3)
    return PriorSVC(landmarks=20, loss="logistic", **settings).fit(frame[list(rows)], frame.y)
