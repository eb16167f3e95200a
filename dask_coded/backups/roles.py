"""Roles tell the scheduler what our tasks do. A role is the callable, so optimisation keeps it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from dask.task_spec import Task

from dask_coded.coding.quorum import Quorum, Tolerance
from dask_coded.compat.worker import send_with_result

# Tasks that are not ours are marked by these annotations.
PROTECTED = "coded_protected"  # a token for the journal, that of its block, and if it is pure
BACKUPS = "coded_backups"  # the user's word on whether a task may run twice
BACKUPS_BY_LAYER = "coded_backups_by_layer"  # the same, for layers that Dask may fuse
SCRATCH = "coded_scratch"  # we persist it for one call, so it is no snapshot of the user's

NO_TOLERANCE = Tolerance(0, 0)


class RoleTask(Task):
    """A task whose callable is a `Role`. Dask must not fuse it, which would hide the role."""

    __slots__ = ()

    @property
    def block_fusion(self) -> bool:
        return True


@dataclass(eq=False)
class Role:
    """A function whose task runs where its first argument lies, unless ``follows`` is false.

    A result may have an ``input_checksum`` and a ``repair_error``. Results are combined only if
    their checksums are equal, and the quorum is told the largest error.
    """

    function: Callable[..., Any]
    follows: bool = True
    installer: object = None  # unpickling it prepares the scheduler

    def __call__(self, *arguments: Any) -> Any:
        result = self.function(*arguments)
        if hasattr(result, "repair_error"):
            send_with_result(result.input_checksum, result.repair_error)
        return result


class Step(Role):
    """The role of work that is done only if a product that needs it starts."""


class ProductRole(Role):
    """The role of a decode's argument. Unless it follows a shard, any worker may take it."""


@dataclass(eq=False, kw_only=True)
class Output(Role):
    """The role of a task that gives a tile or a term of one. It tells the journal of its job."""

    follows: bool = False
    predicted_seconds: float | None = None
    outline: str = ""  # of the job's tasks
    sample: Any = None


class PlainTile(Output):
    """The role of an uncoded tile. Dask places it, and it gets backups as any task does."""


@dataclass(eq=False, kw_only=True)
class Decode(Output):
    """The role of a task that takes None for the arguments that its quorum can do without."""

    quorum: Quorum


class ShardSpec(NamedTuple):
    """What the shards of one chunk have in common."""

    layout: Hashable  # equal slots of equal layouts share a worker
    ancestors: tuple[Hashable, ...]  # the layouts that this one was made from, latest first
    band: int  # on a large cluster, each has its own workers
    shards: int
    quorum: Quorum  # of the products that the shards are kept for
    tolerance: Tolerance
    rebuilder: Callable[[int], Decode]  # makes a slot from all the others


@dataclass(eq=False, kw_only=True)
class ShardRole(Role):
    """The role of a shard, which is data once a client holds it. Its key ends with its slot."""

    storage: ShardSpec


@dataclass(eq=False, kw_only=True)
class Keep(Role):
    """The role of a chunk that gets parity once a client holds it, unless ``batch`` is None."""

    batch: str | None = None  # the name of what is persisted together
    tolerance: Tolerance = NO_TOLERANCE
    after: str | None = None  # a batch that must be safe before this one counts as done
    rows: tuple[str, int] | None = None  # their type and length, if they get mixtures too


def is_stored_chunk(role: Role | None) -> bool:
    return isinstance(role, Keep) and role.batch is not None


def alias(shard: Any) -> Any:
    """Return the shard. Sent under this task's key, it leaves no second copy under its own."""
    return shard


ALIAS = ProductRole(alias)
