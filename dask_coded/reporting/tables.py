"""This module shows a report as text and as HTML."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

from dask_coded.text import counted, duration, printable, table

if TYPE_CHECKING:
    from dask_coded.reporting.report import Report, WorkerReport

_HEADER = "worker", "what happened", "products used", "not used", "busy"
_WORDS = 2  # the columns that hold words; the others hold numbers
_MOST_EVENTS, _MOST_WORKERS, _MOST_BACKUPS, _MOST_JOBS = 4, 32, 10, 5


def text(report: Report) -> str:
    lines = table(_table(report), left=_WORDS)
    return "\n".join([*_summary(report), lines, *_notes(report)])


def html(report: Report) -> str:
    def row(cells: tuple[str, ...], tag: str, troubled: bool = False) -> str:
        styles = (
            f"padding:2px 10px;border:0;text-align:{'left' if i < _WORDS else 'right'}"
            for i in range(len(cells))
        )
        inner = (f'<{tag} style="{s}">{escape(cell)}</{tag}>' for s, cell in zip(styles, cells))
        return f'<tr style="background:{"#e6900033" if troubled else "none"}">{"".join(inner)}</tr>'

    headline, *rest = map(escape, _summary(report))
    header, *body = _table(report)
    rows = row(header, "th") + "".join(row(each, "td", bool(each[1])) for each in body)
    return (
        '<div style="border-left:3px solid #8888;padding:2px 0 2px 12px">'
        f"<strong>{headline}</strong><br>{'<br>'.join(rest)}"
        '<table style="margin:6px 0 0;border:0;border-collapse:collapse;color:inherit;'
        f'font-size:inherit">{rows}</table>{"<br>".join(map(escape, _notes(report)))}</div>'
    )


def _summary(report: Report) -> list[str]:
    predicted, count = report.predicted_seconds, len(report.jobs)
    jobs = counted(count, "job") if count > 1 else "job"
    plan = "" if predicted is None else f"; the plan predicted {duration(predicted)}"
    return [
        f"The {jobs} took {duration(report.seconds)}{plan}.",
        f"{counted(report.started, 'product')} started, {report.used:,} used, "
        * bool(report.started)
        + f"{counted(report.backups, 'backup')}.",
        *[f"Tasks: {report._outline}."] * bool(report._outline),
        *_jobs(report),
    ]


def _jobs(report: Report) -> list[str]:
    lines = [
        f"Started at {job.started:%Y-%m-%d %H:%M:%S %Z} by {printable(job.client) or 'a client'}."
        for job in report.jobs
    ]
    if len(lines) > _MOST_JOBS:
        lines[1:-1] = [f"{counted(len(lines) - 2, 'more job')}: see `jobs`."]
    return lines


def _label(report: Report, address: str) -> str:
    """Return a worker's address, after its name if its operator gave it one."""
    name = report.workers[address].name if address in report.workers else ""
    return address if name in ("", address) else f"{printable(name)} ({address})"


def _table(report: Report) -> list[tuple[str, ...]]:
    """Return the header and the rows. A job that has no products has no columns for them."""
    rows = [_HEADER, *_rows(report)]
    return rows if report.started else [(*row[:_WORDS], row[-1]) for row in rows]


def _rows(report: Report) -> list[tuple[str, ...]]:
    """Return a row for each worker, with those in trouble first."""
    workers = sorted(report.workers.items(), key=lambda item: not item[1].events)
    return [
        (
            _label(report, address),
            _story(each),
            str(each.used),
            str(each.unused),
            duration(each.busy_seconds),
        )
        for address, each in workers[:_MOST_WORKERS]
    ]


def _story(worker: WorkerReport) -> str:
    events = [
        f"{what} at {duration(time)}" if time else f"{what} from the start"
        for time, what in worker.events
    ]
    if len(events) > _MOST_EVENTS:
        events[1:-2] = ["…"]
    return ", ".join(events)


def _notes(report: Report) -> list[str]:
    hidden = len(report.workers) - _MOST_WORKERS
    notes = [f"{counted(hidden, 'more worker')}: see `workers`."] if hidden > 0 else []
    backups = sorted(report.task_backups, key=lambda each: -each.seconds)
    for each in backups[:_MOST_BACKUPS]:
        outcome = f"{'saved' if each.won else 'wasted'} about {duration(each.seconds)}"
        worker = _label(report, each.worker)
        notes.append(f"A backup of {each.task!r}, which was on {worker}, {outcome}.")
    if len(backups) > _MOST_BACKUPS:
        notes.append(f"{counted(len(backups) - _MOST_BACKUPS, 'more backup')}: see `task_backups`.")
    if report._omitted:
        notes.append(f"The workers' figures leave out the last {counted(report._omitted, 'task')}.")
    return notes
