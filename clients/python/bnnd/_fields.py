"""The keyword arguments that are passed on to the daemon, for editors and type checkers.

The daemon does the checking, so a newer daemon's fields work without being listed here.
The fields of a job are in _client, because they can refer to a Fit or a Model.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

Distribution = str | Mapping[str, Any]


class ReaderOptions(TypedDict, total=False):
    """How to read a table, where what the daemon detects is wrong."""

    delimiter: str
    decimal: str
    header: bool | int
    date_order: str
    missing: Sequence[str]
    categorical: Sequence[str]
    numeric: Sequence[str]
    datetime: Sequence[str]
    columns: Sequence[str]
    letter_case: str
    encoding: str
    sheet: str | int
    century: int


class ModelFields(TypedDict, total=False):
    name: str
    device: str
    hidden: Sequence[int] | str
    layers: Sequence[str | Mapping[str, Any]]
    input_shape: Sequence[int]
    output_layer: bool
    embeddings: Mapping[str, int]
    values: Mapping[str, Any]
    frozen: Sequence[str]
    activation: str
    bias: bool
    likelihood: Distribution
    prior: Distribution
    priors: Mapping[str, Distribution]
    noise: Distribution
    standardize: bool
    dynamics: Mapping[str, Any]


class ColumnFields(TypedDict, total=False):
    features: Sequence[str]
    weights: str
    weights_are: str
    copies: str
    offset: str
    censored: str
    event: str
    time: str
    series: str


class EvaluateOptions(ReaderOptions, total=False):
    level: float
    conformal: bool
    device: str
    condition: int
    threshold: float


class PredictOptions(EvaluateOptions, total=False):
    quantiles: Sequence[float]
    samples: int
    seed: int
    keep: Sequence[str]
    identifiers: bool
    gradient: bool


class PredictJobOptions(PredictOptions, total=False):
    executor: str


class OutcomeOptions(ReaderOptions, total=False):
    level: float
    device: str
    target: str
    class_: Any


class TotalOptions(OutcomeOptions, total=False):
    seed: int
    condition: int
    background: str


class SuggestOptions(OutcomeOptions, total=False):
    bounds: Mapping[str, Any]
    seed: int


def split_reading(fields: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The reader's options among `fields`, and the rest."""
    reading = {key: fields[key] for key in ReaderOptions.__optional_keys__ if key in fields}
    return reading, {key: value for key, value in fields.items() if key not in reading}
