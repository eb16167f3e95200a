"""The mathematics of stored data: chunks as bytes, stripes of them, and their parity.

`packing` gives each chunk's bytes, `stripes` groups ranges of them that lie on different workers,
and `galois` makes parity from which any lost range comes back bit for bit. `mixtures` adds sums of
rows in floating point, so that a product can go on without a late worker before any rebuild.
"""
