"""Turn what users pass into operands that are safe to multiply.

Every operand comes in through `entry`, which converts it and checks all that can be known without
computing. The chunks of a dask array are checked later, by the first task that reads each (`lazy`).

validation, chunking   check shapes, types and sizes; bring an operand into a plan's chunks
frames, labels         convert lazy DataFrames; align the labels of pandas and xarray
view                   what products need to know of a `CodedArray`
"""
