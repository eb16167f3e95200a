"""Decide whether a task may run again. Every second run that we start is first allowed here."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from enum import Enum, auto
from typing import Any, NamedTuple
from weakref import WeakSet

from dask.task_spec import DataNode, Task
from dask.typing import Key
from dask.utils import funcname

from dask_coded.backups import effects
from dask_coded.backups.effects import HARMLESS, Effect, Finding
from dask_coded.backups.lineage import Lineage, is_restricted, role_of
from dask_coded.backups.roles import BACKUPS, BACKUPS_BY_LAYER, SCRATCH, Keep
from dask_coded.compat import fusion
from dask_coded.compat.edits import ACTIVE
from dask_coded.compat.state import TaskState

# Dask names a pure call after a hash of its arguments, and any other with a dashed random number.
_HASHED = re.compile(r"(.+)-([0-9a-f]{32})")
_RANDOM = re.compile(r".{12}4.{3}[89ab].{15}")  # a UUID without its dashes, and one hash in 64


class Reason(Enum):
    """Why a task may not run again."""

    NO_SOURCE = auto()  # it is scattered data, or was made from some that has gone
    TIED = auto()  # to workers or resources
    SHARED_STATE = auto()  # of an actor, or of a peer-to-peer shuffle
    EXEMPT = auto()
    ACTS = auto()
    UNKNOWN = auto()
    SNAPSHOT = auto()  # it reads a source, and would replace what was persisted from that


class Refusal(NamedTuple):
    """A task that may not run again, the reason, and the function in it that gives the reason."""

    task: TaskState
    reason: Reason
    function: str = ""


class _Assessment(NamedTuple):
    is_exempt: bool
    finding: Finding  # the worst that no annotation, and no `delayed(pure=True)`, answers for


class Repeats:
    """The judge of which tasks may run again. It works on demand, so a healthy job pays little."""

    def __init__(self, lineage: Lineage) -> None:
        self._lineage = lineage
        self.verdicts: dict[Key, _Assessment] = {}
        # Declared by `protect(pure=True)`. True for a block's own tasks, False for their inputs.
        self.pure: dict[Key, bool] = {}
        self.delivered: set[Key] = set()  # a client has wanted their results
        self._delayed = WeakSet[TaskState]()  # their names may show `delayed(pure=True)`

    def refusal(self, ts: TaskState, *, replaces_snapshot: bool = False) -> Refusal | None:
        """Return why this task may not run again, or None if it may.

        ``replaces_snapshot`` says that its result would go into one that `is_snapshot`.
        """
        if not ts.run_spec or ts.has_lost_dependencies:
            return Refusal(ts, Reason.NO_SOURCE)
        if self._lineage.has_state(ts) or any(each.actor for each in ts.dependencies):
            return Refusal(ts, Reason.SHARED_STATE)
        if is_restricted(ts) and not role_of(ts):
            return Refusal(ts, Reason.TIED)
        is_exempt, (effect, function) = verdict = self.verdicts.get(ts.key) or self._judge(ts)
        # A waiting task's inputs have no types yet, and only related tasks are ever forgotten.
        if ts.state != "waiting" and ts in self._lineage:
            self.verdicts[ts.key] = verdict
        if is_exempt:
            return Refusal(ts, Reason.EXEMPT, function)
        if effect is Effect.ACTS:
            return Refusal(ts, Reason.ACTS, function)
        if ts.key in self.pure:
            return None
        if effect is Effect.UNKNOWN:
            return Refusal(ts, Reason.UNKNOWN, function)
        if effect is Effect.READS and (replaces_snapshot or self.is_snapshot(ts)):
            return Refusal(ts, Reason.SNAPSHOT, function)
        return None

    def keeps_to_its_worker(self, ts: TaskState) -> bool:
        """Return whether the task acts, and was sent to named workers, however loosely.

        XGBoost allows other workers for its training only so that a death gives an error.
        """
        refusal = self.refusal(ts) if ts.worker_restrictions or ts.host_restrictions else None
        return refusal is not None and refusal.reason is Reason.ACTS

    def is_snapshot(self, ts: TaskState) -> bool:
        """Return whether a client has had this result, and so may rely on its value."""
        return ts.key in self.delivered and ts.state not in ACTIVE

    def can_remake(self, ts: TaskState) -> bool:
        """Return whether a result may be dropped and made again, with all that it then needs."""
        pending = [(ts, self.is_snapshot(ts))]
        seen = set(pending)
        for each, is_fixed in pending:
            if self.refusal(each, replaces_snapshot=is_fixed):
                return False
            released = (x for x in each.dependencies if x.state == "released")
            fresh = {(x, is_fixed or self.is_snapshot(x)) for x in released} - seen
            seen |= fresh
            pending += fresh
        return True

    def note_collection(self, tasks: Iterable[TaskState]) -> None:
        """Take in the tasks of any graph that did not come from `Client.submit` or `Client.map`.

        Those name every call by a hash, whether or not the user has thought about it.
        """
        for ts in tasks:
            if isinstance(ts.key, str) and ts.state == "released" and _HASHED.fullmatch(ts.key):
                self._delayed.add(ts)

    def add(self, submitted: Collection[TaskState], *, pure: bool) -> None:
        """Take in a related graph. What it says of purity holds for all that it needs."""
        tasks = [ts for ts in submitted if ts in self._lineage]
        for ts in tasks:
            is_exempt = SCRATCH in (ts.annotations or ()) or isinstance(role_of(ts), Keep)
            if ts.who_wants and not is_exempt:  # a stored chunk is checked by its digest instead
                self.delivered.add(ts.key)
        if pure:
            self._declare(tasks)
        elif self.pure:
            self._revoke(tasks)

    def _declare(self, tasks: list[TaskState]) -> None:
        for ts in tasks:
            self.pure[ts.key] = self.pure.get(ts.key, False) or ts.state == "released"
        for ts in tasks:
            inputs = [x for x in ts.dependencies if x.key not in self.pure and x in self._lineage]
            self.pure.update((each.key, False) for each in inputs)
            tasks += inputs

    def _revoke(self, tasks: list[TaskState]) -> None:
        """Withdraw an earlier job's `pure=True` from inputs that a job without it now needs."""
        for ts in tasks:
            if self.pure.get(ts.key) is False:
                del self.pure[ts.key]
                tasks += ts.dependencies

    def forget(self, ts: TaskState) -> None:
        self.verdicts.pop(ts.key, None)
        self.pure.pop(ts.key, None)
        self.delivered.discard(ts.key)

    def _judge(self, ts: TaskState) -> _Assessment:
        annotations = ts.annotations or {}
        of_task, by_layer = annotations.get(BACKUPS), annotations.get(BACKUPS_BY_LAYER, {})
        is_exempt, worst = of_task is not None and not of_task, HARMLESS
        for key, step, finding in () if role_of(ts) else findings(ts):
            declared = by_layer.get(key.layer, of_task)
            is_exempt |= declared is not None and not declared
            is_pure = finding.effect < Effect.ACTS and self._is_pure_call(ts, key.name, step)
            if finding.effect > worst.effect and not (declared or is_pure):
                worst = finding
        return _Assessment(is_exempt, worst)

    def _is_pure_call(self, ts: TaskState, name: Any, step: Task) -> bool:
        """Return whether the step was made by `delayed(pure=True)`. Only its name shows that."""
        named = _HASHED.fullmatch(name) if isinstance(name, str) else None
        if not named or named[1] != funcname(step.func):
            return False
        if not (ts in self._delayed or fusion.is_fused(ts.run_spec)):
            return False
        if not _RANDOM.fullmatch(named[2]):
            return True
        # Either a rare hash, or the user's own random name. Other calls of the function tell which.
        others = (_HASHED.fullmatch(each.key) for each in self._delayed)
        return any(x and x[1] == named[1] and not _RANDOM.fullmatch(x[2]) for x in others)


def findings(ts: TaskState) -> Iterator[tuple[fusion.Inner, Task, Finding]]:
    """Yield each step of a task with its key, and with its effect on the inputs that it gets."""
    steps = fusion.steps_of(ts.run_spec)
    inputs = {each.key: _known_of(each) for each in ts.dependencies}
    inputs |= {key: step for key, step in steps.items() if isinstance(step, DataNode)}
    for key, step in steps.items():
        if isinstance(step, Task):
            yield key, step, effects.examine(step, map(inputs.get, step.dependencies))


def _known_of(ts: TaskState) -> Any:
    """Return an input's value if that is in the graph, and else what its type tells."""
    if isinstance(ts.run_spec, DataNode):
        return ts.run_spec
    module, _, name = (ts.type or "object").rpartition(".")
    return effects.of_type(module or "builtins", name)
