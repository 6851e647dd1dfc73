"""Gives an ordinal likelihood the order of a pandas Categorical, which a table does not carry."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import orjson
import pandas as pd

from bnnd._columns import column_json
from bnnd._resources import Dataset


def orders_of(table: object) -> dict[str, list[Any]]:
    """The categories of each ordered Categorical of a frame, as the daemon receives them."""
    if not isinstance(table, pd.DataFrame):
        return {}
    return {
        str(name): list(
            orjson.loads(column_json(pd.Series(dtype.categories, name=name).astype(dtype)))
        )
        for name, dtype in table.dtypes.items()
        if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered
    }


def levels_of(data: object, target: str | list[str] | None) -> list[Any] | None:
    """The target's categories, if it is one ordered Categorical of a frame or an uploaded one."""
    names = target if isinstance(target, list) else [target]
    orders = data._orders if isinstance(data, Dataset) else orders_of(data)
    return orders.get(str(names[0])) if len(names) == 1 else None


def with_levels(fields: Mapping[str, Any], levels: list[Any] | None) -> dict[str, Any]:
    """A job's fields, with `levels` added if its model is ordinal and lists none."""
    model = fields.get("model")
    if levels is None or not isinstance(model, Mapping):
        return dict(fields)

    given = model.get("likelihood")
    likelihood = given if isinstance(given, Mapping) else {"dist": given}
    if likelihood.get("dist") != "ordinal" or likelihood.get("levels") is not None:
        return dict(fields)
    return {**fields, "model": {**model, "likelihood": {**likelihood, "levels": levels}}}
