"""Experiments worth timing: random products of a given size, and varied ways to compute each."""

from __future__ import annotations

import math
from dataclasses import replace
from random import Random

from dask_coded import forecast
from dask_coded.cli.experiments import STORED, Experiment, Multiplying, Product, Storing
from dask_coded.coding.code import Code
from dask_coded.planning.environment import Environment
from dask_coded.planning.plan import Plan

# Son and Lee's three families: square × square, long-thin × short-wide, short-wide × long-thin.
FAMILIES = "square", "outer", "inner"
NARROW = "narrow"  # a tall matrix times a few vectors

# A plan that is this many times slower than the best would never be chosen, and takes long to time.
_HOPELESS = 2.5
_SHARE_WITH_A_CODE = 0.5


def random_product(family: str, side: int, random: Random, units: int | None = None) -> Product:
    """Return a product with as much data as squares of this side, in ``units`` pairs of chunks."""
    thin = max(2, round(side / _between(4, 20, random)))
    wide = max(2, round(side / _between(1, 4, random)))
    shape = {
        "square": (side, side, side),
        "outer": (round(side * random.uniform(1.2, 1.9)), thin, round(side * 1.5)),
        "inner": (thin, round(1.3 * side**2 / thin), round(thin * random.uniform(0.7, 1.3))),
        NARROW: (3 * side**2 // wide, wide, random.choice([1, 1, 1, 8, 32])),
    }[family]
    # Most users choose a few large chunks, and some far too many.
    most = 4000 if family == "square" and random.random() < 0.4 else 150
    units = units or round(_between(most / 75, most, random))
    counts, bias = [1, 1, 1], [_between(1, 2, random) for _ in shape]
    while math.prod(counts) < units:
        counts[max(range(3), key=lambda axis: bias[axis] * shape[axis] / counts[axis])] += 1
    chunks = tuple(-(-length // count) for length, count in zip(shape, counts))
    return Product(family, shape, chunks, "float32" if random.random() < 0.15 else "float64")


def single_products(product: Product, count: int, random: Random) -> list[Multiplying]:
    """Return up to ``count`` ways to multiply: the planner's, plain Dask's, and some others."""
    workers = Environment.find().cluster.workers
    planner = product.planner(2 if workers >= 8 and random.random() < 0.3 else None)
    codes = _codes(workers, planner.stragglers)
    best, *tilings = planner.sweep()
    others = [Multiplying(product, "coded", plan) for plan in _varied(tilings, best, random)]
    if codes and random.random() < _SHARE_WITH_A_CODE:
        plan = random.choice(replace(planner, code=random.choice(codes)).sweep()[:3])
        others.insert(1, Multiplying(product, "coded", plan))
    dask = planner.plain_dask()
    if dask.seconds < max(1.5, _HOPELESS * best.seconds):
        others.insert(0, Multiplying(product, "dask", dask))
    return [Multiplying(product, "coded", best), *others][:count]


def stored_product(method: str, side: int, random: Random) -> Experiment:
    """Return a product by one of the `STORED` methods: of a default array, or one with a code."""
    found = Environment.find()
    paired = method == STORED[2]
    product = random_product(random.choice(FAMILIES) if paired else NARROW, side, random, units=8)
    if method == STORED[1]:
        shape, chunks = ((i, r, c) for r, i, c in (product.shape, product.chunks))
        product = Product(NARROW, shape, chunks, product.dtype)
    codes = _codes(found.cluster.workers, found.stragglers)
    codes = [code for code in codes if paired or code.n == code.p == 1]
    has_code = codes and random.random() < _SHARE_WITH_A_CODE
    return Multiplying.stored(product, method, random.choice(codes) if has_code else None)


def storing(method: str, side: int, random: Random) -> list[Experiment]:
    """Return work by one of the `STORING` methods, or none if no worker can be spared."""
    workers = Environment.find().cluster.workers
    if workers < 2:
        return []
    columns = max(64, round(side / _between(1, 4, random)))
    rows, count = 3 * side**2 // columns + workers, workers * random.choice([1, 1, 2, 5])
    product = Product(NARROW, (rows, columns, 1), (-(-rows // count), columns, 1))
    stragglers = 2 if workers >= 8 and random.random() < 0.6 else None
    return [Storing(product, method, forecast.plan(product.left(), stragglers=stragglers))]


def _codes(workers: int, stragglers: int) -> list[Code]:
    """Return a few codes of each family that fit these workers."""
    numbers = (2, 1, 1), (1, 2, 1), (2, 2, 1), (3, 2, 1), (4, 3, 1), (1, 1, 2), (2, 2, 2)
    codes = (Code(m, n, p, p * m * n + p - 1 + stragglers) for m, n, p in numbers)
    return [code for code in codes if stragglers and code.shards <= workers]


def _varied(plans: list[Plan], best: Plan, random: Random) -> list[Plan]:
    """Shuffle the plans, favouring the fast ones between which the planner must choose."""
    ratios = [(plan.seconds / best.seconds, plan) for plan in plans]
    ratios.sort(key=lambda pair: (pair[0] > _HOPELESS, pair[0] * _between(1, 3, random)))
    return [plan for _, plan in ratios]


def _between(low: float, high: float, random: Random) -> float:
    """Return a random number, drawn on a logarithmic scale."""
    return low * (high / low) ** random.random()
