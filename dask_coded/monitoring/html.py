"""This module shows a `Status` as HTML, in a notebook and on the dashboard.

All text is escaped here. The page's script only fetches this HTML again, and swaps it in.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from distributed import Scheduler
from tornado import web

from dask_coded.compat import dashboard
from dask_coded.monitoring import summary
from dask_coded.monitoring.record import Status, WorkerStatus

if TYPE_CHECKING:
    from dask_coded.monitoring.monitor import Monitor


class Page(web.RequestHandler):
    """The Page serves ``/coded``, and with ``?sections`` only the part of it that changes."""

    def initialize(self, monitor: Monitor, scheduler: Scheduler) -> None:
        self._monitor, self._scheduler = monitor, scheduler

    def compute_etag(self) -> None:
        """No answer is cached, since each holds the time."""

    def get(self) -> None:
        self.set_header("Cache-Control", "no-store")
        status = self._monitor.status()
        if "sections" in self.request.arguments:
            self.write(_sections(status))
            return
        names = dashboard.menu(self._scheduler) or ["info", "coded"]
        menu = "".join(f'<li><a href="{escape(x)}">{escape(x.title())}</a></li>' for x in names)
        before, between, after = _file("page.html").split("<!-- filled in -->")
        self.write(before + menu + between + fragment(status) + after)


def fragment(status: Status) -> str:
    """Return the record as HTML that brings its own style."""
    return f'<style>{_file("status.css")}</style><div class="coded">{_sections(status)}</div>'


@functools.cache
def _file(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _sections(status: Status) -> str:
    verdicts = "".join(
        f'<div class="verdict {x.tone}"><span>{x.topic}</span>'
        f"<strong>{escape(x.headline)}</strong><span>{escape(x.detail)}</span></div>"
        for x in summary.verdicts(status)
    )
    sections = [f'<div class="verdicts">{verdicts}</div>', *map(_table, summary.tables(status))]
    if status.workers:
        sections.append(_all_workers(status.workers))
    if status.changes:
        changes = (
            f"<li><time>{summary.clock(each.time)}</time> {escape(each.message)}</li>"
            for each in reversed(status.changes)
        )
        sections.append(f"<h2>Latest changes</h2><ul>{''.join(changes)}</ul>")
    sections.append(f'<p class="faint">{escape(summary.footer(status))}</p>')
    return "".join(f"<section>{each}</section>" for each in sections)


def _table(table: summary.Table) -> str:
    def cell(column: str, text: str) -> str:
        if column == "state":
            return f'<td><span class="chip {escape(text)}">{escape(text)}</span></td>'
        return f"<td>{escape(text)}</td>"

    header = "".join(f"<th>{each}</th>" for each in table.header)
    rows = "".join(f"<tr>{''.join(map(cell, table.header, row))}</tr>" for row in table.rows)
    more = f'<p class="faint">{summary.more(table)}</p>' if table.hidden else ""
    return f"<h2>{table.title}</h2><table><tr>{header}</tr>{rows}</table>{more}"


def _all_workers(workers: Iterable[WorkerStatus]) -> str:
    """Return a chip for each worker, in the order of hosts, so that a bad machine is one stripe."""
    chips = sorted([_chip(x.host, x.name, x.address, x.state) for x in workers])
    return f'<h2>All workers, by host</h2><div class="chips">{"".join([x for _, x in chips])}</div>'


@functools.lru_cache(maxsize=8192)
def _chip(host: str, name: str, address: str, state: str) -> tuple[str, str]:
    """Return a key that sorts worker-9 before worker-10, and the worker's chip."""
    order = re.sub(r"\d+", lambda digits: digits[0].zfill(8), f"{host} {name}")
    title = escape(f"{name} at {address} is {state}")
    shown = escape(address.partition("://")[2] if name == address else name)
    return order, f'<span class="chip {state}" title="{title}">{shown}</span>'
