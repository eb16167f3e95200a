"""Credit each job in the journal with its runs, and with what its backups saved and wasted."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from dask.typing import Key
from distributed import Scheduler

from dask_coded.backups.journal import Job, Journal, Rescue, Run, kind_of, token_of
from dask_coded.backups.lineage import Lineage, is_plain_tile, role_of
from dask_coded.backups.workers import urgency
from dask_coded.backups.workers.watchdog import Watchdog
from dask_coded.compat.state import TaskState


@dataclass
class Ledger:
    _scheduler: Scheduler
    _lineage: Lineage
    _watchdog: Watchdog
    _journal: Journal
    _live: Collection[Key]
    _expected: set[str] = field(default_factory=set)  # jobs of the latest graph

    def job_of(self, ts: TaskState) -> Job | None:
        """Return the job of the product that built this task, or else of its `protect` block."""
        product = self._journal.jobs.get(token_of(ts.key)) if kind_of(ts.key) else None
        return product if product or role_of(ts) else self._block_of(ts)

    def _block_of(self, ts: TaskState) -> Job | None:
        owner = self._lineage.owners.get(ts.key)
        return owner.job if owner else None

    def credit(self, ts: TaskState, run: Run) -> None:
        if ts in self._lineage.originals:  # a backup's time counts as its original's
            return
        if job := self._journal.job(ts.key, run.start) if role_of(ts) else self.job_of(ts):
            self._journal.credit(job, run._replace(is_product=run.is_product or is_plain_tile(ts)))
            if is_plain_tile(ts) and run.outcome == "done":
                job.counts["started"] += 1
                job.mark_used(ts.key, run.worker)

    def expect(self, submitted: Iterable[TaskState]) -> None:
        """Note which jobs of plain tiles are new. The first tile that is wanted opens its job."""
        products = list(filter(is_plain_tile, submitted))
        begun = {token_of(ts.key) for ts in products if ts.state != "released"}
        self._expected = self._at_rest(products) - begun

    def open_if_expected(self, ts: TaskState, now: float) -> None:
        if self._expected and is_plain_tile(ts) and (token := token_of(ts.key)) in self._expected:
            self._expected.remove(token)
            self._journal.forget(token)
            self._journal.open(ts.key, role_of(ts), now)

    def begin_anew(self, decodes: Iterable[TaskState]) -> None:
        for token in self._at_rest(decodes):
            self._journal.forget(token)

    def _at_rest(self, tasks: Iterable[TaskState]) -> set[str]:
        """Return the tokens of these tasks' jobs, leaving out the jobs that are under way."""
        tokens = {token_of(ts.key) for ts in tasks}
        is_known = not tokens.isdisjoint(self._journal.jobs)
        return tokens.difference(map(token_of, self._live)) if is_known else tokens

    def note(self, ts: TaskState, rescue: Rescue) -> None:
        self._journal.count(rescue)
        job, block = self.job_of(ts), self._block_of(ts)
        if job:
            job.note(rescue)
            job.counts["backups"] += is_plain_tile(ts)
        if block and block is not job and not (role_of(ts) or rescue.won):
            block.wasted += rescue.seconds  # its budget allowed the backup

    def can_afford(self, ts: TaskState, speculative: int) -> bool:
        """Return whether the job's budget allows a backup of a task that may just be long."""
        job, threads = self._block_of(ts), self._scheduler.total_nthreads
        limits = self._watchdog.limits
        return not job or urgency.can_afford(job.wasted, job.worked, speculative, threads, limits)
