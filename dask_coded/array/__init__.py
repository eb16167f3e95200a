"""A matrix that is kept coded in the cluster's memory."""

from dask_coded.array.coded_array import CodedArray
from dask_coded.array.encoding import encode

__all__ = ["CodedArray", "encode"]
