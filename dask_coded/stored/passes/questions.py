"""Put a `Question` to the workers that hold the shards, and take the first answers that suffice."""

from __future__ import annotations

import asyncio
import functools
import itertools
import uuid
from collections.abc import Callable, Coroutine, Hashable, Sequence
from typing import Any

from distributed import Scheduler
from distributed.metrics import time
from distributed.scheduler import WorkerState

from dask_coded.backups.journal import Job, Journal, Run, token_of
from dask_coded.backups.roles import Question
from dask_coded.backups.workers.attachments import Greetings
from dask_coded.backups.workers.watchdog import Watchdog
from dask_coded.compat import cluster
from dask_coded.compat.edits import sent_with
from dask_coded.matmul.any_k.tile_state import Progress, Prospect
from dask_coded.stored.passes.question import Ask, Round

Answers = dict[int, bytes]  # by slot

_LOOK_SECONDS = 0.02
_KINDS = 64


class Questions:
    def __init__(
        self, scheduler: Scheduler, watchdog: Watchdog, greetings: Greetings, journal: Journal
    ) -> None:
        self._scheduler, self._watchdog = scheduler, watchdog
        self._greetings, self._journal = greetings, journal
        self.calls: set[asyncio.Task[Any]] = set()
        self._usual: dict[Hashable, float] = {}  # the seconds of the last answer of each kind
        self._turns = itertools.count()
        self._last_asked: dict[WorkerState, float] = {}

    def note_use(self, ws: WorkerState, now: float) -> None:
        self._last_asked[ws] = now

    def workers_in_use(self) -> int:
        """Return how many workers hold data that is being asked about, as by a solver's loop."""
        since = time() - self._watchdog.limits.grace
        self._last_asked = {ws: when for ws, when in self._last_asked.items() if when > since}
        return len(self._last_asked)

    async def ask(
        self, questions: Sequence[Question], wake: Callable[[], bool]
    ) -> list[Any] | None:
        """None if any cannot be answered now. Tasks then wait, heal or fail, as is right."""
        first = self._scheduler.tasks.get(questions[0].keys[0][0])
        if first and first.resource_restrictions:  # only tasks wait for a resource
            return None
        name = f"coded-multiply-{uuid.uuid4().hex}"
        job = self._journal.job((name,), time())
        job.stored, job.outline = (
            questions[0].keys[0][0][0],
            "none; the workers were asked directly",
        )
        asked = (self._ask(each, job, (name, index), wake) for index, each in enumerate(questions))
        answers = await asyncio.gather(*asked)
        if None in answers:
            self._journal.forget(token_of(name))
            return None
        return answers

    def close(self) -> None:
        for call in self.calls:
            call.cancel()

    async def _ask(
        self, question: Question, job: Job, key: tuple[Any, ...], wake: Callable[[], bool]
    ) -> Answers | None:
        round_ = Round(question.quorum, question.is_joint, question.spares, next(self._turns))
        kind, watchdog = (job.stored, question.is_joint, len(question.call)), self._watchdog
        calls: dict[Ask, tuple[WorkerState, asyncio.Task[Any]]] = {}
        failed: set[int] = set()
        while wake():
            now = time()
            for ask, (_, call) in calls.items():
                if call.done() and (call.cancelled() or call.result() is None):
                    failed.add(ask.slot)
                elif call.done():
                    round_.answered.setdefault(ask, now - round_.asked[ask])
            for ask in round_.late(now, watchdog.limits.patience, self._usual.get(kind)):
                if ask.slot not in failed:
                    watchdog.answer_is_late(*calls[ask])
            holders = {slot: self._holder(keys) for slot, keys in enumerate(question.keys)}
            cluster.keep_awake(self._scheduler)
            for ws in filter(None, holders.values()):
                self.note_use(ws, now)
            prospects = {
                slot: self._prospect(ws, question.keys[slot], round_.progress(slot))
                for slot, ws in holders.items()
                if ws and slot not in failed
            }
            if used := round_.result(prospects):
                self._remember(kind, round_.answered[used[0]])
                _record(job, key, round_, calls, used)
                return {ask.slot: calls[ask][1].result()[0] for ask in used}
            if (asks := round_.review(prospects, now)) is None:
                return None
            job.counts["backups" if calls else "started"] += len(asks)
            for ask in asks:
                ws = holders[ask.slot]
                calls[ask] = ws, self._call(ws, question.call, question.keys[ask.slot], *ask)
            pending = [call for _, call in calls.values() if not call.done()]
            if not pending:
                return None
            await asyncio.wait(pending, timeout=_LOOK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        return None

    def _holder(self, keys: Sequence[Any]) -> WorkerState | None:
        """The best worker that has all these."""
        tasks = map(self._scheduler.tasks.get, keys)
        holders = functools.reduce(set.intersection, ((ts and ts.who_has) or set() for ts in tasks))
        return min(holders & self._greetings.ready.keys(), key=self._watchdog.phase, default=None)

    def _prospect(self, ws: WorkerState, keys: Sequence[Any], progress: Progress) -> Prospect:
        drift = max(sent_with(self._scheduler.tasks[key])[1] for key in keys)
        return Prospect(self._watchdog.standing(ws), progress, drift=drift)

    def _call(self, ws: WorkerState, *arguments: Any) -> asyncio.Task[Any]:
        return self.start(cluster.answer_of(self._scheduler, ws, *arguments))

    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Run this until it ends, or the plugin does."""
        call = asyncio.create_task(work)
        self.calls.add(call)
        call.add_done_callback(self.calls.discard)
        return call

    def _remember(self, kind: Hashable, seconds: float) -> None:
        if kind not in self._usual and len(self._usual) == _KINDS:
            del self._usual[next(iter(self._usual))]
        self._usual[kind] = seconds


def _record(
    job: Job,
    key: tuple[Any, ...],
    round_: Round,
    calls: dict[Ask, tuple[WorkerState, asyncio.Task[Any]]],
    used: Sequence[Ask],
) -> None:
    job.counts["used"] += len(used)
    for number, (ask, (ws, call)) in enumerate(calls.items()):
        run = Run((*key, number), ws.address, round_.asked[ask], time(), "abandoned", True)
        if ask in round_.answered:
            stop, outcome = run.start + round_.answered[ask], "used" if ask in used else "done"
            run = run._replace(start=stop - call.result()[1], stop=stop, outcome=outcome)
        job.record(run)
