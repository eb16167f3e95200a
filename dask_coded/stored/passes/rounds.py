"""Multiply stored chunks without tasks: ask each worker once, and add up the answers.

A late worker's share is recovered from mixtures, where there are any and they are accurate enough.
If it stays late, its chunks get second copies, and the next pass asks their workers instead.
"""

from __future__ import annotations

import asyncio
import functools
import pickle
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Coroutine, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from dask.typing import Key
from distributed import Scheduler

from dask_coded.backups.journal import Origin, Run, token_of
from dask_coded.backups.workers.judging import FROZEN, LATE, SLOW, pace, typical
from dask_coded.compat import cluster
from dask_coded.compat.edits import ACTIVE
from dask_coded.compat.state import TaskState, WorkerState, time
from dask_coded.plugin.installation import plugin_keeping
from dask_coded.plugin.scheduler_plugin import CodedPlugin
from dask_coded.stored.passes import recovery

_LOOK_SECONDS = 0.02
# What one call reads. Less would waste a thread, and more might load too much spilled data.
_LEAST_BYTES, _MOST_BYTES = 2**23, 2**27

Sums = dict[int, np.ndarray]  # by the number of their output


class Term(NamedTuple):
    """One chunk's product with a piece of the operand, and the output that it is added to."""

    key: Key
    operand: np.ndarray
    output: int = 0
    beside: tuple[Key, ...] = ()  # other results that it reads, on the chunk's worker


class Pass(NamedTuple):
    """The sums of ``multiply(chunk, *beside, operand)`` over some terms.

    Only a plain product may be recovered from mixtures, and then has a ``tol``. It sums along the
    chunk's rows, or ``across`` them.
    """

    terms: Sequence[Term]
    multiply: Callable[..., np.ndarray]
    across: bool = False
    tol: float | None = None
    origin: Origin = Origin()


async def run(request: Pass, scheduler: Scheduler, may_wait: bool) -> Sums | None:
    """Answer a client with the sums of a pass, or with None if only tasks can get them.

    ``may_wait`` is false if the client shares the scheduler's event loop.
    """
    plugin = plugin_keeping(scheduler, [term.key for term in request.terms])
    return await Round(plugin, request).run() if plugin and may_wait else None


def keys_of(terms: Sequence[Term]) -> list[Key]:
    """Return the keys of the values that `summed` takes for these terms."""
    return [key for term in terms for key in (term.key, *term.beside)]


def summed(multiply: Callable[..., np.ndarray], terms: Sequence[Term], *values: Any) -> Sums:
    """Return the sums of these terms, on the worker that has their values."""
    by_key = dict(zip(keys_of(terms), values))
    return _added(
        (term.output, multiply(*(by_key[key] for key in keys_of([term])), term.operand))
        for term in terms
    )


@np.errstate(invalid="ignore", over="ignore")
def _added(products: Iterator[tuple[int, np.ndarray]]) -> Sums:
    sums: Sums = {}
    for output, product in products:
        sums[output] = sums[output] + product if output in sums else product
    return sums


@dataclass(eq=False)
class _Call:
    """A request for some terms, by their numbers."""

    terms: frozenset[int]
    worker: WorkerState | None  # None for a recovery from mixtures
    sent: float
    answer: asyncio.Task[tuple[Sums, float] | None]


class Round:
    """One pass, from the first calls until every term is in."""

    def __init__(self, plugin: CodedPlugin, request: Pass) -> None:
        self._plugin, self._watchdog, self._request = plugin, plugin.watchdog, request
        self._tasks = [plugin.scheduler.tasks.get(term.key) for term in request.terms]
        self._held = Counter(ws for ts in self._tasks if ts for ws in ts.who_has or ())
        self._missing = set(range(len(request.terms)))
        self._calls: list[_Call] = []  # that may yet be of use
        self._used: list[tuple[int, Sums]] = []
        self._seconds: list[float] = []  # of the answers so far
        self._refused: set[tuple[WorkerState, int]] = set()
        self._recovering: set[int] = set()  # terms for which mixtures have been tried
        self._healthy: set[WorkerState] = set()  # open recoveries may count on these
        self._name = f"coded-multiply-{uuid.uuid4().hex}"

    async def run(self) -> Sums | None:
        """Return the sums. None means that only tasks can get them, or show what is wrong."""
        if not all(self._tasks) or self._tasks[0].resource_restrictions:
            return None  # only tasks wait for a resource
        journal = self._plugin.journal
        journal.submitted(token_of(self._name), self._request.origin)
        self._job = journal.job((self._name,), time())
        self._job.outline = "none; the workers were asked directly"
        while self._plugin.wake():
            self._collect()
            if not self._missing:
                self._end()
                in_order = sorted(self._used, key=lambda each: each[0])
                return _added(pair for _, sums in in_order for pair in sums.items())
            if not self._ask(time()):
                break
            waiting = [call.answer for call in self._calls] or [self._start(asyncio.sleep(1))]
            await asyncio.wait(waiting, timeout=_LOOK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        journal.forget(token_of(self._name))
        return None

    def _collect(self) -> None:
        """Use each answer whose terms are all still missing."""
        for call in [each for each in self._calls if each.answer.done()]:
            self._calls.remove(call)
            answer = None if call.answer.cancelled() else call.answer.result()
            is_used = answer is not None and call.terms <= self._missing
            if answer is None and call.worker:
                self._refused.update((call.worker, term) for term in call.terms)
            elif answer is not None and is_used:
                self._missing -= call.terms
                self._used.append((min(call.terms), answer[0]))
                self._job.counts["used"] += 1
            if answer is not None and call.worker:
                self._seconds.append(time() - call.sent)
                self._record(call, time() - answer[1], "used" if is_used else "done")

    def _ask(self, now: float) -> bool:
        """Call on whoever can now help. Return False if some term cannot be had."""
        cluster.keep_awake(self._plugin.scheduler)
        usual, patience = typical(self._seconds), self._watchdog.limits.patience
        asked: dict[int, set[WorkerState | None]] = defaultdict(set)
        overdue: set[int] = set()
        for call in (each for each in self._calls if each.terms <= self._missing):
            lateness = pace(now - call.sent, usual, patience) if usual is not None else None
            if call.worker and lateness:
                self._watchdog.answer_is_late(call.worker, call.answer)
            overdue.update(call.terms if lateness is SLOW else ())
            for term in call.terms:
                asked[term].add(call.worker)
        self._abandon_stale_recoveries(asked)
        fresh, late = defaultdict[WorkerState, list[int]](list), set[int]()
        for term in sorted(self._missing):
            ts = self._tasks[term]
            if (ws := self._holder(term)) is None and not (ts.who_has or ts.state in ACTIVE):
                return False
            if (ws, term) in self._refused or (ws is None and self._is_barred(ts)):
                return False
            phase = FROZEN if ws is None else self._watchdog.standing(ws)
            if phase >= LATE and term not in self._recovering and self._can_recover(ts):
                late.add(term)
            elif phase < FROZEN and ws not in asked[term] and asked[term] != {None}:
                fresh[ws].append(term)
            if self._request.terms[term].beside and ws and phase in (SLOW, FROZEN):
                self._copy(ts)
                return False  # the copy lacks the term's other inputs, which a task can fetch
            needs_copy = ws is not None and (phase in (SLOW, FROZEN) or term in overdue)
            if needs_copy and not self._copy(ts) and phase in (SLOW, FROZEN):
                return False  # a task's backup may make the chunk again
        for ws, terms in fresh.items():
            for batch in self._batches(ws, terms):
                self._add(batch, ws, self._answer(ws, batch), now)
        if late:
            self._recovering |= late
            terms_of = {term: self._request.terms[term] for term in late}
            self._add(late, None, recovery.recover(self._plugin, self._request, terms_of), now)
        return True

    def _abandon_stale_recoveries(self, asked: dict[int, set[WorkerState | None]]) -> None:
        """Have open recoveries planned again if a worker that they may wait for has become late."""
        workers = self._plugin.scheduler.workers.values()
        before = self._healthy
        self._healthy = {ws for ws in workers if not self._watchdog.standing(ws)}
        if before <= self._healthy:
            return
        for call in [each for each in self._calls if each.worker is None]:
            if call.answer.cancel():
                self._calls.remove(call)
                self._recovering -= call.terms
                for term in call.terms:
                    asked[term].discard(None)

    def _holder(self, term: int) -> WorkerState | None:
        """Return the best worker that has a term's chunk, and if possible what lies beside it."""
        ts, ready = self._tasks[term], self._plugin.attachments.ready
        holders = {ws for ws in ts.who_has or () if ws in ready}
        if beside := self._request.terms[term].beside:
            others = (self._plugin.scheduler.tasks.get(key) for key in beside)
            holders = holders.intersection(*((x and x.who_has) or () for x in others)) or holders
        elif chunk := self._plugin.keeper.chunks.get(ts.key):
            return self._plugin.keeper.rebuilding.best_holder(chunk)
        # A worker that has gathered copies of many chunks must not do the whole pass alone.
        standing = self._watchdog.standing
        return min(holders, key=lambda ws: (standing(ws), self._held[ws], ws.address), default=None)

    def _is_barred(self, ts: TaskState) -> bool:
        """Return whether only workers that lack this package have the chunk."""
        return bool(ts.who_has) and ts.who_has <= self._plugin.attachments.refused.keys()

    def _can_recover(self, ts: TaskState) -> bool:
        chunk = self._plugin.keeper.chunks.get(ts.key)
        return bool(self._request.tol and chunk and chunk.digest and chunk.group.role.rows)

    def _copy(self, ts: TaskState) -> bool:
        """Ask for a second copy of a chunk. Return whether it has parity to make one from."""
        chunk = self._plugin.keeper.chunks.get(ts.key)
        if chunk and chunk.digest:
            self._plugin.keeper.rebuilding.want(chunk)
        return bool(chunk and chunk.digest)

    def _batches(self, ws: WorkerState, terms: Sequence[int]) -> Iterator[list[int]]:
        """Yield runs of a worker's terms: one for each thread, or more if they are large."""
        sizes = [self._tasks[term].nbytes for term in terms]
        limit, batch, total = min(max(sum(sizes) / ws.nthreads, _LEAST_BYTES), _MOST_BYTES), [], 0
        for term, size in zip(terms, sizes):
            batch.append(term)
            if (total := total + size) >= limit:
                yield batch
                batch, total = [], 0
        if batch:
            yield batch

    async def _answer(self, ws: WorkerState, batch: Sequence[int]) -> tuple[Sums, float] | None:
        terms = [self._request.terms[term] for term in batch]
        call = pickle.dumps(functools.partial(summed, self._request.multiply, terms), protocol=5)
        answer = await cluster.answer_of(self._plugin.scheduler, ws, call, keys_of(terms))
        return answer and (pickle.loads(answer[0]), answer[1])

    def _add(
        self,
        terms: Collection[int],
        ws: WorkerState | None,
        answer: Coroutine[Any, Any, Any],
        now: float,
    ) -> None:
        is_again = ws is None or any(not each.terms.isdisjoint(terms) for each in self._calls)
        self._job.counts["backups" if is_again else "started"] += 1
        self._calls.append(_Call(frozenset(terms), ws, now, self._start(answer)))
        if ws:
            self._plugin.calls.note_use(ws, now)

    def _start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        return self._plugin.calls.start(work)

    def _record(self, call: _Call, start: float, outcome: str) -> None:
        key = self._name, min(call.terms)
        if call.worker:
            self._job.record(Run(key, call.worker.address, start, time(), outcome, True))

    def _end(self) -> None:
        """Abandon the open calls. Workers that have yet to answer stay late until they do."""
        for call in self._calls:
            self._record(call, call.sent, "abandoned")
            if call.worker is None:
                call.answer.cancel()
