"""The mathematics of codes and of parity, on arrays alone, with no cluster.

A `Code` cuts each operand into blocks, and makes N shards that are weighted sums of them. The
product of two shards is a trigonometric polynomial's value at the shard's angle, so any K products
give the polynomial, and from it every block of the result.

code, circle, padding   name a code; give its weights; say where its blocks lie
decoding, quorum        the weights that decode; whether a set of products is accurate enough
refinement              changes a code without moving data
chunks, precision       which chunks can be multiplied, in which type, and with what error
kernels/                what a task does to its arrays
parity/                 Reed-Solomon parity for stored chunks, which uses no `Code`
"""
