"""Single products: `coded_matmul`, `coded_tensordot` and `multi_dot`, and their plans.

`api` takes a call through four steps, and returns a lazy dask array:

1. `pairing` lines the operands up as `numpy.matmul` would, and describes them by their sizes.
2. `choice` settles the code and the tolerance, and has the planner pick the tiles.
3. `single` brings the operands into the plan's chunks.
4. `tiling` makes the tasks. A plain tile is one task, and a coded one is N products and a decode.

builder, cloning     name and collect tasks; let Dask clone their layers
chain, contraction   the order of `multi_dot`; `tensordot` as one matrix product
threads              limits BLAS's threads inside a task
any_k/               the scheduler's part, which runs only K of a decode's N products
"""
