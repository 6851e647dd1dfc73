"""What datasets, models, jobs and fits have in common, and the two simplest of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar
from urllib.parse import quote

import numpy as np
import pandas as pd

from bnnd._display import Card
from bnnd._errors import BnndError, NotFoundError, pass_on
from bnnd._fields import ColumnFields
from bnnd._transport import Document, Request, Transport, as_json

if TYPE_CHECKING:
    import numpy.typing as npt
    from typing_extensions import Self, Unpack


class ResourceClient(Protocol):
    """The part of bnnd.Client that resources use."""

    _transport: Transport

    def _submit(self, data: Any, fields: Mapping[str, Any], reading: Mapping[str, Any]) -> Any: ...

    def _start_job(self, fields: Mapping[str, Any]) -> Any: ...

    def upload(self, *arguments: Any, **options: Any) -> Dataset: ...

    def import_fit(self, source: bytes) -> Any: ...


class Resource:
    """Something that the daemon keeps. Each field of its `document` is also an attribute."""

    _collection: ClassVar[str]
    _headline: ClassVar[tuple[str, ...]]  # the fields that repr shows

    id: str
    name: str | None
    created: str
    warnings: list[dict[str, str]]

    def __init__(self, client: ResourceClient, document: Document) -> None:
        self.client = client
        self.document = document

    def refresh(self) -> Self:
        """Reads it again from the daemon."""
        self.document = self._call("GET")
        return self

    def delete(self) -> None:
        self.client._transport.send(Request("DELETE", self._path, done_already=404))

    def _discard(self) -> None:
        """Deletes it if possible. It neither retries nor raises, so it is safe in cleanup code."""
        with suppress(BnndError):
            self.client._transport.send(Request("DELETE", self._path), retry_seconds=0)

    @property
    def _path(self) -> str:
        return f"/v1/{self._collection}/{self.id}"

    def _call(self, method: str, route: str = "", fields: Mapping[str, Any] | None = None) -> Any:
        body = None if fields is None else as_json(fields)
        return self.client._transport.json(Request(method, self._path + route, body=body))

    def _facts(self) -> Document:
        shown = {key: self.document.get(key) for key in ("name", *self._headline)}
        return {key: value for key, value in shown.items() if value is not None}

    def _card(self) -> Card:
        return Card(f"{type(self).__name__} {self.id}", self._facts(), self.warnings)

    def _repr_html_(self) -> str:
        return self._card().html()

    def __str__(self) -> str:
        return self._card().text()

    def __repr__(self) -> str:
        facts = "".join(f" {key}={value!r}" for key, value in self._facts().items())
        return f"<{type(self).__name__} {self.id}{facts}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Resource) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self.document})

    if not TYPE_CHECKING:  # so that a type checker knows only the declared fields

        def __getattr__(self, name):
            try:
                return self.__dict__["document"][name]
            except KeyError:
                raise AttributeError(f"This {type(self).__name__} has no {name!r}") from None


AnyResource = TypeVar("AnyResource", bound=Resource)


class Collection(Generic[AnyResource]):
    """The daemon's resources of one kind: iterate, newest first, or index by an id or a name."""

    def __init__(self, client: ResourceClient, kind: type[AnyResource]) -> None:
        self._client = client
        self._kind = kind
        self._path = f"/v1/{kind._collection}"

    def __getitem__(self, id_or_name: str | AnyResource) -> AnyResource:
        if not isinstance(ref := id_of(id_or_name), str):
            raise TypeError(f"Give an id or a name, not {ref!r}. list() makes a sequence of them.")
        if ref in ("", ".", ".."):  # which would change the path
            raise NotFoundError(f"Nothing has the name {ref!r}.", {"code": "not_found"})
        request = Request("GET", f"{self._path}/{quote(ref, safe='')}")
        return self._kind(self._client, self._client._transport.json(request))

    def __delitem__(self, id_or_name: str | AnyResource) -> None:
        self[id_or_name].delete()

    def __contains__(self, id_or_name: str | AnyResource) -> bool:
        return self.get(id_or_name) is not None

    def get(self, id_or_name: str | AnyResource) -> AnyResource | None:
        try:
            return self[id_or_name]
        except NotFoundError:
            return None

    def __iter__(self) -> Iterator[AnyResource]:
        after = None
        while True:
            page = self._client._transport.json(Request("GET", self._path, {"after": after}))
            for document in page["items"]:
                item = self._kind(self._client, document)
                try:
                    whole = item.refresh() if "omitted" in document else item
                except NotFoundError:  # it has just been deleted
                    continue
                yield whole
            if (after := page["next"]) is None:
                return

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return "[" + ",\n ".join(map(repr, self)) + "]"


class Dataset(Resource):
    """A table that the daemon has read. Many fits can share it."""

    _collection = "datasets"
    _headline = ("rows",)
    _orders: Mapping[str, list[Any]] = {}  # of the ordered Categoricals that were uploaded

    rows: int
    columns: list[Document]

    def _card(self) -> Card:
        columns = pd.DataFrame(self.columns).set_index("name").rename_axis(None)
        counts = [len(column["levels"] or ()) or "" for column in self.columns]
        return super()._card().with_tables({"Columns": columns.assign(levels=counts)})


class Model(Resource):
    """A network with its priors and its likelihood."""

    _collection = "models"
    _headline = ("hidden", "activation", "device")

    device: str
    device_bytes: int

    def to(self, device: str) -> Self:
        """Moves it to another device."""
        self.document = self._call("PATCH", fields={"device": device})
        return self

    def log_prob(
        self,
        dataset: Dataset | str,
        target: str | list[str],
        params: Mapping[str, npt.ArrayLike],
        **columns: Unpack[ColumnFields],
    ) -> tuple[float, dict[str, npt.NDArray[np.float64]]]:
        """The log joint at `params`, with all its constants, and its gradient by name."""
        fields = {"dataset": id_of(dataset), "target": target, "params": params, **columns}
        reply = self._call("POST", "/log_prob", fields)
        pass_on(reply["warnings"])
        gradient = {name: np.array(value, float) for name, value in reply["grad"].items()}
        return -np.inf if reply["log_prob"] is None else reply["log_prob"], gradient


def id_of(value: Any) -> Any:
    return value.id if isinstance(value, Resource) else value
