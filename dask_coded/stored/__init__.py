"""Data that outlives its workers: `dask_coded.persist`, and `CodedArray`.

The data is what Dask's `persist` would have made, and the redundancy lies beside it::

    worker       0        1        2        3
    stripe 0   chunk 0  chunk 1  chunk 2  parity
    stripe 1   chunk 0  chunk 1  parity   chunk 3
    stripe 2   chunk 0  parity   chunk 2  chunk 3
    stripe 3   parity   chunk 1  chunk 2  chunk 3

A *stripe* is K ranges of bytes on K workers, with Reed-Solomon *parity* on as many others as may
fail. Any K of its pieces give the rest back, bit for bit. So a read is an ordinary read, and a lost
chunk is rebuilt under its own key.

persisting, encoding, inspection   `persist`; `encode`; `health` and `verify`
coded_array, protocols, summary    `CodedArray`; NumPy's functions on it; its repr
storages, reencoding               choose a matrix's storage; change it
chunk_storage, keeping, forms      the default storage; the tasks that mark chunks; their formats
health, sparse_sums, subscripts    `Health`; sums of sparse chunks; the subscripts of `einsum`
durability/                        how the cluster makes parity and rebuilds chunks
passes/                            `matvec` and its like, computed without tasks
shards/                            the other storage, for a matrix that was given a `Code`
"""
