"""What one task of a product does to its arrays. Nothing here imports Dask.

A coded product runs `encode`, `multiply` and `decode`, and an uncoded one runs `plain`. `restore`
gives a chunk or a lost shard back, `refine` cuts a shard finer, and `records` pass between them.
`scaling`, `nonfinite`, `integers` and `tiny_entries` keep the mixing of rows from harming values.

Every operand is taken as *rows × inner*: a right operand is passed transposed, which costs
nothing, since each kernel keeps the memory order that it is given.
"""
