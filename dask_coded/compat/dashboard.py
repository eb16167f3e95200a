"""This module adds a page, a menu entry and metrics to a scheduler's web server.

Dask takes routes only from a setting, and only before the scheduler is made. So these are put in
front of Dask's own routes, in a way that can be undone.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from typing import Any

from distributed import Scheduler
from tornado import routing, web

from dask_coded.compat.patches import Patches


def add_page(
    scheduler: Scheduler, patches: Patches, name: str, handler: type[web.RequestHandler], given: Any
) -> None:
    """Serve a page beside Dask's own, unless the operator has turned those off."""
    if not (found := _route(scheduler, "health")):
        return
    _serve(scheduler, patches, found[0] + name, handler, given)
    if pages := menu(scheduler):
        pages.append(name)
        patches.on_undo(lambda: pages.remove(name))


def add_metrics(scheduler: Scheduler, patches: Patches, lines: Callable[[], str]) -> None:
    """Append text to the scheduler's ``/metrics``. This needs no `prometheus_client`."""
    if not (found := _route(scheduler, "metrics")):
        return
    prefix, rule = found

    class Metrics(rule.target):  # type: ignore[name-defined]
        async def get(self) -> None:
            if pending := super().get():
                await pending
            self.write(f"\n{lines()}")

    _serve(scheduler, patches, prefix + "metrics", Metrics, rule.target_kwargs)


def menu(scheduler: Scheduler) -> list[str]:
    """Return the list from which Dask draws its menu. It is empty if there is no dashboard."""
    module = sys.modules.get("distributed.dashboard.scheduler")  # which needs Bokeh
    variables = getattr(module, "template_variables", None)
    is_served = getattr(scheduler.http_application, "applications", None)
    return variables(scheduler).get("pages", []) if variables and is_served else []


def _rules(scheduler: Scheduler) -> list[Any]:
    application = getattr(scheduler, "http_application", None)
    return application.wildcard_router.rules if application else []


def _route(scheduler: Scheduler, name: str) -> tuple[str, Any] | None:
    """Return the dashboard's prefix and Dask's rule for one of its pages, if it serves that."""
    for rule in _rules(scheduler):
        pattern = rule.matcher.regex.pattern if hasattr(rule.matcher, "regex") else ""
        if found := re.fullmatch(rf"(.*/){name}\$", pattern):
            return found[1], rule
    return None


def _serve(scheduler: Scheduler, patches: Patches, path: str, handler: Any, given: Any) -> None:
    rules, rule = _rules(scheduler), routing.URLSpec(path, handler, given)
    rules.insert(0, rule)
    patches.on_undo(lambda: rules.remove(rule))
