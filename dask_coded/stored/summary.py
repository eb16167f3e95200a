"""Describe a coded matrix as text and as HTML, without asking the cluster, which could block."""

from __future__ import annotations

import math
from html import escape

from dask.utils import format_bytes

from dask_coded.coding import precision
from dask_coded.coding.chunks import is_sparse
from dask_coded.operands.view import View, has_shards
from dask_coded.text import counted

# Every colour derives from the text's, so that any notebook theme suits.
_CELL = "padding:2px 12px 2px 0;border:0;background:none;text-align:left;vertical-align:top"
_SHARD = "box-sizing:border-box;width:12px;height:12px;border:1.5px solid;border-radius:2px"
_MOST_DRAWN = 128


def text(matrix: View) -> str:
    rows = (f"  {name:11}{value}" for name, value in _facts(matrix).items())
    return "\n".join([f"CodedArray: {_outline(matrix)}", *rows])


def html(matrix: View) -> str:
    cells = {name: escape(value) for name, value in _facts(matrix).items()}
    cells["pieces"] += _drawing(matrix.code.threshold, matrix.code.shards)
    rows = "".join(
        f'<tr style="background:none"><th style="{_CELL};font-weight:normal;opacity:.75">{name}'
        f'</th><td style="{_CELL}">{cell}</td></tr>'
        for name, cell in cells.items()
    )
    return (
        '<div style="border-left:3px solid #8888;padding:2px 0 2px 12px">'
        f"<strong>CodedArray</strong> {escape(_outline(matrix))}"
        '<table style="margin:4px 0 0;border:0;border-collapse:collapse;color:inherit;'
        f'font-size:inherit">{rows}</table></div>'
    )


def _outline(matrix: View) -> str:
    down, across = map(len, matrix.chunks)
    shape = " × ".join("?" if math.isnan(length) else f"{length:,}" for length in matrix.shape)
    return f"{shape} {matrix.dtype}, in {down} × {across} chunks"


def _facts(matrix: View) -> dict[str, str]:
    lazy = matrix._storage.is_lazy
    code, spared = matrix.code, matrix.stragglers
    tolerance = f"{counted(spared, 'worker')} may fail" if spared else "no worker may fail"
    if hosts := matrix._storage.tolerance.hosts:
        tolerance += f", or {counted(hosts, 'whole host')}"
    if has_shards(matrix):
        form = f"shards of {code}, {matrix.side} side"
        pieces = f"{code.shards} shards of each chunk; the threshold is {code.threshold}"
    else:
        form = "exact chunks, with parity"
        pieces = f"any {code.threshold} of {code.shards} in a stripe give the rest"
    return {
        "kept as": form + ", transposed" * matrix._transposed,
        "pieces": pieces,
        "storage": _storage(matrix),
        "tolerance": tolerance if lazy else f"{tolerance} by design; see health()",
        "state": "lazy; persist() keeps it" if lazy else "persisted",
    }


def _storage(matrix: View) -> str:
    plain = math.prod(matrix.shape) * matrix.dtype.itemsize
    if is_sparse(matrix._meta):
        return f"sparse, {matrix._storage.redundancy:.2f}× its stored entries"
    if math.isnan(plain):
        return "unknown, as the chunk sizes are"
    size = format_bytes(matrix.nbytes)
    if has_shards(matrix) and precision.is_exact(matrix.dtype):
        size = f"at most {size}"
    return f"{size}, {matrix.nbytes / plain:.2f}× the matrix" if plain else size


def _drawing(needed: int, shards: int) -> str:
    """Return HTML with a square for each shard. The spare ones are hollow."""
    if shards > _MOST_DRAWN:
        return ""
    squares = "".join(
        f'<span style="{_SHARD}{";background:currentColor" if slot < needed else ""}"></span>'
        for slot in range(shards)
    )
    return (
        '<div aria-hidden="true" style="display:flex;flex-wrap:wrap;gap:3px;max-width:360px;'
        f'margin:3px 0;opacity:.7">{squares}</div>'
    )
