"""What the parent of all test workers does once, so that each worker need not.

An import also holds the GIL, and on a busy machine its worker would be taken for frozen.
"""

import dask.dataframe  # noqa: F401
import distributed.http.worker.prometheus  # noqa: F401
import pandas
import pytest  # noqa: F401
import sparse  # noqa: F401
import xarray  # noqa: F401
import zarr  # noqa: F401
from dask.sizeof import sizeof
from threadpoolctl import threadpool_limits

import dask_coded.linalg
import dask_coded.ml
import dask_coded.stored.encoding  # noqa: F401
import tests.support.clusters  # noqa: F401
from dask_coded.matmul.threads import kernel

threadpool_limits(1)
kernel(int)()  # which looks for the BLAS libraries
sizeof(pandas.Index([]))
