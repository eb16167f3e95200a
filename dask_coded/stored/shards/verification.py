"""Ask the holders of shards which of them no longer match their seals."""

from __future__ import annotations

import itertools
import math
import pickle
from collections import defaultdict
from collections.abc import Sequence

from dask_coded.backups.roles import Question
from dask_coded.coding.code import Code
from dask_coded.coding.decoding import Goal
from dask_coded.coding.kernels import checksums
from dask_coded.coding.quorum import Quorum
from dask_coded.errors import CodedError, warn
from dask_coded.planning.encoding import Position
from dask_coded.plugin import queries
from dask_coded.stored.shards.health import client_of, locate
from dask_coded.stored.shards.shard_graphs import Shards

# For each chunk that has any: its damaged slots, and where they lie.
Damage = dict[Position, dict[int, str]]

_ALONE = Quorum(Goal(Code(1, 1, 1, 1)))
_TRIES = 5  # a worker may freeze or die while it is being asked
UNASKED = (
    "The workers could not be asked whether their data is damaged. Use a client that is not "
    "asynchronous, and leave the setting `coded.plugin` on."
)


def damage(shards: Shards, *, insist: bool = True) -> Damage:
    """Among the shards that can be read now. If their workers cannot be asked, raise or warn."""
    found: Damage = defaultdict(dict)
    if not (client := client_of(shards)):
        for position in () if shards.is_lazy else shards.positions:
            for slot in checksums.damaged(0, (), *map(shards.graph.get, shards.keys(position))):
                found[position][slot] = "this process"
        return dict(found)
    for _ in range(_TRIES):
        groups, call = _by_holder(shards), pickle.dumps(checksums.damaged)
        keys = ([shards.ref(*position, slot).key for position in each] for _, slot, each in groups)
        questions = [Question([each], _ALONE, call, is_joint=False) for each in keys]
        if (answers := queries.answers(client, questions) if questions else []) is not None:
            for (worker, slot, positions), answer in zip(groups, answers):
                for index in pickle.loads(answer[0]):
                    found[positions[index]][slot] = worker
            return dict(found)
    if insist:
        raise CodedError(UNASKED)
    warn(UNASKED)
    return {}


def warn_of_unchecked(workers: Sequence[str]) -> None:
    if workers:
        warn(
            f"The workers {', '.join(workers)} did not answer, so their part was not checked. "
            "Ask again when they are back."
        )


def _by_holder(shards: Shards) -> list[tuple[str, int, list[Position]]]:
    """In groups that fit a worker's memory, for they may have been spilled."""
    located, groups = locate(shards), defaultdict(list)
    for bundle, inner in itertools.product(shards.bundles(math.inf), range(len(shards.inner))):
        for outer in bundle:
            for slot, (worker, _) in located[outer, inner].homes:
                groups[str(worker), slot, bundle.start, inner].append((outer, inner))
    return [(worker, slot, positions) for (worker, slot, *_), positions in groups.items()]
