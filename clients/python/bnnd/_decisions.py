"""The part of a fit that answers questions: totals, explanations, effects and what to try next."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from bnnd import _predictions, _tables
from bnnd._errors import needing_extra, pass_on
from bnnd._fields import OutcomeOptions, SuggestOptions, TotalOptions, split_reading
from bnnd._resources import Dataset, Resource
from bnnd._tables import Loaded, Table
from bnnd._transport import Document, Request

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from typing_extensions import Unpack


class Decisions(Resource):
    """The base of bnnd.Fit.

    Of two classes, the numbers are the second's, unless `class_` names one. Of more, each column
    ends in its class. `background` stands for the fitted rows, which are the default.
    """

    features: list[str]
    targets: list[str]
    encoding: Document

    def total(
        self, data: Table | Dataset, by: str | None = None, **options: Unpack[TotalOptions]
    ) -> pd.DataFrame:
        """The sum of the target over the rows, or the count of a class: y_mean, y_sd, y_lower and
        y_upper, for each value of `by`. The interval has the uncertainty that the rows share.
        """
        asked = _as_sent(options) | {"by": by}
        if isinstance(data, Dataset):
            reply = self._ask(Request("POST", f"{self._path}/total", asked | {"dataset": data.id}))
        else:
            reply = self._query("/total", self._load(data, [by] if by else []), asked)
        return _predictions.outcomes_of(
            reply, pd.Index(reply["groups"] if by else ["total"], name=by)
        )

    def explain(
        self,
        data: Table,
        background: Table | Dataset | None = None,
        **options: Unpack[OutcomeOptions],
    ) -> pd.DataFrame:
        """Each row's Shapley values: y_baseline and each y_contributions_FEATURE add up to y_mean.
        Each y_contributions_sd_FEATURE is a contribution's posterior sd.
        """
        table = self._load(data)
        with self._stored(background, options) as stored:
            reply = self._query("/explain", table, _as_sent(options) | {"background": stored})
        index = table.index if isinstance(table, pd.DataFrame) else pd.RangeIndex(reply["rows"])
        return _predictions.outcomes_of(reply, index)

    def effect(
        self,
        feature: str,
        background: Table | Dataset | None = None,
        **options: Unpack[OutcomeOptions],
    ) -> pd.DataFrame:
        """The mean prediction if every fitted row had each value of `feature`: y_mean, y_sd,
        y_lower and y_upper. The band is that of the mean, without noise.
        """
        with self._stored(background, options) as stored:
            asked = split_reading(_as_sent(options))[1] | {"feature": feature, "background": stored}
            reply = self._ask(Request("GET", f"{self._path}/effect", asked))
        return _predictions.outcomes_of(reply, pd.Index(self._typed(feature, reply["values"])))

    def suggest(
        self,
        goal: Literal["minimize", "maximize", "learn"],
        count: int = 1,
        *,
        candidates: Table | Dataset | None = None,
        background: Table | Dataset | None = None,
        **options: Unpack[SuggestOptions],
    ) -> pd.DataFrame:
        """Distinct rows to try next, with their predictions, the most promising first.

        bounds: by feature, (low, high), a list of levels, or one value (the fitted ones).
        candidates: a table to choose from instead. The chosen rows keep their index.
        """
        body = split_reading(_as_sent(options))[1] | {"goal": goal, "count": count}
        with ExitStack() as stack:
            for key, table in (("candidates", candidates), ("background", background)):
                body[key] = stack.enter_context(self._stored(table, options))
            reply = self._call("POST", "/suggest", body)
        pass_on(reply["warnings"])

        rows = {name: self._typed(name, values) for name, values in reply["columns"].items()}
        predicted = _predictions.frame_of(reply)
        frame = pd.DataFrame(rows).join(predicted)
        frame.attrs = predicted.attrs
        if isinstance(candidates, pd.DataFrame):
            frame.index = candidates.index[reply["index"]]
        elif candidates is not None:
            frame.index = pd.Index(reply["index"])
        return frame

    def plot_explanation(
        self,
        data: Table,
        row: int = 0,
        *,
        background: Table | Dataset | None = None,
        ax: Axes | None = None,
        **options: Unpack[OutcomeOptions],
    ) -> Axes:
        """The largest contributions to one row's prediction. `row` is its position in `data`."""
        with needing_extra("plot"):
            from bnnd._decision_plots import explanation

        table, values = self._load(data), {}
        if isinstance(table, pd.DataFrame):
            table, values, row = table.iloc[[row]], table.iloc[row].to_dict(), 0
        return explanation(self.explain(table, background, **options), row, values, ax)

    def plot_effect(
        self,
        feature: str,
        *,
        background: Table | Dataset | None = None,
        ax: Axes | None = None,
        **options: Unpack[OutcomeOptions],
    ) -> Axes:
        """What `effect` gives, with its band."""
        with needing_extra("plot"):
            from bnnd._decision_plots import effect

        is_category = self._type_of(feature) == "category"
        return effect(self.effect(feature, background, **options), is_category, ax)

    # ---- Tables, to the daemon and back ----

    def _type_of(self, feature: str) -> str | None:
        return next(
            (own["type"] for own in self.encoding["features"] if own["name"] == feature), None
        )

    def _typed(self, feature: str, values: list[Any]) -> pd.Series[Any]:
        series = pd.Series(values, name=feature)
        if self._type_of(feature) != "datetime":
            return series
        return series.map(lambda text: pd.Timestamp(text).tz_localize(None))

    def _load(self, data: Table, also: Sequence[str] = ()) -> Loaded:
        """Loads a table, and drops the columns that the fit does not read, to send less."""
        table = _tables.load(data, self.features)
        if not isinstance(table, pd.DataFrame) or not {*self.features, *also} <= set(table.columns):
            return table

        fields = ("weights", "offset", "censored", "event", "time", "series")
        roles = [self.document.get(field) for field in fields]
        read = [*self.features, *self.targets, *roles, *also]
        table = table.loc[:, table.columns.isin(read)]
        return self._with_labels(table)

    def _with_labels(self, table: pd.DataFrame) -> pd.DataFrame:
        labels = [own["name"] for own in self.encoding["features"] if own["type"] == "category"]
        return _tables.as_labels(table, [*labels, self.document.get("series")])

    @contextmanager
    def _stored(
        self, data: Table | Dataset | None, options: Mapping[str, Any]
    ) -> Iterator[str | None]:
        """The id of a dataset that holds `data` meanwhile."""
        if data is None or isinstance(data, Dataset):
            yield None if data is None else data.id
            return

        table = _tables.load(data, self.features)
        if isinstance(table, pd.DataFrame):
            table = self._with_labels(table)
        dataset = self.client.upload(table, **split_reading(options)[0])
        try:
            yield dataset.id
        finally:
            dataset._discard()

    def _query(self, route: str, table: Loaded, options: Mapping[str, Any]) -> Document:
        upload = _tables.pack(table, with_types=False)
        return self._ask(
            Request("POST", self._path + route, {**upload.options, **options}, upload.body)
        )

    def _ask(self, request: Request) -> Document:
        reply: Document = self.client._transport.json(request)
        pass_on(reply["warnings"])
        return reply


def _as_sent(options: Mapping[str, Any]) -> Document:
    sent = dict(options)
    if "class_" in sent:
        sent["class"] = _predictions.spelled(sent.pop("class_"))
    if bounds := sent.get("bounds"):
        sent["bounds"] = {name: _with_dates_as_text(own) for name, own in bounds.items()}
    return sent


def _with_dates_as_text(bound: Any) -> Any:
    if isinstance(bound, Mapping):
        return {key: _with_dates_as_text(value) for key, value in bound.items()}
    if pd.api.types.is_list_like(bound):
        return [_with_dates_as_text(value) for value in bound]
    return bound.isoformat() if hasattr(bound, "isoformat") else bound
