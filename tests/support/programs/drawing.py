"""Hypothesis draws the programs, and shortens one that fails."""

import warnings
from collections import Counter
from contextlib import contextmanager, nullcontext, suppress
from unittest import mock

import dask
from distributed import Future
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import dask_coded as dc
from tests.support import strategies as gen
from tests.support.losses import hasty
from tests.support.programs.calls import CALLS, LAZY, READS, Options
from tests.support.programs.fits import FITS
from tests.support.programs.operands import FORMS, LIES, TWINS
from tests.support.programs.steps import Program


def among(*choices):
    return st.sampled_from(choices)


def step(method, **arguments):
    return st.tuples(st.just(method), st.fixed_dictionaries(arguments))


picks = st.integers(0, 7)
types = among("float64", "float32", "int64") | gen.dtypes
forms = among("NumPy") | among(*FORMS)
options = st.builds(Options, st.none() | gen.codes, among("left", "right"), among("auto", 4))
operands = st.tuples(picks, among("NumPy", "held") | forms)
repeats = st.tuples(among(1, 0), among("transposed", "changed in place") | among(*TWINS))


def products(calls):
    again = st.lists(repeats, min_size=1, max_size=2)
    return step(
        "multiply",
        call=calls,
        left=operands,
        right=operands,
        options=options,
        again=again,
        at_once=st.booleans(),
    )


matrices = step(
    "make", dtype=types, shape=among((1, 1), (1, 2), (2, 1)), holes=among(False, False, True)
)


encodings = step("encode", i=picks, form=forms, options=options, persist=st.booleans())
others = st.one_of(
    matrices,
    encodings,
    step("derive", i=picks, twin=among(*TWINS)),
    step("hold", i=picks, form=among(*(form for form in FORMS if form.startswith("Dask")))),
    step("recode", i=picks, how=among("T", "persist", "repair", "m", "n", "p", "stragglers")),
    step("read", i=picks, how=among(*READS)),
    step("gram", i=picks),
    step("change", i=picks, held=st.booleans()),
    step("refuse", call=among(*LAZY), lie=among(*LIES), side=among(0, 1), options=options),
    step("fit", name=among(*FITS), i=picks, form=among("NumPy", "Dask, transposed", "coded")),
    step("compute"),
)


def programs(calls):
    """Each has two matrices, an encoding, and two products or more by one of these calls."""
    start = st.tuples(matrices, matrices, encodings)
    later = among(others, others, products(among(*CALLS))).flatmap(lambda each: each)
    parts = (
        start,
        st.lists(others, max_size=2),
        st.tuples(products(calls)),
        st.lists(later, max_size=4),
    )
    return st.tuples(*parts).map(lambda parts: [each for part in parts for each in part])


def play(seed, size, steps):
    program = Program(seed, size)
    for method, arguments in steps:
        getattr(program, method)(**arguments)
    program.compute()
    return program.compared


@contextmanager
def on_cluster(cluster, keep):
    """A name that comes again finds its earlier result if that is kept, or races its drop."""
    kept = []
    keeping = mock.patch.object(Future, "release", lambda future: kept.append(future))
    try:
        with keeping if keep else nullcontext():
            yield
    finally:
        while kept:
            with suppress(RuntimeError):  # the scheduler unpickles some, which no client owns
                kept.pop().release()
    cluster.wait_until_empty()


def run(count, *, cluster=None, start=0, calls=tuple(CALLS)):
    """The same programs for the same ``start``. Count them, and the results of each kind."""
    tally = Counter()

    @seed(start)
    @settings(gen.examples(count), report_multiple_bugs=False)
    @given(gen.seeds, among(2, 3, 4), programs(among(*calls)))
    def check(seed, size, steps):
        # Without a cluster, each decode gets as few products as will do, and any of them.
        with on_cluster(cluster, seed % 2) if cluster else dask.config.set(scheduler=hasty(seed)):
            tally.update(play(seed, size, steps), programs=1)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dc.CodedWarning)  # none excuses a wrong result
        # It is the scheduler's thread that does.
        warnings.filterwarnings("ignore", "Do not use the `random` module inside strategies")
        check()
    return tally
