"""A column of any type of pandas, Arrow or Polars is sent, or else the error names it."""

import datetime
from decimal import Decimal

import bnnd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

DAY, NOON, HOUR = datetime.date(2024, 1, 2), datetime.time(12), datetime.timedelta(hours=1)
NUMBER, DATE = ("number", 1, None), ("datetime", 1, None)


def of_arrow(values, kind=None):
    array = values if isinstance(values, pa.Array) else pa.array(values, kind)
    return pd.DataFrame({"c": pd.arrays.ArrowExtensionArray(array)})


def of_pandas(values, dtype=object):
    return pd.DataFrame({"c": pd.Series(values, dtype=dtype)})


def of_polars(values, dtype=None):
    return pl.DataFrame({"c": pl.Series(values, dtype=dtype)})


def levels(*names):
    return ("category", 1, list(names))


TAKEN = {
    "Arrow decimal": (of_arrow([Decimal("1.5"), None]), NUMBER),
    "Arrow null": (of_arrow([None]), NUMBER),
    "Arrow dictionary": (of_arrow(pa.array([3, 1, None]).dictionary_encode()), levels(1, 3)),
    "Arrow string": (of_arrow(["NA", "EU", None], pa.large_string()), levels("EU", "NA")),
    "Arrow binary": (of_arrow([b"a", None]), levels("a")),
    "Arrow boolean": (of_arrow([True, False, None]), levels(False, True)),
    "Arrow date": (of_arrow([DAY, None]), DATE),
    "Arrow time": (of_arrow([NOON, None]), DATE),
    "Arrow timestamp": (of_arrow([0, None], pa.timestamp("s", "Asia/Tokyo")), DATE),
    "Arrow duration": (of_arrow([HOUR, None]), NUMBER),
    "sparse": (of_pandas([1, np.nan], "Sparse[float]"), NUMBER),
    "durations as objects": (of_pandas([HOUR, None]), NUMBER),
    "versions": (of_pandas(["1.1", "1.10", "1.2"] * 4 + [None]), levels("1.1", "1.10", "1.2")),
    "Polars Int128": (of_polars([2**100, None], pl.Int128), NUMBER),
    "Polars decimal": (of_polars([Decimal("1.5"), None]), NUMBER),
    "Polars binary": (of_polars([b"a", None]), levels("a")),
    "Polars time": (of_polars([NOON, None]), DATE),
}
REFUSED = {
    "Arrow list": of_arrow([[1], None]),
    "Arrow struct": of_arrow([{"a": 1}]),
    "Arrow interval": of_arrow([(1, 2, 3)], pa.month_day_nano_interval()),
    "sets": of_pandas([{1}]),
    "bytes that are no text": of_pandas([b"\xff"]),
    "complex objects": of_pandas([1j, None]),
    "a far date": of_pandas(np.array(["12000-01-01"], "datetime64[s]"), None),
    "Polars array": of_polars([[1, 2]], pl.Array(pl.Int8, 2)),
    "Polars struct": of_polars([{"a": 1}]),
}


@pytest.mark.parametrize("name", TAKEN)
def test_a_type_is_taken(client, name):
    frame, expected = TAKEN[name]
    (column,) = client.upload(frame).columns
    assert (column["type"], column["missing"], column["levels"]) == expected


@pytest.mark.parametrize("name", REFUSED)
def test_a_type_is_refused_by_its_columns_name(client, name):
    with pytest.raises((TypeError, bnnd.InvalidRequestError), match='Column "c"'):
        client.upload(REFUSED[name])


def test_long_integers_with_a_gap_stay_apart_as_labels(client):
    frame = of_polars([2**60, 2**60 + 1, None] * 4).with_columns(y=pl.int_range(12))
    job = client.submit(frame, "y", categorical=["c"], method="prior", model={"hidden": []})
    assert job.wait().fit.encoding["features"][0]["levels"] == [str(2**60), str(2**60 + 1)]
