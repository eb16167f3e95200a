"""Coded products by dimension name. Importing this gives each DataArray a ``coded`` accessor."""

from dask_coded.errors import CodedError


class _MissingExtraError(CodedError, ModuleNotFoundError):
    pass


try:
    from dask_coded.xarray import accessor  # noqa: F401  (which registers itself)
    from dask_coded.xarray.labelled import CodedDataArray, dot
except ModuleNotFoundError as error:
    if error.name != "xarray":
        raise
    raise _MissingExtraError(
        "dask_coded.xarray needs xarray. Install it with `pip install 'dask-coded[xarray]'`.",
        name=error.name,
    ) from error

__all__ = ["CodedDataArray", "dot"]
