"""How much of each kind of work a way to multiply takes. The cost model turns that into time.

Tile sizes are arrays, so that thousands of ways are counted at once.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dask_coded.codes.code import Code, is_plain
from dask_coded.cost.model import COLUMNS
from dask_coded.kernels import precision
from dask_coded.planning.sizes import THINNEST, Axis, Cluster, Problem

# How the operands reach a product: from chunks, as plain Dask does it, or from stored shards.
# One stored operand counts as the left one, whichever side it was encoded for. "across" sums along
# its outer axis.
Method = Literal["coded", "dask", "left", "right", "left across", "right across", "both"]


@dataclass(frozen=True)
class Work:
    features: np.ndarray  # a row for each way, with the cost model's columns
    flops: np.ndarray
    tasks: np.ndarray  # in the graph, parked ones included
    working_bytes: np.ndarray  # what a worker's running tasks need, which cannot be spilled
    resident_bytes: np.ndarray  # its share of the operands, their copies and the result


def piece_size(inner: Axis, size: np.ndarray, code: Code) -> np.ndarray:
    """A plain product runs over several inner chunks, which saves joining them."""
    if inner.fixed or not is_plain(code):
        return size
    return np.minimum(size, inner.largest * -(-THINNEST // inner.largest))


def count_work(
    problem: Problem,
    cluster: Cluster,
    code: Code,
    sizes: np.ndarray,
    method: Method = "coded",
) -> Work:
    """``sizes`` has a row for each way: a tile's height, the inner length and a tile's width."""
    height, length, width = sizes.T.astype(float)
    axes = problem.rows, problem.inner, problem.columns
    down, deep, across = (axis.count(size) for axis, size in zip(axes, sizes.T))
    batch = [Axis(chunks) for chunks in problem.batch]
    stacked = math.prod(axis.largest for axis in batch)
    stacks = math.prod(len(axis.chunks) for axis in batch)
    dtype = problem.dtype
    item = precision.working(dtype).itemsize if precision.is_codable(dtype) else dtype.itemsize
    item *= stacked
    left_item, right_item = (item * share for share in problem.density)
    left = stacks * problem.rows.length * problem.inner.length * left_item
    right = stacks * problem.columns.length * problem.inner.length * right_item
    result = stacks * problem.rows.length * problem.columns.length * item
    workers, remote = cluster.workers, 1 - 1 / cluster.workers

    m, n, p, needed = code.m, code.n, code.p, code.threshold
    units = stacks * down * deep * across
    piece = piece_size(problem.inner, length, code)
    pieces = np.ceil(length / piece)
    lr, lc, rc = np.ceil(height / m), np.ceil(length / p), np.ceil(width / n)
    one_sided = method not in ("coded", "dask", "both")
    if one_sided:  # each shard meets every block of the uncoded operand
        m = n if method.startswith("right") else m
        m, p = (p, m) if method.endswith("across") else (m, p)
        needed, lr, lc, rc = m * p, np.ceil(height / m), np.ceil(length / p), width * p
    products = units * needed
    tasks = products + units + stacks * down * across * np.ceil((deep - 1) / 3)
    parked = units * (code.shards - needed)
    hops = 2 + np.ceil(np.log(deep) / np.log(4))
    copied, moved = 2 * result * (deep - 1), remote * result * (deep - 1)
    copies = np.zeros(len(sizes))

    for total, chunk, outer, count in (
        (left, problem.left, height, down),
        (right, problem.right, width, across),
    ):
        if chunk:
            merged = np.maximum(outer / chunk[0], 1) * np.maximum(piece / chunk[1], 1)
            changed = (outer != chunk[0]) | (piece != chunk[1])
            made = stacks * count * deep * pieces
            tasks = tasks + changed * made * (1 + merged / 2)
            hops = hops + changed / 2
            copies = copies + changed * total
            moved = moved + remote * total * (1 - 1 / merged)
    copied = copied + copies

    operands = lr * lc * left_item + lc * rc * right_item
    output = lr * rc * item
    if is_plain(code) and method in ("coded", "dask"):
        sent = left * np.minimum(across, workers) + right * np.minimum(down, workers)
        # A product runs where its largest chunk lies.
        sent = remote * (sent - np.where(height > width, left, right) / pieces)
        moved, copies = moved + sent, copies + sent
        copied = copied + 2 * result * deep * (pieces - 1)
        working = operands + (2 + 2 * (deep > 1)) * output
        if method == "dask":  # it stacks the terms of a sum before it adds them
            copied = copied + 2 * result * deep + result
    else:
        decoded = products * output
        copied = copied + 2 * decoded + 3 * result * deep
        moved = moved + remote * decoded
        hops = hops + 1
        working = operands + 2 * needed * output + 4 * (deep > 1) * height * width * item
        copies = copies + decoded / np.maximum(1, products / (4 * cluster.lanes))
        if method == "coded":
            cut = left * across + right * down
            copied = copied + 3 * (left + right) + cut * (2 + needed / 2)
            moved = moved + remote * products * operands
            tasks, parked, hops = tasks + 2 * products + 4 * units, 3 * parked, hops + 4
            working = working + (2 + needed / p) * length * np.maximum(height, width) * item
        elif one_sided:
            moved = moved + right * np.minimum(down * needed, workers)

    # The last wave of products may leave cores idle.
    cores = min(cluster.cores, cluster.lanes)
    waves, rest = np.divmod(products, cluster.lanes)
    turns = waves * cluster.lanes / cores + np.where(rest, np.maximum(1, rest / cores), 0)
    busy = np.minimum(cores, products)
    flops = lr * lc * rc * item / 4 * min(problem.density) * (2 if dtype.kind == "c" else 1)
    columns = {
        "lr": lr,
        "lc": lc,
        "rc": rc,
        "flops_per_core": flops * turns,
        "streamed_per_core": operands * turns,
        "copied_per_core": copied / busy,
        "moved_per_core": moved / busy,
        "wire_seconds": moved / (cluster.bandwidth * cluster.hosts),
        "output_per_core": output * turns,
        "tasks": tasks + parked / 4,
        "hops": hops,
        "workers": np.full(len(sizes), workers),
    }
    return Work(
        np.column_stack([columns[name] for name in COLUMNS]),
        2 * lr * lc * rc * stacked * products,
        tasks + parked,
        # While each thread multiplies, the next product's inputs arrive.
        cluster.threads * (working + operands),
        1.5 * (left + right + result * np.minimum(deep, 4) + copies) / workers,
    )
