"""Turns a column of pandas, Arrow or Polars, of any type, into JSON."""

from __future__ import annotations

import datetime
import decimal
import json
import numbers
import sys
from typing import Any

import numpy as np
import orjson
import pandas as pd

# What pandas calls a column of objects that are all numbers, as a database's often are.
_NUMERIC_OBJECTS = ("integer", "floating", "mixed-integer-float", "decimal")


def without_arrow(frame: pd.DataFrame) -> pd.DataFrame:
    """A copy that shares the frame's data, but for the types of Arrow that pandas half supports."""
    frame = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.ArrowDtype):
            frame.isetitem(position, _of_arrow(frame.iloc[:, position].array, dtype.pyarrow_dtype))
    return frame


def _of_arrow(values: Any, kind: Any) -> Any:
    types = sys.modules["pyarrow"].types
    if types.is_integer(kind) or types.is_floating(kind):
        return values
    chunks = values.__arrow_array__()
    if types.is_dictionary(kind) or types.is_timestamp(kind) or types.is_duration(kind):
        return chunks.to_pandas().array
    return _objects(chunks.to_pylist())


def of_polars(frame: Any) -> pd.DataFrame:
    """Polars' own to_pandas would need Arrow."""
    columns = {each.name or "column_1": _of_polars(each) for each in frame.lazy().collect()}
    return pd.DataFrame(columns, copy=False)


def _of_polars(column: Any) -> Any:
    polars = sys.modules["polars"]
    if column.dtype == polars.Enum:
        return pd.Categorical(column.to_numpy(), column.dtype.categories.to_list(), ordered=True)
    if column.dtype == polars.Categorical:
        return pd.Categorical(column.to_numpy())

    # NumPy has no 128 bits, and would round integers to floats to make room for a missing value.
    is_exact = column.dtype.is_integer() and (column.null_count() or "128" in str(column.dtype))
    return _objects(column.to_list()) if is_exact or column.dtype.is_nested() else column.to_numpy()


def _objects(cells: list[Any]) -> Any:
    return np.fromiter(cells, object, len(cells))


def has_long_integers(values: pd.Series[Any] | pd.Index[Any]) -> bool:
    values = values.dropna()
    is_whole = pd.api.types.infer_dtype(values) == "integer" and len(values) > 0
    return is_whole and max(int(values.max()), -int(values.min())) >= 2**53


def column_json(column: pd.Series[Any]) -> bytes:
    """Raises a TypeError that names the column if it holds what no table can."""
    try:
        return _cells_json(column)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(
            f'Column "{column.name}" cannot be sent: {error.__cause__ or error}. Convert it to '
            "numbers, strings, booleans or dates, or leave it out."
        ) from error


def _cells_json(column: pd.Series[Any]) -> bytes:
    if column.dtype == object and pd.api.types.infer_dtype(column) in _NUMERIC_OBJECTS:
        return _numbers_json(column)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()

    if column.dtype.kind == "M":
        return _dates_json(column)
    if column.dtype.kind in "fiu":
        return _numbers_json(column)

    cells = np.where(column.isna(), np.array(None), column.astype(object)).tolist()
    if isinstance(column.dtype, pd.CategoricalDtype) and has_long_integers(column.cat.categories):
        cells = [None if cell is None else str(cell) for cell in cells]
    return orjson.dumps(cells, default=_plain_cell, option=orjson.OPT_SERIALIZE_NUMPY)


def _plain_cell(cell: Any) -> Any:
    """What stands for an object that JSON lacks."""
    if isinstance(cell, bytes):
        return cell.decode()
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    if isinstance(cell, numbers.Real | decimal.Decimal):
        return float(cell)
    if isinstance(cell, numbers.Complex):
        raise TypeError("it is complex, and each part needs a column of its own")
    return list(cell) if pd.api.types.is_list_like(cell) else str(cell)


def _numbers_json(column: pd.Series[Any]) -> bytes:
    values = np.ascontiguousarray(column.to_numpy(np.float64, na_value=np.nan))
    if np.isinf(values).any():  # orjson would write null, which means missing
        return json.dumps(values.tolist()).encode()
    return orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)


def _dates_json(column: pd.Series[Any]) -> bytes:
    moments = pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
    cells = moments.tolist()
    if any(isinstance(cell, int) for cell in cells):  # NumPy's stand-in for what datetime lacks
        raise ValueError("it has a date outside the years 1 to 9999")
    return orjson.dumps(cells)
