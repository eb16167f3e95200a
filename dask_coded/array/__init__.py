"""A matrix that is kept coded in the cluster's memory."""

from dask_coded.array.coded_array import CodedArray
from dask_coded.array.encoding import encode
from dask_coded.array.health import Health

__all__ = ["CodedArray", "Health", "encode"]
