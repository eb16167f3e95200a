"""How much of each kind of work a recipe takes. The cost model turns that into time.

Changing a count changes what the model's columns mean: it must then be measured and trained again.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from dask_coded.cost.model import COLUMNS
from dask_coded.planning.recipes.recipe import FAN_IN, SLOT, Recipe, Source, Stage
from dask_coded.planning.sizes import Cluster

_IMBALANCE = 1.5  # the fullest worker's data, over the average


class Work(NamedTuple):
    features: np.ndarray  # the cost model's columns, along a last axis
    flops: np.ndarray
    tasks: np.ndarray  # in the graph, parked ones included
    working_bytes: np.ndarray  # what a worker's running tasks need, which cannot be spilled
    resident_bytes: np.ndarray  # its share of the operands, their copies and the result


def count_work(recipe: Recipe, cluster: Cluster) -> Work:
    tally = _Tally(recipe, cluster)
    for node in recipe.nodes:
        if isinstance(node, Source):
            tally.hold(node)
        else:
            tally.run(node)
    tally.add_up()
    return tally.work()


class _Tally:
    """A tally adds up the work of a recipe's stages. Its sizes are in bytes."""

    def __init__(self, recipe: Recipe, cluster: Cluster) -> None:
        self.recipe, self.cluster = recipe, cluster
        self.remote = 1 - 1 / cluster.workers  # the chance that what a task needs is elsewhere
        self.products = recipe.started(recipe.product)
        self.units = self.products / recipe.quorum.fewest
        self.depths: dict[Source | Stage, Any] = {}
        self.tasks: Any = 0
        self.parked: Any = 0
        self.hops: Any = 0  # beside one for each stage on the longest way
        self.merged: Any = 0  # chunks that rechunking reads
        self.transfers: Any = 0
        self.copied: Any = 0
        self.moved: Any = 0
        self.working: Any = 0
        self.spread: Any = 0  # in memory, on all the workers
        self.lumps: Any = 0  # in memory, and too large to spread evenly

    def hold(self, source: Source) -> None:
        """Count an operand's memory, and the tasks that rechunk it."""
        count, changed = self.recipe.count(source.axes), source.made_from > 0
        total, joined = count * source.nbytes, np.maximum(1, source.made_from)
        gathered = self.remote * total * (1 - 1 / joined)
        others = (self.cluster.workers - 1) * (1 - self.remote ** (joined - 1))
        self.depths[source] = np.zeros_like(self.products)
        self.tasks = self.tasks + changed * count
        self.merged = self.merged + source.made_from * count
        self.transfers = self.transfers + count * others  # one for each worker that has a part
        self.hops = self.hops + changed / 2
        self.copied = self.copied + changed * total
        self.moved = self.moved + gathered
        self.spread = self.spread + (1 + changed) * total + gathered
        self.lumps = self.lumps + (1 + changed) * source.own_nbytes  # parts are made where it lies

    def run(self, stage: Stage) -> None:
        recipe = self.recipe
        started = recipe.started(stage)
        self.depths[stage] = (started > 0) + np.max([self.depths[x] for x in stage.reads], 0)
        self.tasks = self.tasks + started
        self.parked = self.parked + recipe.count(stage.axes) - started
        self.copied = self.copied + started * stage.copies
        self._fetch(stage)
        read = self._bytes_read(stage)
        if stage is recipe.product:  # the next one's inputs arrive meanwhile
            self._make_room(2 * read + 2 * stage.nbytes)
        elif not stage.is_view:
            self._make_room(read + stage.nbytes)
        is_result = stage is (recipe.product if recipe.last.is_view else recipe.last)
        if not (stage.is_view or is_result):
            under_way = np.minimum(1, 4 * self.cluster.total_threads / self.units)
            self.spread = self.spread + started * stage.nbytes * under_way

    def _fan(self, stage: Stage, read: Source | Stage) -> Any:
        """Return how many results of ``read`` one task of the stage takes."""
        recipe, fan = self.recipe, 1
        for axis in set(read.axes) - set(stage.axes):
            groups = recipe.counts[recipe.within[axis]] if axis in recipe.within else 1
            fan = fan * (recipe.quorum.fewest if axis == SLOT else recipe.counts[axis] / groups)
        return fan

    def _bytes_read(self, stage: Stage) -> Any:
        return sum(self._fan(stage, read) * read.nbytes for read in stage.reads)

    def _fetch(self, stage: Stage) -> None:
        """Count a stage's transfers. An input goes once to each other worker that needs it."""
        recipe, sizes = self.recipe, [read.nbytes for read in stage.reads]
        is_free = stage is recipe.last or not stage.follows
        rivals = recipe.quorum.fewest if SLOT in stage.axes else 1  # they run on different workers
        for index, read in enumerate(stage.reads):
            if (_is_stored(read) and stage is not recipe.last) or not (is_free or index):
                continue
            # A free task runs where its largest input lies, if it can.
            is_largest = sizes[0] > sizes[-1] if index < len(sizes) - 1 else sizes[0] <= sizes[-1]
            fan, count = self._fan(stage, read), recipe.started(read)
            uses = recipe.started(stage) * fan / count
            uses = np.maximum(0, uses - is_free * is_largest / (fan * rivals))
            copies = count * (self.cluster.workers - 1) * (1 - self.remote**uses)
            self.moved, self.transfers = self.moved + copies * read.nbytes, self.transfers + copies
            self.spread = self.spread + copies * read.nbytes * isinstance(read, Source)
            self.hops = self.hops + (stage.kind == "decode" and fan > 1)

    def add_up(self) -> None:
        """Count the tasks that sum each tile's parts."""
        recipe = self.recipe
        tiles, nbytes = recipe.count(recipe.tile_axes), recipe.last.nbytes
        parts = recipe.count([axis for axis in recipe.summed_axes if axis in recipe.product.axes])
        result, more = tiles * nbytes, parts - 1
        left, self.tasks = parts, self.tasks + recipe.mirrors
        while np.any(left > 1):
            is_level, left = left > 1, np.ceil(left / FAN_IN)
            self.hops, self.tasks = self.hops + is_level, self.tasks + is_level * tiles * left
        self.copied = self.copied + 2 * result * more
        self.moved = self.moved + self.remote * result * more
        self.transfers = self.transfers + self.remote * tiles * more
        terms = np.minimum(parts, FAN_IN) * (more > 0)
        self.working = self.working + terms * nbytes
        self.spread = self.spread + result * (1 + terms)

    def _make_room(self, nbytes: Any) -> None:
        """Count a stage's working memory. What other stages hold meanwhile can be spilled."""
        self.lumps = self.lumps + np.minimum(self.working, nbytes) / 2
        self.working = np.maximum(self.working, nbytes)

    def work(self) -> Work:
        cluster, recipe = self.cluster, self.recipe
        rows, inner, columns, weight, stacked = recipe.arithmetic
        # The last wave of products may leave cores idle.
        cores = min(cluster.cores, cluster.total_threads)
        waves, rest = np.divmod(self.products, cluster.total_threads)
        turns = waves * cluster.total_threads / cores + np.where(
            rest, np.maximum(1, rest / cores), 0
        )
        busy, volume = np.minimum(cores, self.products), 1.0 * rows * inner * columns
        amounts = {
            "lr": rows,
            "lc": inner,
            "rc": columns,
            "flops_per_core": volume * weight * turns,
            "streamed_per_core": self._bytes_read(recipe.product) * turns,
            "copied_per_core": self.copied / busy,
            "moved_per_core": self.moved / busy,
            "wire_seconds": self.moved / (cluster.bandwidth * cluster.hosts),
            "output_per_core": recipe.product.nbytes * turns,
            "tasks": self.tasks,
            "parked_tasks": self.parked,
            "merged_chunks": self.merged,
            "transfers": self.transfers,
            "hops": self.hops + self.depths[recipe.last],
            "workers": cluster.workers,
        }
        each = functools.partial(np.broadcast_to, shape=np.shape(volume))
        return Work(
            np.stack([each(amounts[name]) for name in COLUMNS], axis=-1, dtype=float),
            each(2 * volume * stacked * self.products),
            each(self.tasks + self.parked),
            each(self.working * np.minimum(cluster.threads, self.products)),
            each(_IMBALANCE * self.spread / cluster.workers + self.lumps),
        )


def _is_stored(node: Source | Stage) -> bool:
    return node.stored if isinstance(node, Source) else node.is_view and _is_stored(node.reads[0])
