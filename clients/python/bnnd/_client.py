"""The connection to a daemon, and everything that makes a new resource on it."""

from __future__ import annotations

import math
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
import pandas as pd

from bnnd import _ordinal, _tables
from bnnd._errors import BnndError, pass_on
from bnnd._fields import ModelFields, ReaderOptions, split_reading
from bnnd._fits import Fit
from bnnd._jobs import Job
from bnnd._networks.importers import definition_for, is_network
from bnnd._resources import Collection, Dataset, Model, id_of
from bnnd._sweeps import Sweep
from bnnd._tables import Table
from bnnd._transport import Document, Request, Transport, as_json

if TYPE_CHECKING:
    import numpy.typing as npt
    from typing_extensions import Self, Unpack

Target: TypeAlias = "str | int | list[Any] | pd.Series[Any] | npt.NDArray[Any] | None"

# A module of PyTorch or Pyro, or an ONNX file.
Network: TypeAlias = "Callable[..., Any] | os.PathLike[str]"

DEFAULT_URL = "http://127.0.0.1:8750"
_STARTUP_SECONDS = 2  # how long `connect` waits for a daemon that may still be starting


class JobFields(ReaderOptions, total=False):
    """The keyword arguments of `Client.fit`. The others of this kind are in _fields."""

    features: Sequence[str]
    weights: str | npt.ArrayLike
    weights_are: str
    copies: str
    offset: str | npt.ArrayLike
    censored: str | npt.ArrayLike
    event: str | npt.ArrayLike
    time: str
    series: str
    model: Model | str | Mapping[str, Any] | Network
    name: str
    device: str | Sequence[str]
    tuning: Mapping[str, Any]
    executor: str
    method: str
    chains: int
    warmup: int
    draws: int
    options: Mapping[str, Any]
    seed: int
    max_seconds: float
    validate: bool | Mapping[str, Any]
    from_fit: Fit | str
    add: Dataset | str


class SweepFields(JobFields, total=False):
    by: str
    vary: Sequence[JobFields | Mapping[str, Any]]


def connect(
    url: str | None = None,
    *,
    token: str | None = None,
    verify: bool | str | os.PathLike[str] = True,
    retry_seconds: float = 60,
) -> Client:
    """Connects to a running daemon, and raises UnreachableError if there is none.

    url: by default $BNND_URL, or else http://127.0.0.1:8750.
    token: by default $BNND_TOKEN, or else what the file $BNND_TOKEN_FILE holds.
    verify: for https, the file of a certificate to trust in place of the usual authorities.
    retry_seconds: how long each later request is repeated while the daemon is away or busy.
    """
    client = _unchecked(url, verify, retry_seconds, token)
    client._transport.send(Request("GET", "/v1/limits"), min(retry_seconds, _STARTUP_SECONDS))
    return client


def _unchecked(
    url: str | None,
    verify: bool | str | os.PathLike[str],
    retry_seconds: float,
    token: str | None = None,
) -> Client:
    """Makes a client without contacting the daemon. Pickles refer to this function by name."""
    url = url or os.environ.get("BNND_URL") or DEFAULT_URL
    url = (url if "://" in url else f"http://{url}").rstrip("/")
    token = token or os.environ.get("BNND_TOKEN")
    if not token and (token_file := os.environ.get("BNND_TOKEN_FILE")):
        token = Path(token_file).read_text()
    trusted = verify if isinstance(verify, bool) else os.fspath(verify)
    return Client(Transport(url, token and token.strip(), trusted, retry_seconds))


class Client:
    """A daemon, as `connect` and `local` give it. Threads may share one."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self.datasets = Collection(self, Dataset)
        self.models = Collection(self, Model)
        self.jobs = Collection(self, Job)
        self.fits = Collection(self, Fit)

    @property
    def url(self) -> str:
        return self._transport.url

    # ---- Fitting ----

    def fit(
        self,
        data: Table | Dataset,
        target: Target = None,
        *,
        progress: bool | None = None,
        **fields: Unpack[JobFields],
    ) -> Fit:
        """Fits `data`, waits, and returns the fit. Ctrl-C cancels the job.

        target: a column's name, a list of names, or an array or Series of the values themselves.
        progress: whether to show a bar; by default, in a terminal or a notebook.
        fields: those of a job, such as model={"hidden": [20]}, method="nuts" or seed=1, and the
            options of `upload`, such as date_order="dmy". `model` may also be a module of PyTorch
            or Pyro, or an ONNX file's path.
        """
        return self.submit(data, target, **fields)._await_fit(progress)

    def sweep(
        self,
        data: Table | Dataset,
        target: Target = None,
        *,
        progress: bool | None = None,
        **fields: Unpack[SweepFields],
    ) -> Sweep:
        """Makes many fits at once, and waits. It takes what `fit` does, and one of these:

        by: a column, with a fit for each of its values.
        vary: a list of fields to override, such as [{"model": {"hidden": [8]}}, {}], with a fit
            for each. They are ranked on the same held-out rows.
        """
        if fields.get("by") is None and fields.get("vary") is None:
            raise TypeError("A sweep needs by=, a column, or vary=, a list of overrides.")
        return cast(Sweep, self.submit(data, target, **fields)._await_fit(progress))

    def submit(
        self, data: Table | Dataset, target: Target = None, **fields: Unpack[SweepFields]
    ) -> Job:
        """Starts what `fit` or `sweep` does, and returns at once."""
        row_shape = tuple(getattr(data, "shape", ()))[1:]
        if not isinstance(data, Dataset):
            data = _tables.load(data)

        columns = {"target": target} | {key: fields.get(key) for key in _COLUMN_FIELDS}
        for key, stem in _VALUE_FIELDS.items():
            if isinstance(data, pd.DataFrame):
                data, columns[key] = _tables.resolve(data, columns[key], stem)
            elif _tables.holds_values(columns[key]):
                raise TypeError(f"For a file or a Dataset, give the {key} by its column's name.")

        named = {key: _column_names(value) for key, value in columns.items()}
        for key in _ROW_FIELDS:
            if isinstance(names := named[key], list) and len(names) == 1:
                named[key] = names[0]

        if isinstance(data, pd.DataFrame):
            validate = fields.get("validate")
            grouped = validate.get("group_by") if isinstance(validate, Mapping) else None
            labels = [named["by"], named["series"], grouped, *fields.get("categorical", ())]
            data = _tables.as_labels(data, labels)

        levels = _ordinal.levels_of(data, named["target"])
        reading, rest = split_reading(_ordinal.with_levels({**fields, **named}, levels))
        if (variants := fields.get("vary")) is not None:
            rest["vary"] = [
                {key: id_of(value) for key, value in _ordinal.with_levels(own, levels).items()}
                for own in variants
            ]
        if rest["by"] is not None or variants is not None:
            rest["kind"] = "sweep"
        if any(is_network(own.get("model")) for own in [rest, *rest.get("vary", ())]):
            return self._submit_networks(data, rest, reading, row_shape)
        return self._submit(data, rest, reading)

    def _submit_networks(
        self,
        data: Table | Dataset,
        fields: Document,
        reading: Mapping[str, Any],
        row_shape: tuple[int, ...],
    ) -> Job:
        """Stores the table first, because a module is translated for the columns that it has."""
        variants = fields.get("vary", ())
        if fields.get("model") is not None and any(is_network(v.get("model")) for v in variants):
            raise TypeError("A module cannot override a model. Give each of vary= its own model.")
        if isinstance(data, Dataset):
            dataset = data
        else:
            dataset, reading = self.upload(data, **reading), {}

        try:
            for own in [*variants, fields]:
                if is_network(own.get("model")):
                    own["model"] = _translated({**fields, **own}, dataset, row_shape)
            return self._submit(dataset, fields, reading)
        except Exception:
            if dataset is not data:
                dataset._discard()
            raise

    def _submit(
        self, data: Table | Dataset, fields: Mapping[str, Any], reading: Mapping[str, Any]
    ) -> Job:
        if isinstance(data, Dataset) and reading:
            raise TypeError(f"A Dataset has been read already. Give {[*reading]} to upload().")
        given = {key: id_of(value) for key, value in fields.items() if value is not None}
        as_json(given)  # fails now, before the table is stored, if JSON cannot hold a field
        dataset = data if isinstance(data, Dataset) else self.upload(data, **reading)

        try:
            return self._start_job(given | {"dataset": dataset.id})
        except BnndError:
            if dataset is not data:
                dataset._discard()
            raise

    def _start_job(self, fields: Mapping[str, Any]) -> Job:
        request = _creation("/v1/jobs", as_json(fields))
        try:
            return Job(self, self._transport.json(request))
        except KeyboardInterrupt:
            # The daemon may have created the job already. Sending the request again with the same
            # Idempotency-Key returns that job, so that it can be cancelled.
            with suppress(BnndError):
                Job(self, self._transport.send(request, retry_seconds=0).json())._abandon()
            raise

    # ---- Other things to make ----

    def upload(
        self, data: Table, *, name: str | None = None, **options: Unpack[ReaderOptions]
    ) -> Dataset:
        """Stores a table, to fit it several times, or to say how it should be read."""
        table = _tables.load(data)
        if isinstance(table, pd.DataFrame) and "columns" in options:
            table = table.set_axis(list(options.pop("columns")), axis=1)

        upload = _tables.pack(table, with_types=True)
        query = {**upload.options, **options, "name": name}
        dataset = Dataset(self, self._transport.json(_creation("/v1/datasets", upload.body, query)))
        dataset._orders = _ordinal.orders_of(table)
        pass_on(dataset.warnings)
        return dataset

    def create_model(self, **fields: Unpack[ModelFields]) -> Model:
        """Stores a definition, and puts its priors on its device."""
        return Model(self, self._transport.json(_creation("/v1/models", as_json(fields))))

    def import_fit(self, source: str | os.PathLike[str] | bytes, *, name: str | None = None) -> Fit:
        """Adds a fit from what `Fit.export`, `Fit.to_bytes` or `bnnd fit` gave."""
        body = source if isinstance(source, bytes) else Path(source).expanduser()
        fit = Fit(self, self._transport.json(_creation("/v1/fits/import", body, {"name": name})))
        pass_on(note for note in fit.warnings if note["code"] == "name_kept")
        return fit

    # ---- The daemon itself ----

    def health(self) -> Document:
        """Its status, version and default device. Raises ServerError if it is unhealthy."""
        return dict(self.request("GET", "/v1/health"))

    def devices(self) -> list[Document]:
        """Every device, with the reason why any is unusable."""
        return list(self.request("GET", "/v1/devices")["items"])

    def limits(self) -> dict[str, int]:
        return dict(self.request("GET", "/v1/limits"))

    def openapi(self) -> Document:
        return dict(self.request("GET", "/v1/openapi.json"))

    def metrics(self) -> str:
        """In Prometheus's text format."""
        return str(self.request("GET", "/metrics"))

    def request(self, method: str, path: str, json: Any = None, **options: Any) -> Any:
        """Calls any route, such as those under /v2, with the token, retries and typed errors.

        Returns the reply's JSON, or else its text, or else its bytes.
        """
        body = None if json is None else as_json(json)
        key = uuid.uuid4().hex if method == "POST" else None
        reply = self._transport.send(Request(method, path, options, body, key))
        media_type = reply.headers.get("Content-Type", "")
        if media_type.startswith("application/json"):
            return reply.json()
        return reply.content.decode() if media_type.startswith("text/") else reply.content

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.url}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves the token out, since pickles get shared. Loading reads it from the environment."""
        return _unchecked, (self.url, self._transport.verify, self._transport.retry_seconds)


_ROW_FIELDS = ("weights", "offset", "censored", "event")  # each is one column, or its values
_COLUMN_FIELDS = ("features", *_ROW_FIELDS, "time", "series", "by")
# The fields that may hold values in place of a column's name, and the name that the column gets.
_VALUE_FIELDS = {"target": "y"} | {field: field for field in _ROW_FIELDS}


def _column_names(names: Any) -> str | list[str] | None:
    if pd.api.types.is_list_like(names):
        return [_tables.column_name(name) for name in names]
    return None if names is None else _tables.column_name(names)


def _translated(job: Mapping[str, Any], dataset: Dataset, row_shape: tuple[int, ...]) -> Document:
    """The definition of a job's network. Its features are all the columns with no other role."""
    names = {key: np.ravel(job.get(key) or []) for key in ("target", *_COLUMN_FIELDS)}
    features = len(names.pop("features")) or len(dataset.columns) - sum(map(len, names.values()))
    if features < 1 or len(names["target"]) == 0:
        raise TypeError("To fit a network, give a target, and a table with at least one feature.")

    shape = row_shape if row_shape and math.prod(row_shape) == features else (features,)
    return definition_for(job["model"], shape, len(names["target"]), dataset.rows)


def _creation(path: str, body: bytes | Path, options: Mapping[str, Any] | None = None) -> Request:
    return Request("POST", path, options or {}, body, key=uuid.uuid4().hex)
