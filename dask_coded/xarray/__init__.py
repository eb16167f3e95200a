"""Coded products by dimension name. Importing this gives xarray's objects a ``coded`` accessor."""

from dask_coded.errors import CodedError


class _MissingExtraError(CodedError, ModuleNotFoundError):
    pass


try:
    from dask_coded.xarray import accessor  # noqa: F401  (which registers itself)
    from dask_coded.xarray.coded import CodedDataArray
    from dask_coded.xarray.products import dot
except ModuleNotFoundError as error:
    if error.name != "xarray":
        raise
    raise _MissingExtraError(
        "dask_coded.xarray needs xarray. Install it with `pip install 'dask-coded[xarray]'`.",
        name=error.name,
    ) from error

__all__ = ["CodedDataArray", "dot"]
