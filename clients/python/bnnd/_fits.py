"""A posterior on the daemon: predicting with it, looking into it, and taking it elsewhere."""

from __future__ import annotations

import io
import itertools
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from bnnd import _predictions
from bnnd._decisions import Decisions
from bnnd._display import Card
from bnnd._errors import TooLargeError, needing_extra
from bnnd._fields import EvaluateOptions, PredictJobOptions, PredictOptions, split_reading
from bnnd._resources import Collection, Dataset, ResourceClient
from bnnd._tables import Loaded, Table
from bnnd._transport import Document, Request

if TYPE_CHECKING:
    import numpy.typing as npt
    from matplotlib.axes import Axes
    from typing_extensions import Self, Unpack

    from bnnd._jobs import Job
    from bnnd._networks.draws import Draw

_NAMES_SHOWN = 10
_MEMBER_FACTS = ("verdict", "rows", "fit")


class Fit(Decisions):
    """Draws from a posterior, with all that is needed to predict from them."""

    _collection = "fits"
    _headline = ("targets", "method", "rows")

    rows: int
    model: Document
    method: str
    chains: int
    draws: int
    seed: int
    device: str
    tuning: Document
    partial: bool
    diagnostics: Document
    validation: Document | None

    @property
    def verdict(self) -> str:
        """One of ok, warning and unreliable. `diagnostics["reasons"]` says why."""
        return str(self.diagnostics["verdict"])

    @property
    def likelihood(self) -> str:
        """Its name, such as student_t."""
        likelihood = self.model["likelihood"]
        return str(likelihood if isinstance(likelihood, str) else likelihood["dist"])

    @property
    def members(self) -> pd.DataFrame:
        """For the fit of a `by` sweep, a row for each group that it knows. Otherwise empty."""
        listed = pd.DataFrame(self.document.get("members"), columns=["key", *_MEMBER_FACTS])
        return listed.set_index("key").rename_axis(self.document.get("by"))

    # ---- Predicting ----

    def predict(self, data: Table | Dataset, **options: Unpack[PredictOptions]) -> pd.DataFrame:
        """A row for each of `data`, under its index.

        For a number y: y_mean, y_sd, y_sd_epistemic, y_sd_aleatoric, and y_lower and y_upper at
        `level` (0.9). For a class: y_label, y_probability_CLASS, y_entropy and
        y_mutual_information. Where `data` holds y, also y_log_density. The columns of `keep` come
        first.
        """
        if isinstance(data, Dataset):
            return self._predict_by_job(data, options)

        kept = self._kept(data, options)
        table = self._load(data, kept)
        try:
            frame = _predictions.frame_of(self._query("/predict", table, options))
        except TooLargeError as error:
            if error.code != "reply_too_large":
                raise
            frame = self._predict_by_job(table, options)

        if isinstance(table, pd.DataFrame):
            frame.index = table.index
        if isinstance(data, pd.DataFrame):
            for name in data.columns.intersection(kept):
                frame[name] = data[name].array  # with its own dtype, not as text
        return frame

    def submit(self, data: Table | Dataset, **options: Unpack[PredictJobOptions]) -> Job:
        """Starts predicting as a job, and returns at once. Its `result()` has the predictions."""
        reading, asked = split_reading(options)
        table = data if isinstance(data, Dataset) else self._load(data, self._kept(data, options))
        place = {key: asked.pop(key, None) for key in ("device", "executor")}
        fields = {"kind": "predict", "fit": self, "options": asked, **place}

        job: Job = self.client._submit(table, fields, reading)
        job._index = table.index if isinstance(table, pd.DataFrame) else None
        return job

    def evaluate(self, data: Table, **options: Unpack[EvaluateOptions]) -> dict[str, Document]:
        """Each target's scores, on a table that holds it."""
        return dict(self._query("/evaluate", self._load(data), options)["targets"])

    def _kept(self, data: Table, options: PredictOptions) -> list[str]:
        """The columns that must be sent, to come back beside the predictions."""
        asked = options.get("keep", ())
        identifiers = self.encoding.get("identifiers", ()) if options.get("identifiers") else ()
        present = [name for name in identifiers if name in getattr(data, "columns", ())]
        return [*([asked] if isinstance(asked, str) else asked), *present]

    def _predict_by_job(self, table: Loaded | Dataset, options: PredictOptions) -> pd.DataFrame:
        job = self.submit(table, **options)
        try:
            return job.wait().result()
        finally:
            job._discard()
            if not isinstance(table, Dataset):
                Dataset(self.client, {"id": job.document["dataset"]})._discard()

    def update(
        self, new_rows: Table | Dataset, *, progress: bool | None = None, **fields: Any
    ) -> Fit:
        """A new fit of this one's rows and `new_rows`, which goes on from its chains.

        fields: those of a job, such as name="today" or seed=1, and the options of `upload`.
        """
        if by := self.document.get("by"):
            fields |= {"kind": "sweep", "by": by}
        with self._stored(new_rows, fields) as added:
            asked = split_reading(fields)[1] | {"from_fit": self.id, "add": added}
            job: Job = self.client._start_job(asked)
        return job._await_fit(progress)

    # ---- Looking into it ----

    def summary(self) -> pd.DataFrame:
        """A row for each scalar parameter: mean, sd, q05, q95, rhat, ess_bulk and ess_tail.

        The first layer's weights are labelled by their input, as in "layer0.weight[0, age]".
        """
        reply, frames = self._call("GET", "/summary"), []
        for name, statistics in reply["parameters"].items():
            arrays = {key: np.array(values, float) for key, values in statistics.items()}
            axes: list[Sequence[object]] = [range(size) for size in arrays["mean"].shape]
            axes[-1] = reply["columns"].get(name, axes[-1])
            index = [f"{name}[{', '.join(map(str, at))}]" for at in itertools.product(*axes)]
            frames.append(pd.DataFrame({key: a.ravel() for key, a in arrays.items()}, index))
        return pd.concat(frames)

    def trace(self) -> pd.DataFrame:
        """By step: each chain's log density as lp_0, lp_1 and so on, or SVI's elbo."""
        reply = self._call("GET", "/trace")
        columns = {f"lp_{chain}": lp for chain, lp in enumerate(reply.get("lp", ()))}
        steps = pd.Index(reply["step"], name="step")
        return pd.DataFrame(columns or {"elbo": reply["elbo"]}, steps, dtype=float)

    def held_out(self) -> pd.DataFrame:
        """The validation's predictions of rows that it never saw, by their place in the table."""
        reply = self._call("GET", "/validation")
        columns = {
            f"{target}_{name}": values
            for target, answer in reply["targets"].items()
            for name, values in answer.items()
        }
        frame = pd.DataFrame(columns, pd.Index(reply["index"], name="row"))
        frame.attrs = {"fit": self.id, "level": reply["level"]}
        return frame

    def to_numpy(
        self, groups: Sequence[str] = (), *, seed: int | None = None, device: str | None = None
    ) -> dict[str, npt.NDArray[Any]]:
        """The draws, as posterior/NAME and sample_stats/NAME, each [chain, draw, ...].

        `groups` may add log_likelihood, posterior_predictive and observed_data, while the daemon
        holds the dataset.
        """
        options = {"groups": groups or None, "seed": seed, "device": device}
        content = self.client._transport.send(
            Request("GET", f"{self._path}/draws", options)
        ).content
        with np.load(io.BytesIO(content)) as arrays:
            return dict(arrays)

    def to_arviz(self, groups: Sequence[str] | None = None, *, seed: int | None = None) -> Any:
        """An InferenceData under ArviZ 0.x, and a DataTree under 1.x.

        By default it has all the `groups` of `to_numpy`, unless the dataset is gone or they would
        be very large.
        """
        with needing_extra("arviz"):
            from bnnd._arviz import convert
        return convert(self.document, self.likelihood, self.to_numpy, groups, seed)

    def state_dict(self, module: Any = None, *, draw: int = 0, chain: int = 0) -> dict[str, Any]:
        """One draw, for `load_state_dict` of the module that was fitted. Frozen weights are in it.

        The module then maps the table's own units to the target's: the fit's standardisation is
        folded into the first and last layers. Where those cannot hold it, use `to_torch`.
        module: supplies what a draw lacks, such as batch normalisation's running statistics.
        """
        return self._draw(chain, draw).state_dict(module)

    def to_torch(self, module: Any, *, draw: int = 0, chain: int = 0) -> Any:
        """A new module that predicts as one draw does, with a copy of `module` as its `network`."""
        return self._draw(chain, draw).to_torch(module)

    def _draw(self, chain: int, draw: int) -> Draw:
        with needing_extra("torch"):
            from bnnd._networks.draws import Draw

        if not (-self.chains <= chain < self.chains and -self.draws <= draw < self.draws):
            raise IndexError(f"The fit has {self.chains} chains of {self.draws} draws, from 0.")
        document, posterior = self._posterior
        return Draw(document, {name: each[chain, draw] for name, each in posterior.items()})

    @cached_property
    def _posterior(self) -> tuple[Document, dict[str, npt.NDArray[Any]]]:
        """The whole document, since a list's lacks the model's `values`, and the draws by name."""
        keys = ((key.partition("/"), array) for key, array in self.to_numpy().items())
        posterior = {name: array for (group, _, name), array in keys if group == "posterior"}
        return self._call("GET"), posterior

    def plot_intervals(
        self,
        data: Table | None = None,
        *,
        along: str | None = None,
        target: str | None = None,
        level: float | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Predictions with their intervals, against what was observed or `along` a column.

        Without `data` it shows the validation's held-out rows.
        """
        with needing_extra("plot"):
            from bnnd._plots import intervals
        return intervals(self, data, along, target, level, ax)

    def plot_trajectories(
        self,
        data: Table,
        *,
        target: str | None = None,
        condition: int | None = None,
        level: float = 0.9,
        ax: Axes | None = None,
    ) -> Axes:
        """A neural ODE's simulation of each series in `data`, with its band and what was observed.

        The targets of each series' first `condition` rows set its start.
        """
        with needing_extra("plot"):
            from bnnd._plots import trajectories
        return trajectories(self, data, target, condition, level, ax)

    def plot_calibration(
        self, data: Table | None = None, *, target: str | None = None, ax: Axes | None = None
    ) -> Axes:
        """How often intervals hold the truth, or labels are right, against how often they should.

        Without `data` it shows the validation's held-out rows.
        """
        with needing_extra("plot"):
            from bnnd._plots import calibration
        return calibration(self, data, target, ax)

    # ---- Keeping it ----

    def rename(self, name: str | None) -> Self:
        """Gives it a name. If another fit has that name, the name moves to this one."""
        self.document = self._call("PATCH", fields={"name": name})
        return self

    def to_bytes(self) -> bytes:
        """The whole fit, for `Client.import_fit`."""
        return self.client._transport.send(Request("GET", f"{self._path}/export")).content

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes it as one file, for `Client.import_fit` or `bnnd predict`."""
        Path(path).expanduser().write_bytes(self.to_bytes())

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.client, self.id, self.to_bytes())

    # ---- Showing it ----

    def _facts(self) -> Document:
        return super()._facts() | {"verdict": self.verdict}

    def _card(self) -> Card:
        model, hidden = self.model, self.model.get("hidden")
        if layers := model.get("layers"):
            listed = f"{len(layers)} layer{'s' * (len(layers) > 1)}"
            network = f"{listed}, {self.document['parameter_count']:,} parameters"
        else:
            network = f"hidden layers {hidden}, {model['activation']}" if hidden else "linear"
        if dynamics := model.get("dynamics"):
            states = len(self.targets) + dynamics["latent_states"]
            solver = dynamics["solver"]
            if "abstol" in dynamics:
                solver += f" (abstol {dynamics['abstol']:g}, reltol {dynamics['reltol']:g})"
            network = f"{states}-state neural ODE by {solver}, {network}"

        draws = f"{self.chains} × {self.draws:,} by {self.method} on {self.device}"
        facts = {
            "targets": f"{_listed(self.targets)} ({self.rows:,} rows)",
            "features": _listed(self.features) or "none",
            "model": f"{network}, {self.likelihood} likelihood",
            "draws": draws + (" (partial)" if self.partial else ""),
        }
        if by := self.document.get("by"):
            count = len(self.document["members"])
            facts["members"] = f"{count:,}, by {by}; the model and draws above are the largest's"

        title = f"{type(self).__name__} {self.id}" + (f" ({self.name})" if self.name else "")
        notes = [*self.diagnostics["reasons"], *self.warnings]
        return Card(title, facts, notes, self.verdict, _validation_tables(self.validation))


def _restore(client: ResourceClient, fit_id: str, content: bytes) -> Fit:
    """Unpickles a fit, importing it if the daemon lacks it. Pickles refer to this by name."""
    return Collection(client, Fit).get(fit_id) or cast(Fit, client.import_fit(content))


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _score_tables(scored: Document, rows_are: str) -> dict[str, pd.DataFrame]:
    tables = {}
    for target, own in scored["scores"].items():
        rows = {"this fit": flat_scores(own)}
        for name, baseline in scored["baselines"].items():
            rows[f"{name} baseline"] = flat_scores(baseline[target])
        tables[f"{target} on {own['rows']:,} {rows_are}"] = pd.DataFrame(rows, dtype=float).T
    return tables


def _validation_tables(validation: Document | None) -> dict[str, pd.DataFrame]:
    if not validation:
        return {}
    tables = _score_tables(validation, "held-out rows")
    if latest := validation.get("latest"):
        tables |= _score_tables(latest, f"latest rows by {latest['by']}")
    # A fit stored in format 1 has `relevance` but no `importance`.
    measure = "importance" if "importance" in validation else "relevance"
    ranked = pd.Series(validation[measure], dtype=float).nlargest(_NAMES_SHOWN)
    return tables | {"Features that matter most": ranked.to_frame(measure)}


def flat_scores(scores: Document) -> Document:
    flat = {name: value for name, value in scores.items() if name not in ("rows", "intervals")}
    for interval in scores.get("intervals", ()):
        if interval["level"] == 0.9:
            flat |= {"90% coverage": interval["coverage"], "90% width": interval["width"]}
    return flat
