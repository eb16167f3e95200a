"""The monitor keeps the record of a cluster's state, and announces each change in it."""

from __future__ import annotations

import asyncio
import logging
import platform
from collections import deque
from time import thread_time
from typing import TYPE_CHECKING, Any

import dask
import distributed

from dask_coded import settings
from dask_coded.backups.workers.judging import FROZEN, HEALTHY, SLOW, WorkerPhase
from dask_coded.backups.workers.watchdog import name_of
from dask_coded.compat import dashboard
from dask_coded.compat.state import WorkerState, time
from dask_coded.errors import CodedError
from dask_coded.monitoring import html, metrics, stored, summary, survey
from dask_coded.monitoring.record import (
    BAD_STATES,
    BackupTotals,
    Change,
    Status,
    StoredStatus,
    Wait,
    WorkerStatus,
)
from dask_coded.monitoring.retirement import Retirement
from dask_coded.text import printable
from dask_coded.version import VERSION

if TYPE_CHECKING:
    from dask_coded.plugin.scheduler_plugin import CodedPlugin

# Dask shows this logger's lines wherever it shows the scheduler's own.
logger = logging.getLogger("distributed.scheduler.coded")

TOPIC = "coded"
_CHANGES = 20
_WORKERS_A_SECOND = 250  # a larger cluster is looked at less often than once a second
# Stored data is surveyed in these shares of the scheduler's time: at rest, and while it changes.
_RESTING_SHARE, _CHANGING_SHARE = 0.0003, 0.02
_RETIRING_SHARE = 0.02
_VERSIONS = {
    "dask-coded": VERSION,
    "dask": dask.__version__,
    "distributed": distributed.__version__,
    "python": platform.python_version(),
}


class Monitor:
    """The Monitor looks at the plugin's state until the plugin stops. It serves the web views."""

    def __init__(self, plugin: CodedPlugin) -> None:
        self._plugin, self._scheduler = plugin, plugin.scheduler
        self.retirement = Retirement(plugin, self._announce_retirement)
        self._workers: dict[str, WorkerStatus] = {}  # by address
        self._unusual: set[str] = set()  # the workers whose entries may have to change
        self._frozen: set[str] = set()
        self._backups, self._waits = BackupTotals(), tuple[Wait, ...]()
        self._stored: tuple[StoredStatus, ...] = ()
        self._changes: deque[Change] = deque(maxlen=_CHANGES)
        self._surveyed, self._survey_seconds, self._stored_outline = 0.0, 0.0, object()
        self._next_retirement, self._mistake = 0.0, ""
        self._last_round, self._pause, self._was_on_time = time(), 1.0, False
        self._soon: asyncio.Handle | None = None
        self._rounds = asyncio.create_task(self._run())
        given = {"monitor": self, "scheduler": self._scheduler}
        dashboard.add_page(self._scheduler, plugin.patches, TOPIC, html.Page, given)
        dashboard.add_metrics(self._scheduler, plugin.patches, lambda: metrics.text(self.status()))

    def status(self, *, fresh: bool = False) -> Status:
        """Return the record as it was last seen, or after a look at everything if ``fresh``."""
        if fresh or not self._surveyed:
            self._surveyed = 0.0
            self._look()
        return Status(
            time=time(),
            protects_all=self._plugin.protects_all,
            workers=tuple(self._workers.values()),
            backups=self._backups,
            waits=self._waits,
            stored=self._stored,
            retired=self.retirement.count,
            changes=tuple(self._changes),
            versions=_VERSIONS,
        )

    def look_soon(self) -> None:
        """Look at the workers once Dask is at rest, so that even a brief change is announced."""
        if self._soon is None and not self._rounds.done():
            self._soon = asyncio.get_running_loop().call_soon(self._look_after_change)

    def stop(self) -> None:
        self._rounds.cancel()
        self.retirement.stop()
        if self._soon:
            self._soon.cancel()

    async def _run(self) -> None:
        while True:
            self._pause = max(1, len(self._scheduler.workers) / _WORKERS_A_SECOND)
            await asyncio.sleep(self._pause)
            self._was_on_time = time() < self._last_round + 2 * self._pause
            self._last_round = time()
            with self._plugin.contained(victims=()):
                self._look()
                await self._act()

    async def _act(self) -> None:
        """Do what an operator has asked for: watch bad workers between jobs, and retire them."""
        plugin, began = self._plugin, thread_time()
        if plugin.is_preloaded and len(plugin.attachments.ready) < len(self._workers):
            plugin.attachments.attach()
        try:
            is_asked = settings.retire_after() is not None or plugin.is_preloaded
            if is_asked and any(self._workers[x].state in BAD_STATES for x in self._unusual):
                plugin.wake()
            if time() >= self._next_retirement:
                await self.retirement.review()
                self._next_retirement = time() + (thread_time() - began) / _RETIRING_SHARE
        except CodedError as error:
            if self._mistake != str(error):
                self._mistake = str(error)
                self._announce("setting", f"{error} Until then none is retired.", is_bad=True)

    def _look_after_change(self) -> None:
        self._soon = None
        with self._plugin.contained(victims=()):
            self._look_at_workers(time())

    def _look(self) -> None:
        self._look_at_workers(time())
        self._look_at_jobs()
        self._look_at_stored_data()

    def _look_at_workers(self, now: float) -> None:
        """Only new workers, and those that are or were unusual, cost more than a glance."""
        plugin, present = self._plugin, self._scheduler.workers
        self.retirement.follow(now)
        is_on_time = self._was_on_time and now < self._last_round + 2 * self._pause
        trusts_clock = is_on_time or self._frozen == present.keys()
        phases = survey.troubles(plugin, now, trust_clock=trusts_clock)
        notes = {
            ws.address: f"It cannot run coded tasks or backups: {printable(error)}."
            for ws, error in plugin.attachments.refused.items()
        } | self.retirement.notes
        for address in self._workers.keys() - present.keys():
            gone = self._workers.pop(address)
            self._announce_worker(gone, "gone", f"The worker {gone.label} has left.")
        unusual = {*phases, *notes, *plugin.journal.held_up} & present.keys()
        for address in unusual | self._unusual | (present.keys() - self._workers.keys()):
            if ws := present.get(address):
                self._update(ws, phases.get(address, HEALTHY), notes.get(address, ""), now)
        self._unusual = unusual
        self._frozen = {address for address, phase in phases.items() if phase is FROZEN}

    def _update(self, ws: WorkerState, phase: WorkerPhase, note: str, now: float) -> None:
        state, old = phase.name.lower(), self._workers.get(ws.address)
        backups = self._plugin.journal.held_up[ws.address]
        if old and (old.state, old.note, old.backups) == (state, note, backups):
            return
        since = min(now, ws.last_seen) if phase is FROZEN else now
        since = old.since if old and old.state == state else since
        new = WorkerStatus(printable(ws.name), ws.address, ws.host, state, since, backups, note)
        self._workers[ws.address] = new
        if state != (old.state if old else "healthy"):
            message = f"The worker {new.label} is {summary.EXPLANATIONS[state]}."
            is_brief = {state, old.state if old else "healthy"} == {"late", "healthy"}
            self._announce_worker(new, state, message, is_brief=is_brief)
        if note and note != (old.note if old else ""):
            self._announce_worker(new, state, f"The worker {new.label} is {state}. {note}")

    def _look_at_jobs(self) -> None:
        before, self._backups = self._backups, survey.backups(self._plugin)
        if self._backups != before:
            self._announce("backups", summary.backups(self._backups), **vars(self._backups))
        known = {(each.client, each.worker, each.function): each for each in self._waits}
        self._waits = survey.waits(self._plugin)
        for wait in self._waits:
            if not known.pop((wait.client, wait.worker, wait.function), None):
                message = (
                    f"A job of {wait.client} waits for the worker {wait.worker}: "
                    f"`{wait.function}` {wait.reason}, and so cannot run again."
                )
                self._announce("wait", message, is_bad=True, **vars(wait))
        for wait in known.values():
            message = f"A job of {wait.client} no longer waits for the worker {wait.worker}."
            self._announce("wait-ended", message, **vars(wait))

    def _look_at_stored_data(self) -> None:
        """A survey visits every chunk, so it is made more rarely the longer it takes."""
        keeper, any_k = self._plugin.keeper, self._plugin.any_k
        outline = self._frozen, len(self._workers), len(keeper.chunks), len(any_k.shards.chunks)
        is_changing = outline != self._stored_outline or any(
            each.missing or each.state == "storing" for each in self._stored
        )
        is_changing = is_changing or keeper.is_busy or any_k.moves.is_busy
        share = _CHANGING_SHARE if is_changing else _RESTING_SHARE
        if time() < self._surveyed + self._survey_seconds / share:
            return
        began, before = thread_time(), {each.name: each for each in self._stored}
        self._stored = stored.collections(self._plugin, self._frozen)
        self._surveyed, self._survey_seconds = time(), thread_time() - began
        self._stored_outline = outline
        for new in self._stored:
            old = before.pop(new.name, None)
            is_same = old and (old.state, old.can_lose) == (new.state, new.can_lose)
            if not is_same and new.state != "storing":
                message = f"The stored data {new.name} is {summary.condition(new)}."
                self._announce("stored", message, is_bad=new.is_at_risk, **vars(new))
        for name in before:
            self._announce("released", f"The data {name} is no longer stored.", name=name)

    def _announce_retirement(self, ws: WorkerState) -> None:
        state = "slow" if self._plugin.watchdog.phase(ws) is SLOW else "frozen"
        sequel = "Its nanny will start a new one" if ws.nanny else "It has no nanny to restart it"
        message = f"Retiring the worker {name_of(ws)}, which has stayed {state}. {sequel}."
        self._announce("retire", message, is_bad=True, name=printable(ws.name), address=ws.address)

    def _announce_worker(
        self, worker: WorkerStatus, state: str, message: str, *, is_brief: bool = False
    ) -> None:
        facts = {"name": worker.name, "address": worker.address, "state": state}
        self._announce("worker", message, is_bad=state in BAD_STATES, is_brief=is_brief, **facts)

    def _announce(
        self,
        action: str,
        message: str,
        *,
        is_bad: bool = False,
        is_brief: bool = False,
        **facts: Any,
    ) -> None:
        """Give a change a log line and an event. Only an operator's cluster logs warnings."""
        is_warning = is_bad and (self._plugin.is_preloaded or action in ("retire", "setting"))
        logger.log(logging.WARNING if is_warning else logging.INFO, "%s", message)
        self._scheduler.log_event(TOPIC, {"action": action, "message": message, **facts})
        if not is_brief and action != "backups":  # those would crowd out the rest
            self._changes.append(Change(time(), message))
