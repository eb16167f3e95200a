"""What one task does to its blocks. No Dask.

Every operand is taken as *rows × inner*: a right operand is passed transposed, which costs
nothing, since each kernel keeps the memory order that it is given.
"""
