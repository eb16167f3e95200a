"""Products as a large cluster gets them, on a small one."""

from unittest import mock

import dask_coded as dc


def crowded_matmul(a, b, **options):
    with mock.patch("dask_coded.matmul.api._CROWD", 0):
        return dc.coded_matmul(a, b, **options)
