"""Turns whatever holds a table into the body of a request.

A frame travels as JSON columns: unlike CSV, they keep 1, "1" and true apart, and so leave the
daemon nothing to guess.
"""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt
import orjson
import pandas as pd

from bnnd._columns import column_json, has_long_integers, of_polars, without_arrow


class _OtherFrame(Protocol):
    """Such as a frame of Polars, or a table of Arrow."""

    def to_pandas(self) -> pd.DataFrame: ...


Table: TypeAlias = (
    "pd.DataFrame | _OtherFrame | npt.NDArray[Any] | Mapping[Any, Any] | Sequence[Any]"
    " | str | os.PathLike[str] | bytes | IO[bytes] | IO[str]"
)
# A table that is ready to send: a frame, or else a file or its bytes, which the daemon parses.
Loaded: TypeAlias = pd.DataFrame | Path | bytes


@dataclass(frozen=True)
class Upload:
    body: bytes | Path
    options: Mapping[str, Any] = field(default_factory=dict)


def load(table: Table, names: Sequence[str] = ()) -> Loaded:
    """Loads any kind of table. A frame keeps its index, and its column names become strings.

    `names` are used for the columns of an array that has none of its own.
    """
    if isinstance(table, bytes):
        return table
    if isinstance(table, io.IOBase):
        content = table.read()
        return content.encode() if isinstance(content, str) else bytes(content)
    if isinstance(table, str | os.PathLike):
        path = Path(table).expanduser()
        # pandas keeps a frame's index and categories, and reads Parquet where the daemon cannot.
        if path.suffix == ".parquet" and (find_spec("pyarrow") or find_spec("fastparquet")):
            return load(pd.read_parquet(path))
        return path if path.is_file() else path.read_bytes()  # a pipe can be read only once

    frame = without_arrow(_as_frame(table, names))
    frame.columns = pd.Index([column_name(label) for label in frame.columns])
    return frame


def column_name(label: Any) -> str:
    """What the daemon calls a frame's column: it trims a name, and puts it on one line."""
    return re.sub(r"[\x00-\x1f]+", " ", str(label)).strip(" ")


def pack(table: Loaded, *, with_types: bool) -> Upload:
    """Encodes a table as a request's body and options.

    `with_types` marks the categorical columns. A new dataset needs that, and a fit does not.
    """
    if not isinstance(table, pd.DataFrame):
        return Upload(table)

    parts, categories = [b'{"columns":{'], []
    options: dict[str, Any] = {"letter_case": "keep"}
    for position, (name, column) in enumerate(table.items()):
        parts += [b"," if position else b"", orjson.dumps(name), b":", column_json(column)]
        if isinstance(column.dtype, pd.CategoricalDtype):
            categories.append(name)

    if with_types and categories:
        options["categorical"] = categories
    return Upload(b"".join([*parts, b"}}"]), options)


def as_labels(frame: pd.DataFrame, names: Iterable[Any]) -> pd.DataFrame:
    """Makes categories of those columns where reading them as numbers could merge two labels."""
    columns = (frame[name] for name in names if [*frame.columns].count(name) == 1)
    exact = [c.name for c in columns if has_long_integers(c) or _is_of_strings(c)]
    return frame.astype(dict.fromkeys(exact, "category")) if exact else frame


def _is_of_strings(column: pd.Series[Any]) -> bool:
    return pd.api.types.infer_dtype(column) == "string"


def with_columns(frame: pd.DataFrame, values: Any, stem: str) -> tuple[pd.DataFrame, list[str]]:
    """The frame with a vector or a matrix beside it, row by row, and the new columns' names."""
    added = _as_frame(values, ())
    if len(added) != len(frame):
        raise ValueError(f"The table has {len(frame)} rows, but {stem} has {len(added)}.")

    names = [column_name(label) for label in added.columns]
    if names == _numbered(len(names)):
        names = [stem] if len(names) == 1 else [f"{stem}{i}" for i in range(len(names))]
    while not set(names).isdisjoint(frame.columns):
        names = [name + "_" for name in names]

    added = added.set_axis(names, axis=1).reset_index(drop=True)
    return pd.concat([frame.reset_index(drop=True), added], axis=1), names


def resolve(frame: pd.DataFrame, given: Any, stem: str) -> tuple[pd.DataFrame, Any]:
    """The name or names of the columns meant by `given`, which are added if it holds values."""
    if isinstance(given, int | np.integer) and column_name(given) not in frame.columns:
        return frame, frame.columns[int(given)]
    if not holds_values(given):
        return frame, given

    if isinstance(given, pd.Series | pd.DataFrame):
        added = load(given)
        assert isinstance(added, pd.DataFrame)
        # If they are copies of the frame's own columns, use those, or they would become features.
        if all(name in frame and added[name].equals(frame[name]) for name in added):
            return frame, list(added.columns)
        if not added.index.equals(frame.index) and _same_labels(added.index, frame.index):
            raise ValueError(
                f"The table and {stem} have the same index in another order. Reindex one, or give "
                f"{stem} as an array to pair the rows by position."
            )
    return with_columns(frame, given, stem)


def holds_values(given: Any) -> bool:
    """Whether it is a column's values, and not names."""
    if isinstance(given, list):
        return any(isinstance(item, float) for item in given) or pd.Index(given).has_duplicates
    has_shape = hasattr(given, "shape") and not isinstance(given, pd.Index)
    return has_shape and pd.api.types.is_list_like(given)


def _same_labels(first: pd.Index[Any], second: pd.Index[Any]) -> bool:
    return len(first) == len(second) and bool(first.isin(second).all() & second.isin(first).all())


def _numbered(count: int) -> list[str]:
    """What the daemon calls the columns of a file that has no header."""
    return [f"column_{i + 1}" for i in range(count)]


def _as_frame(table: Any, names: Sequence[str]) -> pd.DataFrame:
    polars = sys.modules.get("polars")
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, pd.Series):
        if names and set(names) <= set(table.index):  # a row, as iloc gives it
            return table.to_frame().T
        return table.to_frame(*(_numbered(1) if table.name is None else ()))
    if polars and isinstance(table, polars.DataFrame | polars.LazyFrame | polars.Series):
        return of_polars(polars.DataFrame(table) if isinstance(table, polars.Series) else table)
    if hasattr(table, "to_pandas"):
        return _as_frame(table.to_pandas(), names)
    if hasattr(table, "toarray"):  # a sparse matrix of SciPy's
        return _as_frame(table.toarray(), names)
    if hasattr(table, "detach"):  # a tensor of PyTorch
        return _as_frame(table.detach().cpu().numpy(), names)
    if isinstance(table, np.ndarray) and table.ndim > 2:  # images and the like
        return _as_frame(table.reshape(len(table), -1), names)
    if isinstance(table, Mapping):
        is_one_row = not any(map(pd.api.types.is_list_like, table.values()))
        return pd.DataFrame([table] if is_one_row else dict(table))

    if not pd.api.types.is_list_like(table):
        raise TypeError(
            f"{type(table).__name__} is not a table. Give a frame of pandas or Polars, an array, "
            "a dict of columns, a list of rows, or a file's path."
        )

    frame = pd.DataFrame(table)
    if isinstance(frame.columns, pd.RangeIndex):
        if len(frame) == len(names) > 1 and np.ndim(table) == 1:  # one row of a fit's features
            frame = frame.T
        numbered = _numbered(frame.shape[1])
        by_names = len(names) == len(numbered) and not set(names) <= set(numbered)
        frame.columns = pd.Index(names if by_names else numbered)
    return frame
