"""Products and decompositions by dimension name. Importing this adds the ``coded`` accessors.

Each operation sorts an array's dimensions into rows and columns, reshapes its data to that matrix,
and calls the unlabelled function. The result's labels are worked out apart, on outlines that hold
no data (`dimensions`). `products` has `dot`, `modes` has `svd`, and `coded` has the DataArray that
keeps its matrix stored (`storage`).
"""

from dask_coded.errors import CodedError


class _MissingExtraError(CodedError, ModuleNotFoundError):
    """xarray is not installed."""


try:
    from dask_coded.xarray import accessor  # noqa: F401  (which registers itself)
    from dask_coded.xarray.coded import CodedDataArray
    from dask_coded.xarray.modes import svd
    from dask_coded.xarray.products import dot
except ModuleNotFoundError as error:
    if error.name != "xarray":
        raise
    raise _MissingExtraError(
        "dask_coded.xarray needs xarray. Install it with `pip install 'dask-coded[xarray]'`.",
        name=error.name,
    ) from error

__all__ = ["CodedDataArray", "dot", "svd"]
