"""Turns the daemon's predictions and decisions into frames, with the column names of its CSV."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bnnd._transport import Document

_SINGULAR = {"quantiles": "quantile", "samples": "sample", "mean_samples": "mean_sample"}
_SAMPLED = ("samples", "mean_samples")  # [sample][row], where the others are [row]


def frame_of(reply: Document) -> pd.DataFrame:
    columns: dict[str, Any] = dict(reply.get("kept", {}))
    for target, answer in reply["targets"].items():
        for name, values in _columns(answer, reply.get("quantile_levels", ())):
            columns[f"{target}_{name}"] = values
    columns["out_of_range"] = np.array(reply["out_of_range"], bool)

    frame = pd.DataFrame(columns, copy=False)
    frame.attrs = {key: reply[key] for key in ("fit", "level", "seed") if key in reply}
    return frame


def outcomes_of(reply: Document, index: "pd.Index[Any]") -> pd.DataFrame:
    """A total, an explanation or an effect. `attrs["outcomes"]` gives, for each target, the class
    that each ending of its columns' names stands for."""
    columns: dict[str, Any] = {}
    outcomes, features = {}, []
    for target, answer in reply["targets"].items():
        classes = answer.get("classes", ())
        labels = {f"_{spelled(label)}": label for label in classes} or {"": answer.get("class")}
        outcomes[target], features = labels, list(answer.get("contributions", ()))
        for name, values in _flat(answer):
            array = np.broadcast_to(
                np.array(values, float).reshape(-1, len(labels)), (len(index), len(labels))
            )
            columns |= {
                f"{target}_{name}{end}": own for end, own in zip(labels, array.T, strict=True)
            }

    frame = pd.DataFrame(columns, index)
    frame.attrs = {key: reply[key] for key in ("fit", "level", "exact") if key in reply}
    frame.attrs |= {"outcomes": outcomes, "features": features}
    return frame


def _flat(answer: Document) -> Iterator[tuple[str, Any]]:
    """Each quantity, with one that is given by feature as one for each."""
    for quantity, values in answer.items():
        if isinstance(values, dict):
            yield from ((f"{quantity}_{feature}", own) for feature, own in values.items())
        elif quantity not in ("class", "classes"):
            yield quantity, values


def spelled(label: Any) -> str:
    """A class or a quantile, as it stands in a column's name."""
    if isinstance(label, float):
        return np.format_float_positional(label, trim="-")
    return str(label).lower() if isinstance(label, bool) else str(label)


def _columns(answer: Document, quantiles: Sequence[float]) -> Iterator[tuple[str, Any]]:
    classes = answer.get("classes", ())
    for quantity, values in _flat(answer):
        stem = _SINGULAR.get(quantity, quantity)
        blocks = {stem: values}
        if quantity in _SAMPLED:
            blocks = {f"{stem}_{i}": sample for i, sample in enumerate(values)}
        for name, block in blocks.items():
            if quantity == "label" or (quantity == "samples" and "mean" not in answer):
                yield name, pd.Series(block)
                continue
            array = np.array(block, bool if quantity == "plausible" else float)
            if array.ndim == 1:
                yield name, array
            else:
                labels = quantiles if quantity == "quantiles" else classes
                for label, column in zip(labels, array.T, strict=True):
                    yield f"{name}_{spelled(label)}", column
