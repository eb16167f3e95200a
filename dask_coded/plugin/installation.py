"""This module puts the plugin onto a scheduler, and takes it off again."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from dask.typing import Key
from distributed import Scheduler, SchedulerPlugin

from dask_coded import settings
from dask_coded.backups.lineage import role_of
from dask_coded.backups.roles import PROTECTED, is_stored_chunk
from dask_coded.compat import cluster, internals
from dask_coded.compat.internals import NAME
from dask_coded.errors import CodedError
from dask_coded.monitoring.monitor import logger
from dask_coded.plugin.scheduler_plugin import CodedPlugin
from dask_coded.plugin.wrappers import wrap
from dask_coded.version import VERSION


class Installer:
    """An Installer is sent in a graph, and installs the plugin on a scheduler that unpickles it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (VERSION,)


def _arrive(version: str) -> Installer:
    for scheduler in cluster.schedulers_here():
        check_version(version)
        install(scheduler)
    return Installer()


def check_version(clients: str) -> None:
    if clients != VERSION:
        raise CodedError(
            f"The scheduler has dask-coded {VERSION}, and the client has {clients}. "
            "Install the same version on both, and on every worker."
        )


def plugin_of(scheduler: Scheduler) -> CodedPlugin | None:
    plugin = scheduler.plugins.get(NAME)
    return plugin if isinstance(plugin, CodedPlugin) else None


def install(scheduler: Scheduler) -> None:
    if NAME in scheduler.plugins:
        return
    plugin: Unprotected | CodedPlugin
    if not settings.get("plugin"):
        plugin = Unprotected("the setting `coded.plugin` is false")
    elif mismatch := internals.of_scheduler(scheduler) or internals.of_worker():
        plugin = Unprotected(mismatch)
    else:
        plugin = CodedPlugin(scheduler)
        wrap(scheduler, plugin)
    scheduler.add_plugin(plugin, name=NAME)


def plugin_keeping(scheduler: Scheduler, keys: Iterable[Key]) -> CodedPlugin | None:
    """Return the plugin. After `uninstall`, this makes it keep these stored chunks again."""
    install(scheduler)
    if plugin := plugin_of(scheduler):
        unknown = (scheduler.tasks.get(key) for key in keys if key not in plugin.keeper.chunks)
        if chunks := [ts for ts in unknown if ts and ts.who_has and is_stored_chunk(role_of(ts))]:
            plugin.take_in(chunks)
    return plugin


def preload(scheduler: Scheduler) -> None:
    """Install the plugin for a scheduler's whole life, as its operator has asked."""
    settings.check_names()
    protects_all = settings.protect()
    install(scheduler)
    if plugin := plugin_of(scheduler):
        plugin.is_preloaded, plugin.protects_all = True, protects_all
        jobs = "every job" if protects_all else "jobs that ask for it: `coded.protect` is false"
        logger.info("dask-coded %s protects %s.", VERSION, jobs)
    else:
        logger.warning("dask-coded protects no job, because %s.", scheduler.plugins[NAME].reason)


def stand_down_if_workers_differ(scheduler: Scheduler) -> CodedPlugin | None:
    """Give way to plain Dask if no worker's distributed can be patched. Return any plugin left."""
    plugin = plugin_of(scheduler)
    if plugin is None or plugin.live or plugin.attachments.ready:
        return plugin
    errors = [each for each in plugin.attachments.refused.values() if internals.UNKNOWN in each]
    if not errors:
        return plugin
    uninstall(scheduler)
    reason = errors[0][errors[0].index(internals.UNKNOWN) :].rstrip("')\"")
    scheduler.add_plugin(Unprotected(f"on the workers, {reason}"), name=NAME)
    return None


def uninstall(scheduler: Scheduler) -> CodedPlugin | None:
    """Remove the plugin and return it. Its last messages to the workers are still on their way."""
    plugin = plugin_of(scheduler)
    if plugin and plugin.live:
        raise CodedError(
            f"{len(plugin.live)} tasks of coded jobs are still under way on this scheduler, and "
            "need the plugin. Wait for them, or cancel them."
        )
    if plugin:
        plugin.withdraw()
    if NAME in scheduler.plugins:
        scheduler.remove_plugin(NAME)
    return plugin


class Unprotected(SchedulerPlugin):
    """Unprotected takes the place of a plugin that cannot run, and warns each client once."""

    def __init__(self, reason: str) -> None:
        self.reason, self._warned = reason, set[str]()

    def update_graph(
        self, scheduler: Scheduler, *, client: str, tasks: list[Key], annotations: Any, **_: Any
    ) -> None:
        if client in self._warned:
            return
        if PROTECTED in annotations or any(role_of(scheduler.tasks[key]) for key in tasks):
            self._warned.add(client)
            message = (
                "Coded products on this scheduler wait for all their shards, because "
                f"{self.reason}. Nor does any job get backups. Results are right, but a slow or "
                "frozen worker delays them."
            )
            cluster.warn(scheduler, client, message)
