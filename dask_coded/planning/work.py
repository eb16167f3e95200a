"""How much of each kind of work a way to multiply takes. The cost model turns that into time.

Every amount is an array with a row for each code and a column for each tiling, so that thousands
of ways are counted at once. The counts follow the graphs in `dask_coded.graphs`. Changing one
changes what the model's columns mean, so the model must then be measured and trained again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from dask_coded.codes.code import Code, is_plain
from dask_coded.cost.model import COLUMNS
from dask_coded.kernels import precision
from dask_coded.planning.sizes import NARROW, THINNEST, Axis, Cluster, Problem

# How the operands reach a product: from chunks, as plain Dask does it, or from stored shards.
# One stored operand counts as the left one, whichever side it was encoded for. "across" sums along
# its outer axis.
Method = Literal["coded", "dask", "left", "right", "left across", "right across", "both"]

_FAN_IN = 4  # how many terms one task adds up, in Dask's graphs as in ours
_IMBALANCE = 1.5  # the fullest worker's data, over the average


class Work(NamedTuple):
    features: np.ndarray  # the cost model's columns, along a last axis
    flops: np.ndarray
    tasks: np.ndarray  # in the graph, parked ones included
    working_bytes: np.ndarray  # what a worker's running tasks need, which cannot be spilled
    resident_bytes: np.ndarray  # its share of the operands, their copies and the result


def piece_size(inner: Axis, size: Any) -> Any:
    """A plain product runs over several inner chunks, and joins only those that are too thin."""
    if inner.fixed:
        return size
    chunks = -(-size // inner.largest)
    pieces = np.maximum(1, chunks // -(-THINNEST // inner.largest))
    return np.minimum(size, -(-chunks // pieces) * inner.largest)


def count_work(
    problem: Problem,
    cluster: Cluster,
    codes: Sequence[Code],
    sizes: np.ndarray,
    method: Method = "coded",
) -> Work:
    """``sizes`` has a row for each tiling: a tile's height, the inner length and a tile's width.

    The codes are all plain, or none is.
    """
    tally = _Tally(problem, cluster, codes, sizes, method)
    if method == "dask":
        tally.multiply_chunks()
        tally.pass_on(tally.deep == 1)  # in place of a sum
    elif method != "coded":
        tally.use_shards(paired=method == "both")
        tally.decode()
        if method != "both" and problem.columns.length <= NARROW:
            tally.bundle(tally.deep if method.endswith("across") else tally.down)
    elif is_plain(codes[0]):
        tally.multiply_chunks()
        tally.pass_on(True)  # its decode
    else:
        tally.encode()
        tally.decode()
    tally.rechunk()
    tally.add_up()
    return tally.work()


class _Tally:
    """Starts with the products, and each stage of the graph adds its own work. Sizes are bytes."""

    def __init__(
        self,
        problem: Problem,
        cluster: Cluster,
        codes: Sequence[Code],
        sizes: np.ndarray,
        method: Method,
    ) -> None:
        self.problem, self.cluster = problem, cluster
        self.remote = 1 - 1 / cluster.workers  # the chance that what a task needs is elsewhere
        self.height, self.length, self.width = height, length, width = sizes.T.astype(float)
        self.down, self.deep, self.across = map(Axis.count, problem.axes, sizes.T)
        joins = method == "coded" and is_plain(codes[0])
        self.piece = piece_size(problem.inner, length) if joins else length
        self.pieces = np.ceil(length / self.piece)

        batch, dtype = [Axis(chunks) for chunks in problem.batch], problem.dtype
        self.stacked = math.prod(axis.largest for axis in batch)
        self.stacks = math.prod(len(axis.chunks) for axis in batch)
        held = precision.working(dtype) if precision.is_codable(dtype) else dtype
        self.item = held.itemsize * self.stacked
        self.items = left_item, right_item = [self.item * share for share in problem.density]
        rows, inner, columns = (float(axis.length) for axis in problem.axes)
        self.left = self.stacks * rows * inner * left_item
        self.right = self.stacks * inner * columns * right_item
        self.result = self.stacks * rows * columns * self.item

        numbers = np.array([(c.m, c.n, c.p, c.threshold, c.shards) for c in codes], float)
        m, n, p, self.needed, self.shards = numbers.T[..., None]
        if method not in ("coded", "dask", "both"):  # a shard meets every block of the other
            m = n if method.startswith("right") else m
            m, p = (p, m) if method.endswith("across") else (m, p)
            n, self.needed, width = np.ones_like(n), m * p, width * p
        self.blocks = m * p, p * n
        self.lr, self.lc, self.rc = np.ceil(height / m), np.ceil(length / p), np.ceil(width / n)
        self.operands = self.lc * (self.lr * left_item + self.rc * right_item)  # of one product
        self.output = self.lr * self.rc * self.item
        self.units = self.stacks * self.down * self.deep * self.across  # parts of tiles
        self.products = self.units * self.needed

        self.tasks, self.parked = self.products, self.units * (self.shards - self.needed)
        self.hops: Any = 1
        self.merged: Any = 0  # chunks that rechunking reads
        self.transfers: Any = 0
        self.copied: Any = 0
        self.moved: Any = 0
        self.working = 2 * self.operands + self.output  # the next product's inputs arrive meanwhile
        self.spread: Any = self.left + self.right + self.result  # in memory, on all the workers
        self.lumps: Any = 0  # in memory, and too large to spread evenly

    def rechunk(self) -> None:
        for total, item, chunk, outer, count in zip(
            (self.left, self.right),
            self.items,
            (self.problem.left, self.problem.right),
            (self.height, self.width),
            (self.down, self.across),
        ):
            if chunk is None:
                continue
            changed = (outer != chunk[0]) | (self.piece != chunk[1])
            made = changed * self.stacks * count * self.deep * self.pieces
            sources = np.maximum(outer / chunk[0], 1) * np.maximum(self.piece / chunk[1], 1)
            self.tasks = self.tasks + made
            self.merged = self.merged + made * sources
            others = (self.cluster.workers - 1) * (1 - self.remote ** (sources - 1))
            self.transfers = self.transfers + made * others  # one for each worker that has a part
            self.hops = self.hops + changed / 2
            self.copied = self.copied + changed * total
            gathered = self.remote * total * (1 - 1 / sources)
            self.moved = self.moved + gathered
            self.spread = self.spread + changed * total + gathered
            # A chunk's parts are made where it lies.
            self.lumps = self.lumps + (1 + changed) * chunk[0] * chunk[1] * item

    def multiply_chunks(self) -> None:
        """A chunk goes once to each other worker that needs it."""
        # A product runs where its largest chunk lies, if it can.
        at_home = (self.height * self.items[0] > self.width * self.items[1]) / self.pieces
        uses = self.across - at_home, self.down - (1 / self.pieces - at_home)
        for total, outer, count in zip((self.left, self.right), (self.down, self.across), uses):
            copies = (self.cluster.workers - 1) * (1 - self.remote**count)
            self.moved, self.spread = self.moved + copies * total, self.spread + copies * total
            self.transfers = self.transfers + copies * self.stacks * outer * self.deep * self.pieces
        self.copied = self.copied + 2 * self.result * self.deep * (self.pieces - 1)
        self.working = self.working + self.output

    def pass_on(self, where: Any) -> None:
        """A task after each product that only renames it."""
        self.tasks, self.hops = self.tasks + where * self.units, self.hops + where

    def encode(self) -> None:
        """Survey each chunk and take notes. Then for each unit, cut both chunks and encode them."""
        chunks = self.stacks * self.deep * (self.down + self.across)
        self.tasks = self.tasks + 2 * (chunks + self.units + self.products)
        self.parked, self.hops = 3 * self.parked, self.hops + 4
        cut = self.left * self.across + self.right * self.down
        self.copied = self.copied + 3 * (self.left + self.right) + cut * (2 + self.needed / 2)
        shards = self.products * self.operands
        self.moved = self.moved + self.remote * shards
        self.transfers = self.transfers + 2 * self.remote * (self.products + self.units)
        self.spread = self.spread + (cut + shards) * self._in_flight()
        stack = self.length * np.maximum(self.height, self.width) * self.item
        self._make_room(stack * (2 + self.needed / np.minimum(*self.blocks)))

    def use_shards(self, *, paired: bool) -> None:
        self.spread = self.spread + self.left * (self.shards / self.blocks[0] - 1)
        if paired:  # the right shards are lent, which copies nothing, but Dask counts it
            lent = self.deep * self.across
            self.tasks, self.hops = self.tasks + lent * self.needed, self.hops + 1
            self.parked = self.parked + lent * (self.shards - self.needed)
            self.spread = self.spread + self.right * (2 * self.shards / self.blocks[1] - 1)
        else:
            sent = self.right * np.minimum(self.down * self.needed, self.cluster.workers)
            self.moved, self.spread = self.moved + sent, self.spread + sent

    def decode(self) -> None:
        arrived = self.products * self.output
        self.tasks, self.hops = self.tasks + self.units, self.hops + 2
        self.copied = self.copied + 2 * arrived + 3 * self.result * self.deep
        self.moved = self.moved + self.remote * arrived
        self.transfers = self.transfers + self.products - self.units
        self._make_room(2 * self.needed * self.output)
        self.spread = self.spread + arrived * self._in_flight()

    def bundle(self, chunks: np.ndarray) -> None:
        """Each task takes the shards of several of the ``chunks`` along the outer axis."""
        share = np.ceil(chunks / self.needed) / chunks
        self.tasks, self.parked = self.tasks * share, self.parked * share
        self.transfers = self.transfers * share

    def add_up(self) -> None:
        """Sum each tile's parts along the inner axis."""
        tiles, more = self.units / self.deep, self.deep - 1
        self.tasks = self.tasks + tiles * np.ceil(more / (_FAN_IN - 1))
        self.hops = self.hops + np.ceil(np.log2(self.deep) / math.log2(_FAN_IN))
        self.copied = self.copied + 2 * self.result * more
        self.moved = self.moved + self.remote * self.result * more
        self.transfers = self.transfers + self.remote * tiles * more
        terms = np.minimum(self.deep, _FAN_IN) * (more > 0)
        self.working = self.working + terms * self.height * self.width * self.item
        self.spread = self.spread + self.result * terms

    def _make_room(self, stage: np.ndarray) -> None:
        """A thread runs one stage at a time, and what the others hold meanwhile can be spilled."""
        self.lumps = self.lumps + np.minimum(self.working, stage)
        self.working = np.maximum(self.working, stage)

    def _in_flight(self) -> np.ndarray:
        """The share of the products that are under way at once."""
        return np.minimum(1, 4 * self.cluster.lanes / self.units)

    def work(self) -> Work:
        cluster, problem = self.cluster, self.problem
        # The last wave of products may leave cores idle.
        cores = min(cluster.cores, cluster.lanes)
        waves, rest = np.divmod(self.products, cluster.lanes)
        turns = waves * cluster.lanes / cores + np.where(rest, np.maximum(1, rest / cores), 0)
        busy = np.minimum(cores, self.products)
        volume = self.lr * self.lc * self.rc
        # As flops in double precision, which has half the speed of single.
        weight = self.item / 4 * min(problem.density) * (2 if problem.dtype.kind == "c" else 1)
        columns = {
            "lr": self.lr,
            "lc": self.lc,
            "rc": self.rc,
            "flops_per_core": volume * weight * turns,
            "streamed_per_core": self.operands * turns,
            "copied_per_core": self.copied / busy,
            "moved_per_core": self.moved / busy,
            "wire_seconds": self.moved / (cluster.bandwidth * cluster.hosts),
            "output_per_core": self.output * turns,
            "tasks": self.tasks,
            "parked_tasks": self.parked,
            "merged_chunks": self.merged,
            "transfers": self.transfers,
            "hops": self.hops,
            "workers": cluster.workers,
        }
        features = np.empty((*volume.shape, len(COLUMNS)))
        for position, name in enumerate(COLUMNS):
            features[..., position] = columns[name]
        resident = _IMBALANCE * self.spread / cluster.workers + self.lumps
        return Work(
            features,
            2 * volume * self.stacked * self.products,
            self.tasks + self.parked,
            self.working * np.minimum(cluster.threads, self.products),
            resident + np.zeros_like(volume),
        )
