"""What the parent of all test workers does once, so that each worker need not."""

import distributed.http.worker.prometheus  # noqa: F401
import pandas
from dask.sizeof import sizeof
from threadpoolctl import threadpool_limits

import dask_coded.stored.encoding  # noqa: F401
import tests.support.clusters  # noqa: F401
from dask_coded.matmul.threads import kernel

threadpool_limits(1)
kernel(int)()  # which looks for the BLAS libraries
sizeof(pandas.Index([]))
