"""Passes without tasks. A solver's step on kept chunks is less work than building its graph.

The client sends the scheduler a function, its operand and the chunks' keys. The scheduler asks each
worker once for the sum over its own chunks, and adds up the answers::

    client --> scheduler --> worker 0:  f(chunk 0, w) + f(chunk 3, w)
                         --> worker 1:  f(chunk 1, w) + f(chunk 2, w)

The chunks are ordinary keys, so they may be stored with parity, or just persisted. When a worker is
late, the first of these that applies is used:

1. A plain product is recovered from the mixtures of its stripes (`recovery`).
2. A chunk with parity gets a second copy, and that copy's worker is asked (`rounds`).
3. The pass is given up, and the client runs it as tasks, whose backups make the chunk again.

`products` has the client's side for a `CodedArray`, and `operator` wraps that for SciPy.
"""
