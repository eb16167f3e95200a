"""A matrix that is kept coded in the cluster's memory."""

from dask_coded.stored.coded_array import CodedArray
from dask_coded.stored.encoding import encode
from dask_coded.shards.health import Health

__all__ = ["CodedArray", "Health", "encode"]
