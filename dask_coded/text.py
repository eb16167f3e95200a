"""Numbers and tables, as plans and commands print them."""

from __future__ import annotations

from collections.abc import Sequence


def table(rows: Sequence[Sequence[str]], *, left: int) -> str:
    """The first ``left`` columns are aligned to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    aligns = "<" * left + ">" * (len(widths) - left)
    lines = ("  ".join(map("{:{}{}}".format, row, aligns, widths)) for row in rows)
    return "\n".join(line.rstrip() for line in lines)


def printable(value: object) -> str:
    """Return a user's text with its control characters spelled out, so no terminal obeys them."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds:.3f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def amount(nbytes: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= 0.9995 * size:
            return f"{nbytes / size:.3g} {unit}"
    return f"{nbytes:.0f} B"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number:,} {noun}s"
