"""Products that are computed at once. A solver's product is less work than building its graph."""

from __future__ import annotations

import contextlib
import functools
import itertools
import pickle
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask
import numpy as np

from dask_coded import settings
from dask_coded.array import products
from dask_coded.shards.health import client_of
from dask_coded.codes.quorum import Quorum
from dask_coded.errors import CodedTypeError, warn
from dask_coded.graphs import operands, stored
from dask_coded.graphs.shards import Shards
from dask_coded.graphs.threads import kernel
from dask_coded.graphs.view import View
from dask_coded.kernels import direct, plain, precision
from dask_coded.planning.recipes.stored import OneSided
from dask_coded.scheduling import queries
from dask_coded.scheduling.roles import Question

# No more than this passes through the scheduler for one product.
_MOST_BYTES = 2**25


class _Part(NamedTuple):
    """A bundle of chunks."""

    keys: list[list[Any]]  # by slot
    answer: Callable[..., Any]


def matmul(a: Any, b: Any, *, dtype: Any = None, tol: float | None = None) -> np.ndarray:
    """One operand is a matrix whose shards are persisted."""
    a, b, dtype = products.checked(a, b, dtype)
    other = next((x for x in (a, b) if isinstance(x, np.ndarray) and x.ndim <= 2), None)
    resources = dask.get_annotations().get("resources")
    if other is not None and not resources:  # only tasks wait for a resource
        product, shards, matrix, drop = products.one_sided(a, b, dtype, tol)
        if _is_small(product, matrix) and (result := _asked(product, shards, matrix)) is not None:
            return result.squeeze(drop)
    shards = (a if isinstance(a, View) else b)._shards
    if not resources and (client := client_of(shards)):
        resources = queries.resources_of(client, shards.node.key)
    with dask.annotate(resources=resources) if resources else contextlib.nullcontext():
        return products.matmul(a, b, dtype=dtype, tol=tol).compute()


def _is_small(product: OneSided, other: np.ndarray) -> bool:
    held = product.encoding
    if operands.is_unknown(held.outer + held.inner) or not (other.size and sum(held.outer)):
        return False
    kept, needed = sum(product.chunks[product.order][0]), product.quorum.fewest
    answers = kept * product.free[0] * (needed * len(held.outer) if product.across else held.code.p)
    nbytes = (needed * other.size + answers) * precision.working(product.dtype).itemsize
    return len(product.free) == 1 and 0 < kept and nbytes <= _MOST_BYTES


def _asked(product: OneSided, shards: Shards, other: np.ndarray) -> np.ndarray | None:
    parts, quorum = _parts(product, shards, other), product.quorum
    is_joint = product.across and len(shards.data) != 1
    answers = _answers(parts, product, shards, is_joint)
    if answers is None:
        return None
    decode = functools.partial(product.decode, warn=warn if product.tol is None else None)
    options: dict[str, Any] = {"quorum": quorum, "is_joint": is_joint}
    options["dtype"] = precision.partial(product.dtype)
    terms = [direct.combined(each, decode=decode, **options) for each in answers]
    width = len(shards.inner)
    by_bundle = [terms[start : start + width] for start in range(0, len(terms), width)]
    summed: Any = zip(*by_bundle) if product.across else by_bundle
    tiles = [plain.total(*each, dtype=product.dtype) for each in summed]
    return np.concatenate(tiles, axis=1 - product.flip)


def _parts(product: OneSided, shards: Shards, other: np.ndarray) -> list[_Part]:
    pieces = list(
        stored.inline_pieces(other, (product.summed, product.free)[product.order]).values()
    )
    how = {"product": product.product, "cut": product.cut, "quorum": product.quorum}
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
    if client.asynchronous:
        raise CodedTypeError(
            "This product is computed at once, which would block an asynchronous client. Use "
            "`await client.compute(X @ w)`, or call it in another thread."
        )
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
