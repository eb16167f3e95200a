"""A client asks the scheduler these questions. It never asks workers, which may be frozen."""

from __future__ import annotations

import contextlib
import inspect
import pickle
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from dask.typing import Key
from distributed import Client, Scheduler

from dask_coded.backups.journal import History, Journal, token_of
from dask_coded.backups.workers.attachments import refusal
from dask_coded.backups.workers.watchdog import responsive
from dask_coded.compat import cluster, internals
from dask_coded.compat.client import current_client as current_client
from dask_coded.compat.client import run_on_scheduler
from dask_coded.compat.edits import sent_with
from dask_coded.compat.state import TaskState, time
from dask_coded.errors import CodedError, CodedTypeError, warn
from dask_coded.plugin import installation
from dask_coded.plugin.installation import plugin_of
from dask_coded.version import VERSION

_prepared = weakref.WeakSet[Client]()
_may_install = ContextVar("may_install", default=True)


class Place(NamedTuple):
    worker: str
    host: str


@contextlib.contextmanager
def without_installing() -> Iterator[None]:
    """Keep a `census` in this block from installing the plugin."""
    token = _may_install.set(False)
    try:
        yield
    finally:
        _may_install.reset(token)


def census(client: Client) -> dict[str, Any]:
    """Return the numbers of workers, threads, cores and hosts, memory, bandwidth and more."""
    found = ask(client, _census, _may_install.get())
    if found["refused"] and not found["workers"]:
        raise CodedError(refusal(found["refused"]))
    if found["refused"]:
        warn(f"{refusal(found['refused'])} Until then, coded jobs use the other workers.")
    return {**found, "adapts": found["adapts"] or internals.is_adaptive(client.cluster)}


def prepare(client: Client, again: bool = False) -> None:
    """Install the plugin, unless this client has done so."""
    if again or client not in _prepared:
        census(client)
        _prepared.add(client)


def unfrozen(client: Client) -> list[str] | None:
    """Return the addresses of the workers that answer, or None if all or only a few do.

    If most do not answer, they may only hold the GIL, and the rest could not keep all the data.
    """
    return ask(client, _unfrozen)


def locate(client: Client, groups: Sequence[Sequence[Key]]) -> list[tuple[dict[int, Place], float]]:
    """Return for each group the places of its readable shards, and their largest repair error."""
    return ask(client, _locate, groups)


def can_recompute(client: Client, keys: Sequence[Key]) -> bool:
    """Return whether these results would outlive their workers. Scattered data would not."""
    return ask(client, _can_recompute, keys)


def resources_of(client: Client, key: Key) -> dict[str, float]:
    """Return the worker resources that the task with this key needed."""
    return ask(client, _resources_of, key)


def training_samples(client: Client) -> list[tuple[Any, float]]:
    """Return the features and the seconds of each job that has ended since the last such call."""
    return ask(client, _training_samples)


def history(client: Client, tokens: Collection[str] | None, last: int) -> History:
    """Return what the journal holds on the jobs with these tokens, or else the ``last`` ones."""
    return ask(client, _history, tokens, last)


def uninstall(client: Client) -> None:
    """Leave a scheduler and its workers as they were before their first coded job.

    Every patch, handler and log filter goes. Results that are in memory stay. The next coded call
    on that cluster installs the plugin again.

    Parameters
    ----------
    client : distributed.Client

    Raises
    ------
    CodedError
        If a coded job is under way, or the scheduler's operator has preloaded the package.

    Warns
    -----
    CodedWarning
        If data is stored there: until it is next used, it can lose no worker.

    Examples
    --------
    >>> import dask_coded as dc
    >>> local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    >>> with Client(n_workers=2, processes=False, **local) as client:
    ...     _ = dc.coded_matmul([[1.0]], [[2.0]]).compute()
    ...     dc.uninstall(client)
    ...     "dask-coded" in client.cluster.scheduler.plugins
    False
    """
    if not isinstance(client, Client):
        raise CodedTypeError(f"`client` must be a distributed Client, not {type(client).__name__}.")
    _prepared.clear()
    if shards := ask(client, _uninstall):
        warn(
            f"{shards} stored chunks or shards stay on this cluster. Until they are next used, "
            "they cannot be rebuilt if a worker is lost."
        )


def ask(client: Client, question: Callable[..., Any], *arguments: Any) -> Any:
    """Return ``question(*arguments, scheduler)``. A coroutine is also told whether it may wait."""
    request = pickle.dumps((question, arguments))
    try:
        answer = run_on_scheduler(client, _answer, VERSION, request)
    except (ImportError, AttributeError) as error:
        raise CodedError(
            f"The scheduler lacks dask-coded, or has another version ({error}). Install "
            f"dask-coded {VERSION} there, and on every worker."
        ) from error
    except ValueError as error:
        if "run_function" not in str(error):
            raise
        raise CodedError(
            "The scheduler blocks the handler `run_function`, by which dask-coded talks to it. "
            "Take it out of `distributed.scheduler.blocked-handlers` there."
        ) from error
    answer = pickle.loads(answer)
    if isinstance(answer, CodedError):
        raise answer
    return answer


async def _answer(
    version: str, request: bytes, dask_scheduler: Scheduler, may_wait: bool = True
) -> bytes:
    """Answer a question with one pickle, since Dask's encoding makes named tuples plain ones."""
    try:
        installation.check_version(version)
        question, arguments = pickle.loads(request)
        if inspect.iscoroutinefunction(question):
            return pickle.dumps(await question(*arguments, dask_scheduler, may_wait))
        return pickle.dumps(question(*arguments, dask_scheduler))
    except CodedError as error:
        return pickle.dumps(error)


async def _uninstall(scheduler: Scheduler, may_wait: bool) -> int:
    if (plugin := plugin_of(scheduler)) and plugin.is_preloaded:
        raise CodedError(
            "This scheduler preloads dask-coded for all its clients, so one of them cannot remove "
            "it. To exempt your own jobs, submit them inside `dask.annotate(coded_protect=False)`."
        )
    stored = len(plugin.keeper.chunks) if plugin else 0
    plugin = installation.uninstall(scheduler)
    if plugin and may_wait:
        await plugin.attachments.answers()
    return stored + len(plugin.any_k.shards.chunks) if plugin else 0


async def _census(installs: bool, scheduler: Scheduler, may_wait: bool) -> dict[str, Any]:
    if installs:
        installation.install(scheduler)
    if (plugin := plugin_of(scheduler)) and installs:
        plugin.attachments.attach(again=True)
        if may_wait:
            await plugin.attachments.answers()
        plugin = installation.stand_down_if_workers_differ(scheduler)
    refused = plugin.attachments.refused if plugin else {}
    workers = [ws for ws in scheduler.workers.values() if ws not in refused]
    awake = responsive(scheduler).intersection(workers)
    return {
        **cluster.census(scheduler, workers),
        "responsive": len(awake),
        "by_host": sorted(Counter(ws.host for ws in awake).values(), reverse=True),
        "refused": {ws.address: error for ws, error in refused.items()},
        "adapts": bool(plugin and time() < plugin.scaling.adaptive_until),
        "losses": plugin.any_k.shards.beyond_repair if plugin else 0,
    }


def _unfrozen(scheduler: Scheduler) -> list[str] | None:
    awake = responsive(scheduler) & scheduler.running
    some_are_frozen = len(awake) < len(scheduler.running) <= 2 * len(awake)  # but not most
    return [ws.address for ws in awake] if some_are_frozen else None


def _locate(groups: Sequence[Sequence[Key]], scheduler: Scheduler) -> Any:
    plugin, awake, found = plugin_of(scheduler), responsive(scheduler), []

    def place(ts: TaskState) -> Place:
        is_shard = plugin and plugin.any_k.shards.phase(ts)
        holder = plugin.any_k.shards.holder(ts) if plugin and is_shard else None
        ws = min(ts.who_has & awake, key=lambda each: (each is not holder, each.address))
        return Place(ws.address, ws.host)

    for keys in groups:
        shards = enumerate(map(scheduler.tasks.get, keys))
        readable = {slot: ts for slot, ts in shards if ts and awake & (ts.who_has or set())}
        repair_error = max((sent_with(ts)[1] for ts in readable.values()), default=0.0)
        found.append(({slot: place(ts) for slot, ts in readable.items()}, repair_error))
    return found


def _can_recompute(keys: Sequence[Key], scheduler: Scheduler) -> bool:
    plugin = plugin_of(scheduler)
    tasks = [scheduler.tasks[key] for key in keys if key in scheduler.tasks]
    seen = set(tasks)
    for ts in tasks:
        if not (
            plugin and (plugin.any_k.shards.is_persisted(ts) or ts.key in plugin.keeper.chunks)
        ):
            if not ts.run_spec or ts.has_lost_dependencies:
                return False
            tasks += ts.dependencies - seen
            seen |= ts.dependencies
    return True


def _resources_of(key: Key, scheduler: Scheduler) -> dict[str, float]:
    ts = scheduler.tasks.get(key)
    return (ts and ts.resource_restrictions) or {}


def _journal(scheduler: Scheduler) -> Journal:
    return plugin.journal if (plugin := plugin_of(scheduler)) else Journal()


def _training_samples(scheduler: Scheduler) -> list[tuple[Any, float]]:
    plugin = plugin_of(scheduler)
    return plugin.journal.training_samples(set(map(token_of, plugin.live))) if plugin else []


def _history(tokens: Collection[str] | None, last: int, scheduler: Scheduler) -> History:
    journal = _journal(scheduler)
    if tokens is None:
        jobs = journal.latest(last)
    else:
        jobs = [job for token, job in journal.jobs.items() if token in tokens]
    return History(jobs, list(journal.incidents), journal.names, time())
