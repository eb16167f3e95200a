"""Re-encode without moving data: which steps to take, and what each does to a shard."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np

from dask_coded.coding.circle import CodeAxis
from dask_coded.coding.code import MAX_SHARDS, Code, CodeStep, Side, after, lineage, steps, table
from dask_coded.coding.quorum import dealt


def parent_slot(code: Code, slot: int) -> int | None:
    """Return the slot that this one came from in the code's last step, or None if it was added."""
    kind, _, by = steps(code)[-1]
    if kind == "extend":
        return slot if slot < code.shards - by else None
    return slot // by if kind == "split" else slot


def local_weights(code: Code, side: Side, slot: int) -> np.ndarray:
    """Return how the last step combines the parent shard's parts, by outer and inner part."""
    old = table(lineage(code)[-2], side)[parent_slot(code, slot)]
    new = table(code, side)[slot]
    parts = new.reshape(old.shape[0], -1, old.shape[1], new.shape[1] // old.shape[1])
    return np.einsum("xazb,xz->ab", parts, old) / (old**2).sum()


def usual_homes(code: Code, workers: int) -> dict[int, int]:
    """Return each slot's worker: dealt at first, then its parent's, or the emptiest if added."""
    root, *later = lineage(code)
    workers = min(workers, code.shards)
    homes = dealt(root.shards, workers)
    for descendant in later:
        parents = {slot: parent_slot(descendant, slot) for slot in range(descendant.shards)}
        homes = {slot: homes[parent] for slot, parent in parents.items() if parent is not None}
        loads = Counter(homes.values())
        for slot in range(len(homes), descendant.shards):
            homes[slot] = min(range(workers), key=loads.__getitem__)
            loads[homes[slot]] += 1
    return homes


def routes(code: Code, m: int, n: int, p: int) -> Iterator[Code]:
    """Yield the codes with these numbers that local steps reach, the fewest shards first."""
    if m % code.m or n % code.n or p % code.p:
        return
    factors: dict[CodeAxis, int] = {"p": p // code.p, "m": m // code.m, "n": n // code.n}
    divisors = [
        [d for d in range(1, min(f, MAX_SHARDS) + 1) if f % d == 0] for f in factors.values()
    ]
    for splits in sorted(itertools.product(*divisors), key=np.prod):
        if not m * n * p <= code.shards * np.prod(splits) <= MAX_SHARDS:
            continue
        # Splitting first gives the refinements more angles to spread.
        plan = [CodeStep("split", axis, by) for axis, by in zip(factors, splits)]
        plan += [CodeStep("refine", axis, factors[axis] // by) for axis, by in zip(factors, splits)]
        reached = code
        for step in plan:
            reached = after(reached, step) if step.by > 1 else reached
        yield reached


def descends(code: Code, ancestor: Code) -> bool:
    return ancestor in lineage(code)
