"""A job on the daemon: following it, stopping it, and collecting what it made."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from bnnd._display import Card, progress_bar
from bnnd._errors import BnndError, pass_on
from bnnd._fits import Fit
from bnnd._predictions import frame_of
from bnnd._resources import Collection, Resource
from bnnd._sweeps import Sweep, members_table
from bnnd._transport import Document, Request

if TYPE_CHECKING:
    from typing_extensions import Self

_SILENCE_SECONDS = 60  # the event stream is reopened after four missed heartbeats
_RECONNECT_SECONDS = 0.1
_POLL_SECONDS = 0.5
_PAGE_VALUES = 2_000_000


class JobError(BnndError):
    """A job ended without succeeding. `job.resume()` continues it."""

    job: Job


class JobFailedError(JobError):
    """The job failed."""


class JobCancelledError(JobError):
    """The job was cancelled. `job.fit` has its draws so far, if it had any."""


class Job(Resource):
    """Work that the daemon does, whether or not this process lives to see it end."""

    _collection = "jobs"
    _headline = ("kind", "state", "device")

    kind: str
    state: str
    device: str | list[str]
    device_reason: str | None
    tuning: Document
    seed: int
    progress: Document
    stats: Document
    error: Document | None
    _index: pd.Index[Any] | None = None  # a predict job's result gets the index of its input

    @property
    def done(self) -> bool:
        """Whether it had ended when it was last read."""
        return self.document["finished"] is not None

    @property
    def fit(self) -> Fit | None:
        """Its fit, once there is one. That of a sweep which has succeeded is a `Sweep`."""
        if self.kind == "sweep" and self.state == "succeeded":
            return Sweep._of(self)
        fit_id = self.document["fit"]
        return Collection(self.client, Fit)[fit_id] if fit_id else None

    def events(self) -> Iterator[Self]:
        """Yields this job, brought up to date, whenever it changes, until it has ended."""
        while True:
            for document in self.client._transport.events(f"{self._path}/events", _SILENCE_SECONDS):
                self.document = document
                yield self
                if self.done:
                    return
            time.sleep(_RECONNECT_SECONDS)

    def wait(
        self,
        timeout: float | None = None,
        *,
        progress: bool | None = None,
        cancel_on_interrupt: bool = True,
    ) -> Self:
        """Returns when the job has succeeded, or raises JobFailedError or JobCancelledError.

        After `timeout` seconds it raises TimeoutError, and the job goes on. Ctrl-C cancels the
        job. A bar shows the progress in a terminal or a notebook, unless `progress` says otherwise.
        """
        try:
            with progress_bar(progress) as show:
                for _ in self.events() if timeout is None else self._polls(timeout):
                    show(self.progress)
        except KeyboardInterrupt:
            if cancel_on_interrupt:
                self._abandon()
            raise

        if self.state != "succeeded":
            raise self._failure()
        return self

    def cancel(self) -> Self:
        """Stops it. Its draws so far are kept, as a fit marked `partial`."""
        self.document = self._call("POST", "/cancel")
        if not self.done:  # it is still saving that fit
            for _ in self._polls(float("inf")):
                pass
        return self

    def resume(self) -> Self:
        """Continues it after it was cancelled or failed."""
        self.client._transport.send(Request("POST", f"{self._path}/resume", done_already=409))
        return self.refresh()

    def result(self) -> pd.DataFrame:
        """A sweep's members as they stand, or the predictions of a job from `Fit.submit`."""
        if self.kind == "sweep":
            return members_table(self, self._call("GET", "/result")["items"])

        pages, offset, limit = [], 0, None
        while offset is not None:
            request = Request("GET", f"{self._path}/result", {"offset": offset, "limit": limit})
            reply = self.client._transport.json(request)
            pages.append(frame_of(reply))
            offset, limit = reply["next"], max(_PAGE_VALUES // pages[0].shape[1], 1)

        pass_on(reply["warnings"])
        frame = pd.concat(pages, ignore_index=True)
        return frame if self._index is None else frame.set_axis(self._index)

    def _await_fit(self, progress: bool | None) -> Fit:
        fit = cast(Fit, self.wait(progress=progress).fit)
        pass_on(self.warnings)
        if fit.verdict != "ok":
            pass_on(fit.diagnostics["reasons"])
        return fit

    def _polls(self, timeout: float) -> Iterator[Self]:
        deadline = time.monotonic() + timeout
        while True:
            left = max(deadline - time.monotonic(), 0)
            request = Request("GET", self._path, {"wait": f"{min(left, _POLL_SECONDS):.3f}"})
            self.document = self.client._transport.json(request)
            yield self
            if self.done:
                return
            if left == 0:
                raise TimeoutError(f"Job {self.id} is still {self.state} after {timeout:g} s.")

    def _abandon(self) -> None:
        """Cancels it after Ctrl-C, giving up quickly if the daemon does not answer."""
        with suppress(BnndError):
            request = Request("POST", f"{self._path}/cancel")
            self.document = self.client._transport.send(request, retry_seconds=2).json()

    def _failure(self) -> JobError:
        failure: JobError
        if self.error:
            failure = JobFailedError(self.error["message"], self.error)
        else:
            message = f"Job {self.id} was cancelled. Its resume() continues it."
            failure = JobCancelledError(message, {"code": "job_cancelled"})
        failure.job = self
        return failure

    def _card(self) -> Card:
        progress = f"{self.progress['fraction']:.0%} ({self.progress['phase']})"
        notes = [*([self.error] if self.error else []), *self.warnings]
        return Card(f"Job {self.id}", self._facts() | {"progress": progress}, notes)
