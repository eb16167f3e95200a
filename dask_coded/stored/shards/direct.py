"""Products that are computed at once. A solver's product is less work than building its graph."""

from __future__ import annotations

import functools
import itertools
import pickle
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dask_coded import settings
from dask_coded.backups.roles import Question
from dask_coded.coding import precision
from dask_coded.coding.kernels import direct, plain
from dask_coded.coding.quorum import Quorum
from dask_coded.errors import warn
from dask_coded.matmul.threads import kernel
from dask_coded.operands import validation
from dask_coded.operands.view import View
from dask_coded.planning.recipes.stored import OneSided
from dask_coded.plugin import queries
from dask_coded.stored.shards import product_graphs, products
from dask_coded.stored.shards.health import client_of
from dask_coded.stored.shards.shard_graphs import Shards

# No more than this passes through the scheduler for one product.
_MOST_BYTES = 2**25


class _Part(NamedTuple):
    """A bundle of chunks."""

    keys: list[list[Any]]  # by slot
    answer: Callable[..., Any]


def matmul(a: View, b: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """Return the product of persisted shards and a matrix, or None if that takes tasks."""
    product, shards, matrix, _ = products.one_sided(*products.checked(a, b, dtype), None)
    return _asked(product, shards, matrix) if _is_small(product, matrix) else None


def _is_small(product: OneSided, other: np.ndarray) -> bool:
    held = product.encoding
    if validation.is_unknown(held.outer + held.inner) or not (other.size and sum(held.outer)):
        return False
    kept, needed = sum(product.chunks[product.order][0]), product.quorum.fewest
    answers = kept * product.free[0] * (needed * len(held.outer) if product.across else held.code.p)
    nbytes = (needed * other.size + answers) * precision.working(product.dtype).itemsize
    return len(product.free) == 1 and 0 < kept and nbytes <= _MOST_BYTES


def _asked(product: OneSided, shards: Shards, other: np.ndarray) -> np.ndarray | None:
    parts, quorum = _parts(product, shards, other), product.quorum
    answers = _answers(parts, product, shards, is_joint=product.across)
    if answers is None:
        return None
    options: dict[str, Any] = {"quorum": quorum, "folded": product.across}
    options |= {"dtype": precision.partial(product.dtype), "warn": warn}
    terms = [product.decode(*map(x.get, range(shards.code.shards)), **options) for x in answers]
    width = len(shards.inner)
    by_bundle = [terms[start : start + width] for start in range(0, len(terms), width)]
    summed: Any = zip(*by_bundle) if product.across else by_bundle
    tiles = [plain.total(*each, dtype=product.dtype) for each in summed]
    return np.concatenate(tiles, axis=1 - product.flip)


def _parts(product: OneSided, shards: Shards, other: np.ndarray) -> list[_Part]:
    pieces = list(
        product_graphs.inline_pieces(other, (product.summed, product.free)[product.order]).values()
    )
    how = {"product": product.product, "quorum": product.quorum}
    slots, parts = range(shards.code.shards), []

    @functools.cache  # bundles that meet the same piece share one copy of it on the way
    def answer(*indices: int) -> Callable[..., Any]:
        return kernel(direct.answer, pieces=[pieces[index] for index in indices], **how)

    for bundle, inner in itertools.product(product.bundles, range(len(shards.inner))):
        keys = [[shards.ref(outer, inner, slot).key for outer in bundle] for slot in slots]
        parts.append(_Part(keys, answer(*(bundle if product.across else [inner]))))
    return parts


def _answers(
    parts: Sequence[_Part], product: OneSided, shards: Shards, is_joint: bool
) -> list[dict[int, Any]] | None:
    quorum = product.quorum
    if not (client := client_of(shards)):  # they are in this process
        slots = _nearest(quorum)
        together, graph = slots * is_joint, shards.graph
        if not quorum.accepts(slots):
            return None
        return [
            {slot: answer(slot, together, *map(graph.get, keys[slot])) for slot in slots}
            for keys, answer in parts
        ]
    spares, pickled = (
        settings.spares(),
        functools.cache(functools.partial(pickle.dumps, protocol=5)),
    )
    questions = [Question(keys, quorum, pickled(f), is_joint, spares) for keys, f in parts]
    answers = queries.answers(client, questions)
    return answers and [{slot: pickle.loads(x) for slot, x in each.items()} for each in answers]


def _nearest(quorum: Quorum) -> tuple[int, ...]:
    """The slots that take the least decoding."""
    return tuple(sorted(quorum.order[: quorum.fewest]))
