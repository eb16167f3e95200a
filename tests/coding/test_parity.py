"""The mathematics: any K pieces give the rest, stripes spare any workers, and bytes stay put."""

import itertools
import pickle
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import sparse as pydata
from distributed.protocol import deserialize_bytes, serialize_bytes
from scipy import sparse

from dask_coded.coding.parity import galois, mixtures, stripes
from dask_coded.coding.parity.packing import Packed, settled, unpacked
from dask_coded.coding.quorum import Tolerance
from tests.support.collections import _table, assert_same_bits

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(("data", "parity"), [(1, 2), (3, 1), (6, 2), (14, 2), (4, 4)])
def test_every_set_of_survivors_gives_the_same_bytes(data, parity):
    def combined(weights, pieces):
        total = np.zeros(192, np.uint8)
        for weight, piece in zip(weights, pieces):
            galois.add_multiple(total, weight, piece, 64)
        return total

    pieces = [RNG.integers(0, 256, 192 - 9 * slot, np.uint8) for slot in range(data)]
    pieces += [combined(row, pieces) for row in galois.parity_weights(data, parity)]
    for known in itertools.combinations(range(data + parity), data):
        for lost in set(range(data)) - set(known):
            weights = galois.rebuilding_weights(data, parity, known, lost)
            found = combined(weights, [pieces[slot] for slot in known])
            assert found[: len(pieces[lost])].tobytes() == pieces[lost].tobytes()


class Worker(NamedTuple):
    host: int
    number: int


def laid(sizes, workers, asked, unit=1):
    """Return the stripes, and the bytes that are kept over those of the chunks."""
    chunks = {w: [((w, n), size) for n, size in enumerate(x)] for w, x in zip(workers, sizes) if x}
    found = stripes.lay_out(chunks, workers, asked, Counter(), unit)
    parity = sum(max(map(len, each.data)) * len(each.parity) for each in found)
    return found, 1 + parity / sum(map(sum, sizes))


@pytest.mark.parametrize("seed", range(60))
def test_stripes_cover_every_byte_once_and_tolerate_what_can_be(seed):
    rng, unit = np.random.default_rng(seed), 1 + seed % 3 * 7
    workers = [Worker(host, n) for host in range(1 + seed % 4) for n in range(rng.integers(2, 9))]
    sizes = [
        (unit * rng.integers(1, 10**6, rng.integers(not n, 4))).tolist()
        for n, _ in enumerate(workers)
    ]
    asked = Tolerance(int(rng.integers(1, 5)), int(rng.integers(0, 3)))
    goal, covered = stripes.attainable(workers, asked), Counter()
    for stripe in laid(sizes, workers, asked, unit)[0]:
        places = [{span.chunk[0] for span in tape.spans} for tape in stripe.data]
        places += [{worker} for worker in stripe.parity]
        hosts = [{worker.host for worker in each} for each in places]
        assert stripes.can_lose(places, len(stripe.parity)) >= goal.workers
        assert stripes.can_lose(hosts, len(stripe.parity)) >= goal.hosts
        for span in (span for tape in stripe.data for span in tape.spans):
            assert span.start % unit == span.stop % unit == 0
            covered[span.chunk] += span.stop - span.start
    assert covered == {(w, n): size for w, x in zip(workers, sizes) for n, size in enumerate(x)}


@pytest.mark.parametrize(
    ("hosts", "each", "asked", "expected"),
    [(1, 8, (2, 0), 8 / 6), (1, 100, (2, 0), 16 / 14), (3, 4, (2, 1), 1.5), (2, 3, (1, 1), 2)],
)
def test_the_bytes_that_are_kept(hosts, each, asked, expected):
    workers = [Worker(host, n) for host in range(hosts) for n in range(each)]
    sizes = [[10**7, 3 * 10**6]] * len(workers)
    assert laid(sizes, workers, Tolerance(*asked))[1] == pytest.approx(expected, rel=0.001)


TABLE = _table(RNG)
CHUNKS = {
    "by columns": RNG.random((5, 6)).T,
    "strided": RNG.random((6, 6))[::2],
    "empty": np.zeros((0, 3)),
    "no axes": np.array(3.0),
    "text": np.array(["ab", "c"]),
    "records": np.ones(3, "i4,f8"),
    "objects": np.array(["a", None, {"b": 3}], object),
    "masked": np.ma.masked_less(RNG.random((4, 4)), 0.5),
    "csr with duplicates": sparse.csr_matrix(([1.0, 2.0, 3.0], [2, 0, 2], [0, 3]), (1, 3)),
    "coo": sparse.coo_array(np.eye(3)),
    "lil": sparse.lil_matrix(np.eye(3)),
    "pydata": pydata.random((4, 5, 6), 0.2, random_state=0),
    "frame": TABLE,
    "slice of a frame": TABLE.iloc[3:20],
    "joined frames": pd.concat([TABLE, TABLE]).set_index(["kind", "word"]),
    "frame of objects": pd.DataFrame({0: pd.Series(["a", 1], dtype=object), 1: [1.5, 2]}),
    "series": TABLE["kind"],
}


@pytest.mark.parametrize("name", CHUNKS)
def test_a_chunk_comes_back_whole_and_its_seal_outlives_use_and_travel(name):
    packed = Packed(chunk := settled(CHUNKS[name]))
    digest = packed.digest()
    again = unpacked(packed.header, packed.read(0, digest.size).copy())
    assert_same_bits(again, CHUNKS[name])
    for each in chunk, again:
        for moved in pickle.loads(pickle.dumps(each)), deserialize_bytes(serialize_bytes(each)):
            repr(moved.max() if sparse.issparse(moved) and moved.format == "csr" else moved)
            assert digest.matches(Packed(moved).digest())


def test_one_flipped_bit_or_changed_object_breaks_a_seal():
    frame = pd.DataFrame({"x": [1.0, 2.0], "y": pd.Series(["a", 1], dtype=object)})
    digest = Packed(frame).digest()
    assert not digest.matches(Packed(frame.assign(x=[1.0, np.nextafter(2, 3)])).digest())
    assert not digest.matches(Packed(frame.assign(y=pd.Series(["a", 2], dtype=object))).digest())


NORMAL, W = RNG.normal(size=(6, 80, 500)), RNG.normal(size=(500, 1))
KERNEL = np.exp(-((RNG.random((6, 80, 1)) - RNG.random(500)) ** 2) / 0.001)
PRODUCTS = {
    "normal": (NORMAL, W, True),
    "float32": (NORMAL.astype("f4"), W.astype("f4"), True),
    "complex": (NORMAL + 1j * NORMAL[::-1], W, True),
    "near zero": (NORMAL - NORMAL @ W @ W.T / (W.T @ W), W, True),
    "counts and empty rows": (
        RNG.poisson(0.3, NORMAL.shape) * (NORMAL[..., :1] > 0) * 1.0,
        W,
        True,
    ),
    "rows of many sizes": (NORMAL * 10.0 ** RNG.integers(-9, 9, (6, 80, 1)), W, False),
    "Sinkhorn": (KERNEL, np.exp(-300 * np.linspace(0, 1, 500))[:, None], False),
    "an infinity": (np.where(NORMAL > 4, np.inf, NORMAL), W, False),
    "subnormal": (NORMAL * 1e-320, W, False),
}


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("late", [(0,), (3,), (1, 4)])
def test_a_recovered_product_is_within_the_tolerance_or_is_refused(name, late):
    pieces, w, is_benign = PRODUCTS[name]
    mixed, tol = np.zeros_like(pieces[:2]), 1e-4 if pieces.dtype == "f4" else 1e-10
    sizes = [mixtures.add(mixed, x, piece)[0] for x, piece in zip(mixtures.weights(6, 2).T, pieces)]
    slots = [slot for slot in range(8) if slot not in late][:6]
    with np.errstate(invalid="ignore"):
        products = {slot: [*pieces, *mixed][slot] @ w for slot in slots}
    found = mixtures.recovered(late[0], products, sizes, 2, w, tol)
    if len(late) == 1:
        assert (found is not None) == is_benign
    if found is not None:
        wide = pieces[late[0]].astype(np.clongdouble)
        assert (abs(found - wide @ w) <= tol * (abs(wide) @ abs(w))).all()
