"""What a program does. Indices count back from the newest array, and wrap round."""

from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest

import dask_coded as dc
from tests.support import strategies as gen
from tests.support.losses import assert_product
from tests.support.programs.calls import CALLS, DIRECT, LAZY, OPERATORS, READS, TABLES
from tests.support.programs.fits import FITS
from tests.support.programs.operands import LIES, TWINS, Known, in_form, lying


class Program:
    def __init__(self, seed, size):
        self.seed, self.size, self.rng = seed, size, np.random.default_rng(seed)
        self.matrices = []  # NumPy's; many are views of one another
        self.held = []  # lazy and coded arrays, with their numbers as they were then
        self.pending = []  # lazy results, and what to check them by
        self.compared = Counter()

    def make(self, dtype, shape, holes):
        matrix = gen.values(self.rng, np.multiply(shape, self.size), dtype)
        self.matrices.append(gen.spoil(self.rng, matrix) if holes else matrix)

    def derive(self, i, twin):
        self.matrices.append(TWINS[twin](_pick(self.matrices, i)))

    def hold(self, i, form):
        self.held.append(self._formed(_pick(self.matrices, i), form))

    def change(self, i, held):
        _changed(_pick(self.held if held else self.matrices, i))

    def encode(self, i, form, options, persist):
        known = self._formed(_pick(self.matrices, i), form)
        X = options.coded(known.array)
        self.held.append(known._replace(array=X.persist() if persist else X))

    def recode(self, i, how):
        known = self._coded(i)
        X = known.array
        if how == "T":
            self.held.append(known.T)
        elif how in ("persist", "repair"):
            self.held.append(known._replace(array=getattr(X, how)()))
        elif X.code.shards < 12:
            more = 2 if how == "stragglers" else 2 * getattr(X.code, how)
            self.held.append(known._replace(array=X.reencode(**{how: more})))

    def multiply(self, call, left, right, options, again, at_once):
        """One product, and then the same again with a twin in the place of one operand."""
        forms = [left[1], right[1]]
        if call in TABLES:
            forms = ["finite floats"] * 2
        elif call in OPERATORS | DIRECT:
            forms[1] = "NumPy"
        pools = (self.held if form == "held" else self.matrices for form in forms)
        pair = [_pick(pool, i) for pool, (i, _) in zip(pools, (left, right))]
        for side, twin in [(0, "itself"), *again]:
            twins = [_twin(x, twin if n == side else "itself") for n, x in enumerate(pair)]
            a, b = map(self._formed, _matching(*twins), forms)
            if call not in LAZY and not isinstance(b.array, np.ndarray):
                b = Known(b.numbers, b.numbers)
            result = CALLS[call](a.array, b.array, options)
            if call in OPERATORS:
                least = "float64" if a.numbers.dtype.kind in "biu" else "float32"
                self._check(result, call, a, b, np.result_type(least, a.numbers, b.numbers))
            elif call in DIRECT:
                self._check(result, call, a, b)
            else:
                self._expect(result, call, a, b)
            if at_once:
                self.compute()

    def compute(self):
        """All that is pending, in one graph."""
        pending, self.pending = self.pending, []
        arrays = dask.persist(*(array for array, _ in pending))
        for array, result, (_, details) in zip(arrays, dask.compute(*arrays), pending):
            assert (array.shape, array.dtype) == (result.shape, result.dtype)
            self._check(result, *details)

    def read(self, i, how):
        X = self._coded(i)
        result, dtype = READS[how](X.array), X.numbers.dtype
        assert (result.shape, result.dtype) == (X.numbers.shape, dtype)
        if dtype.kind in "biu":
            np.testing.assert_array_equal(result, X.numbers)
        else:
            allowed = _tol(dtype) * _norm(X.numbers)
            np.testing.assert_allclose(result, X.numbers, np.finfo(dtype).eps, allowed)
        self.compared[how] += 1

    def gram(self, i):
        X = self._coded(i)
        self._expect(X.array.gram(), "gram", X.T, X)

    def refuse(self, call, lie, side, options):
        pair = [np.ones((self.size, self.size), "int64")] * 2
        pair[side] = lying(lie, pair[side].shape)
        with pytest.raises(dc.CodedError, match=LIES[lie][1]):
            LAZY[call](*pair, options).compute()
        self.compared["refusal"] += 1

    def fit(self, name, i, form):
        x = _pick(self.matrices, i)
        if x.dtype.kind != "c" and len(x) > 1 and np.all(np.abs(x.astype(float)) < 5):
            X = dc.encode(x, stragglers=1) if form == "coded" else self._formed(x, form).array
            FITS[name](X, x.astype(float), self.rng)
            self.compared[name] += 1

    def _coded(self, i):
        return _pick([each for each in self.held if isinstance(each.array, dc.CodedArray)], i)

    def _formed(self, source, form):
        if isinstance(source, Known):
            return source._replace(numbers=source.numbers.copy())
        # Twins get the same chunks, or their names would differ for that reason alone.
        rng = np.random.default_rng(self.seed)
        return in_form("NumPy" if form == "held" else form, source, rng)

    def _expect(self, product, call, a, b):
        """A product of modest size is also an operand for later ones."""
        assert type(product) is da.Array
        self.pending.append((product, (call, a, b)))
        with np.errstate(all="ignore"):
            numbers = a.numbers @ b.numbers
        if numbers.dtype.kind in "biu" or (numbers.itemsize > 2 and np.all(abs(numbers) < 100)):
            self.held.append(Known(product.copy(), numbers, _error(a, b, numbers.dtype)))

    def _check(self, result, call, a, b, dtype=None):
        error = np.full(result.shape, _error(a, b, result.dtype))
        holes = any(np.isinf(x.numbers).any() for x in (a, b))
        if holes and any(x.error or isinstance(x.array, dc.CodedArray) for x in (a, b)):
            # A zero that was decoded is only nearly one, which shows beside an infinity.
            result = np.where(np.isinf(result), np.nan, result)
        limits = {"tol": 1, "scale": error, "loose_infinities": holes}
        assert_product(result, a.numbers, b.numbers, dtype=dtype, **limits)
        self.compared[call] += 1


def _pick(pool, back):
    return pool[-1 - back % len(pool)]


def _changed(source):
    if isinstance(source, np.ndarray) and source.flags.writeable:
        source[0, 0] = source[0, 0] == 0
    elif isinstance(source, Known) and type(source.array) is da.Array:
        source.array[0, 0] = source.numbers[0, 0] = source.numbers[0, 0] == 0
    return source


def _twin(source, twin):
    if twin == "changed in place":
        return _changed(source)
    if isinstance(source, Known):
        return source if twin == "itself" else source.T
    return TWINS[twin](source)


def _matching(a, b):
    """If neither ``b`` nor its transpose fits, the transpose of ``a`` does."""
    return a, next(each for each in (b, b.T, a.T) if each.shape[0] == a.shape[1])


def _norm(matrix):
    return np.linalg.norm(matrix[np.isfinite(matrix)].astype(complex))


def _tol(dtype):
    return 0 if dtype.kind in "biu" else 1e-10 if np.finfo(dtype).bits == 64 else 1e-4


def _error(a, b, dtype):
    """A bound for every entry, which covers each of those in the manual."""
    size_a, size_b, inner = _norm(a.numbers), _norm(b.numbers), len(b.numbers)
    inherited = np.sqrt(inner) * (a.error * size_b + size_a * b.error) + inner * a.error * b.error
    return _tol(dtype) * size_a * size_b + inherited
