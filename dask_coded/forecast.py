"""`plan`: what a product, or storing some data, would cost. It changes nothing on a cluster."""

from __future__ import annotations

import math
import sys
from typing import Any, overload

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from dask_coded.coding import precision
from dask_coded.coding.chunks import is_sparse
from dask_coded.coding.code import Code, whole_number
from dask_coded.coding.parity import mixtures
from dask_coded.errors import CodedValueError
from dask_coded.matmul.api import plan_product
from dask_coded.operands import chunking, entry, frames, validation
from dask_coded.planning.environment import Environment, cost_model
from dask_coded.planning.plan import Plan
from dask_coded.planning.planner import Planner
from dask_coded.planning.sizes import Axis, MatmulProblem
from dask_coded.planning.storage_plan import StoragePlan, StoredData, storage_plan
from dask_coded.plugin import queries
from dask_coded.stored import forms, keeping, persisting, storages

_BOOL = np.dtype(bool)  # which converts to every type


@overload
def plan(a: Any, **options: Any) -> StoragePlan: ...
@overload
def plan(a: Any, b: Any, **options: Any) -> Plan: ...
def plan(  # type: ignore[misc]
    a: Any,
    b: Any = None,
    *,
    workers: int | None = None,
    stragglers: int | None = None,
    hosts: int | None = None,
    code: Code | None = None,
    chunks: Any = "auto",
    dtype: DTypeLike | None = None,
    tol: float | None = None,
) -> Plan | StoragePlan:
    """Say how ``a @ b`` would be computed, or what storing ``a`` would cost, and how long it takes.

    No data is touched, and nothing is installed on the cluster.

    Parameters
    ----------
    a, b : array_like or tuple of int
        The operands of `coded_matmul`, or only their shapes. Without ``b``, the plan is for
        `persist` and `encode` of ``a``, which may also be an xarray object.
    workers : int, optional
        Plan for this many workers. The default is the cluster at hand.
    stragglers, dtype
        As in `coded_matmul` and `encode`.
    hosts : int, optional
        As in `persist`. It applies only to storing.
    code, chunks, tol
        As in `coded_matmul`. They apply only to a product.

    Returns
    -------
    Plan, or without ``b`` a StoragePlan

    Examples
    --------
    >>> plan((4000, 4000), (4000, 4000), workers=8, chunks=(2000, 4000)).chunks
    ((2000, 2000), (4000,))
    >>> plan((100_000, 1000), workers=5, stragglers=1).persist_bytes
    1000000000
    """
    with queries.without_installing():
        if b is not None and hosts is None:
            a, b = _stand_in(a, dtype), _stand_in(b, dtype)
            return plan_product(a, b, workers, stragglers, code, chunks, dtype, tol)
        if b is None and code is None and tol is None and chunking.is_auto(chunks):
            hosts = whole_number("hosts", 0 if hosts is None else hosts, least=0)
            environment = Environment.find(stragglers, workers=workers, hosts=hosts)
            return _plan_storing(_stand_in(a, dtype), environment, hosts, dtype)
    raise CodedValueError(
        "`code`, `chunks` and `tol` are for a product, as in `plan(a, b)`, and `hosts` is for "
        "storing, as in `plan(a)`. Leave out the one that does not apply."
    )


def _plan_storing(x: Any, environment: Environment, hosts: int, dtype: Any) -> StoragePlan:
    cluster, model = environment.cluster, cost_model()
    tolerance = keeping.tolerance_in(environment, hosts)
    width, parity = stripe = keeping.stripe_shape(environment, tolerance)
    arrays = _arrays_in(x)
    nbytes = sum(map(_known_bytes, arrays))
    chunks = max(1, _count_of_chunks(arrays, cluster.workers))
    persisted = StoredData(nbytes, chunks, min(width, chunks), parity)
    encoded = product_seconds = None
    if len(arrays) == 1 and arrays[0].ndim == 2 and precision.is_codable(arrays[0].dtype):
        (matrix,) = arrays
        dtype = validation.result_dtype(matrix.dtype, matrix.dtype, dtype)
        rows, columns = storages.default_chunks(matrix, dtype, cluster)
        is_dense = not is_sparse(matrix)
        has_mixtures = is_dense and mixtures.suits(dtype, columns)
        nbytes = math.prod(matrix.shape) * dtype.itemsize if is_dense else nbytes
        encoded = StoredData(nbytes, len(rows) * len(columns), *stripe, has_mixtures)
        density = min(1.0, (nbytes + 1) / (math.prod(matrix.shape) * dtype.itemsize + 1))
        axes = Axis(rows, fixed=True), Axis(columns, fixed=True), Axis((1,))
        problem = MatmulProblem(*axes, dtype, density=(density, 1.0))
        product_seconds = Planner(problem, cluster, model, 0, Code(1, 1, 1, 1)).best(0).seconds
    return storage_plan(persisted, encoded, product_seconds, cluster, environment.stragglers, model)


def _arrays_in(x: Any) -> list[Any]:
    """Return the arrays that would be stored: one, unless ``x`` is a Dataset."""
    if (xr := sys.modules.get("xarray")) and isinstance(x, xr.Dataset):
        return [each.data for each in x.variables.values() if each.chunks is not None]
    if frames.is_lazy_frame(x):
        raise _unknown_size()
    return [x if isinstance(x, da.Array) else entry.as_operand(x)]


def _known_bytes(array: Any) -> float:
    if is_sparse(array):
        return forms.sparse_nbytes(array)
    nbytes = math.prod(array.shape) * array.itemsize
    if math.isnan(nbytes) or is_sparse(validation.sample_of(array)) or array.dtype.hasobject:
        raise _unknown_size()
    return nbytes


def _unknown_size() -> CodedValueError:
    return CodedValueError(
        "The size of this data is not known until it is computed. Give `plan` a shape and a "
        "`dtype` with about as many bytes."
    )


def _count_of_chunks(arrays: list[Any], workers: int) -> int:
    """Return how many chunks `persist` would keep. A Dataset's several arrays are not split."""
    if len(arrays) != 1:
        return sum(each.npartitions for each in arrays)
    if not isinstance(arrays[0], da.Array):
        return workers
    return math.prod(map(len, persisting.default_chunks(arrays[0], workers)))


def _stand_in(operand: Any, dtype: DTypeLike | None) -> Any:
    """Return an array that takes no memory in place of a shape, and any other operand as it is."""
    if not (isinstance(operand, tuple) and all(isinstance(n, int | np.integer) for n in operand)):
        return operand
    shape = [whole_number("shape", length, least=0) for length in operand]
    zero = np.zeros((), float if dtype is None else validation.result_dtype(_BOOL, _BOOL, dtype))
    try:
        return np.broadcast_to(zero, shape)
    except ValueError as error:
        raise CodedValueError(
            f"No array has the shape {operand}: NumPy's limit is 64 axes and 2**63 bytes. "
            "Plan a part of it."
        ) from error
