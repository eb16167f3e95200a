"""The effect of a function, method or type, by its module and its name."""

from __future__ import annotations

import functools
import operator
import re
import sys
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from dask_coded import settings


class Effect(IntEnum):
    """What running a task does, from the safest to repeat to the least safe."""

    COMPUTES = 0  # only its value
    READS = 1  # from outside the cluster, where the data may change
    UNKNOWN = 2  # such as a user's own function
    ACTS = 3  # it writes, changes an input, holds a lock, or works in step with other tasks


class Finding(NamedTuple):
    """An effect, and the name of the function or type that has it."""

    effect: Effect
    name: str = ""


HARMLESS = Finding(Effect.COMPUTES)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Their functions compute, unless a name says otherwise.
_LIBRARIES = _names(
    "bottleneck cftime cudf cupy cupyx dask dask_glm dask_ml flox multipledispatch numbagg numpy "
    "numpy_groupies opt_einsum pandas pyarrow scipy sklearn sparse xarray xeofs "
    "cmath collections contextlib copy cytoolz datetime dateutil decimal fractions functools "
    "itertools json math pytz re statistics toolz zoneinfo"
)
# Their objects stand for outside data. Of their functions, only the readers are known.
_STORAGE = _names(
    "fsspec h5netcdf h5py netCDF4 pandas.io pathlib pyarrow._csv pyarrow._dataset "
    "pyarrow._dataset_parquet pyarrow._fs pyarrow._parquet pyarrow._s3fs pyarrow._gcsfs "
    "pyarrow.csv pyarrow.dataset pyarrow.fs pyarrow.orc pyarrow.parquet gcsfs s3fs scipy.io "
    "sklearn.datasets xarray.backends zarr"
)
# All that is in them reads, unless it writes.
_READERS = _names(
    "dask.array.image dask.bag.avro dask.bag.text dask.bytes dask.dataframe.dask_expr.io.parquet "
    "dask.dataframe.io.csv dask.dataframe.io.hdf dask.dataframe.io.json dask.dataframe.io.orc "
    "dask.dataframe.io.parquet dask.dataframe.io.sql"
)
# Parts of the libraries that set a process's state, or run code that cannot be seen.
_OPAQUE = _names("dask.config numpy.ctypeslib numpy.f2py pandas._config pyarrow._flight")
LOCKS = _names(
    "distributed.lock distributed.multi_lock distributed.queues distributed.semaphore "
    "distributed.variable"
)
# Shuffles and collectives, whose tasks share state.
_IN_STEP = _names("distributed.shuffle mpi4py partd torch.distributed xgboost.collective")
_ACTING = _names(
    "dask.dataframe.io.hdf._link dask.dataframe.shuffle.barrier dask.dataframe.shuffle.collect "
    "dask.dataframe.shuffle.shuffle_group_3 dask.bag.core.collect dask.bag.core.partition "
    "lightgbm.dask._train_part xgboost.dask.dispatched_train xgboost.dask.do_train "
    "xgboost.dask.fn numpy.copyto numpy.fill_diagonal numpy.place numpy.put numpy.put_along_axis "
    "numpy.putmask"
)

_WRITING_WORDS = _names(
    "dump mmwrite partd save savemat savetxt savez store tofile touch unlink write writer"
)
_READING_WORDS = _names("fromfile fromregex genfromtxt load loadmat loadtxt mmread open read")
# `to_frame` converts and `to_csv` writes. A `to_...` that is not listed here counts as a writer.
_CONVERSIONS = _names(
    "0d 2d array arrays arrow backend bag banded base batches block buffer bytes cftime complex "
    "container coo coord corr cupy dask dataarray dataframe dataset datetime datetime64 "
    "datetimearray datetimeindex delayed dense device dict duck flat frame index int julian like "
    "list masked native new numeric numpy object offset pandas period pyarrow pydata pydatetime "
    "pydict pylist pytimedelta records scalar scipy series slice squareform stacked table tensor "
    "time timedelta timedelta64 timedeltaarray timestamp tuples unstacked variable vector xarray"
)
_IN_PLACE_METHODS = _names(
    "__delitem__ __setitem__ append at byteswap clear extend fill insert isetitem partition pop "
    "popitem put remove resize reverse seed setdefault setdiag setfield setflags shuffle sort "
    "update"
)
# The types whose methods may be called by name.
_RECEIVERS = _names(
    "builtins:dict builtins:str numpy:ndarray numpy:ma.MaskedArray pandas:DataFrame pandas:Series "
    "pandas:DatetimeIndex "
    "pandas:core.groupby.DataFrameGroupBy pandas:core.groupby.SeriesGroupBy "
    "scipy.sparse:csr_matrix sparse:COO xarray:DataArray xarray:Dataset"
)
# `open` and `print` are built in too, so these go by name.
_BUILT_IN = _names(
    "NoneType abs all any bin bool bytearray bytes chr complex dict divmod ellipsis enumerate "
    "filter float format frozenset getattr hasattr hash hex int isinstance iter len list map "
    "mappingproxy max memoryview min object ord pow range repr reversed round set slice sorted str "
    "sum tuple type zip"
)
_OPERATORS = _names(
    "abs add and_ attrgetter concat contains eq floordiv ge getitem gt index inv invert is_ is_not "
    "itemgetter le lshift lt matmul mod mul ne neg not_ or_ pos pow rshift sub truediv truth xor"
)
# Objects that do nothing by being held.
_INERT = _names("_thread enum random threading types typing uuid weakref")


def is_within(module: str, packages: Iterable[str]) -> bool:
    """Return whether the module is one of these packages, or lies in one."""
    return not _parents(module).isdisjoint(packages)


@functools.lru_cache(maxsize=1024)
def _parents(module: str) -> frozenset[str]:
    parts = module.split(".")
    return frozenset(".".join(parts[: count + 1]) for count in range(len(parts)))


def is_library(module: str) -> bool:
    """Return whether the module's functions are taken to compute, unless their names say more."""
    is_listed = is_within(module, _LIBRARIES) or is_within(module, settings.pure_modules())
    return is_listed and not is_within(module, _OPAQUE)


def is_storage(module: str) -> bool:
    """Return whether the module's objects stand for data outside the cluster."""
    return is_within(module, _STORAGE)


def of_function(module: str, name: str) -> Finding:
    """Judge a function, or a class that is called."""
    package = module.partition(".")[0]
    return Finding(_effect_of_function(module, package, name), f"{module}.{name}")


def _effect_of_function(module: str, package: str, name: str) -> Effect:
    if package == "dask_coded":
        return Effect.COMPUTES
    if is_within(module, LOCKS | _IN_STEP) or {f"{module}.{name}", f"{package}.{name}"} & _ACTING:
        return Effect.ACTS
    if is_within(module, settings.pure_modules()):
        return Effect.ACTS if _writes(name) else Effect.COMPUTES
    if module == "builtins":
        return Effect.COMPUTES if name in _BUILT_IN else Effect.UNKNOWN
    if module in ("operator", "_operator"):
        return Effect.COMPUTES if name in _OPERATORS else Effect.UNKNOWN
    if not (is_library(module.lstrip("_")) or is_storage(module)):
        return Effect.UNKNOWN
    if _writes(name):
        return Effect.ACTS
    words = set(_words(name))
    if "memmap" in words or (package != "xarray" and "open" in words):
        return Effect.READS if is_within(module, _READERS) else Effect.UNKNOWN  # it may create one
    if words & _READING_WORDS or is_within(module, _READERS):
        return Effect.READS
    return Effect.UNKNOWN if is_storage(module) else Effect.COMPUTES


def of_method(module: str, name: str) -> Finding:
    """Judge a method of a class in this module."""
    found = of_function(module, name)
    if module == "builtins":  # whose object is judged too
        is_known = hasattr(str, name) or hasattr(dict, name)
        found = Finding(Effect.COMPUTES if is_known else Effect.UNKNOWN, name)
    is_in_place = name in _IN_PLACE_METHODS or name.startswith("__i")
    if is_in_place and found.effect < Effect.UNKNOWN and not hasattr(str, name):
        return found._replace(effect=Effect.ACTS)
    if is_within(module, ["numpy.random"]):  # a generator without a seed gives other numbers
        return max(found, found._replace(effect=Effect.READS))
    return found


def of_method_name(name: str) -> Finding:
    """Judge a method that is called by its name, on an object that is judged by itself."""
    effect = of_method("numpy", name).effect
    if effect is not Effect.ACTS and not any(hasattr(kind, name) for kind in _receivers()):
        effect = Effect.UNKNOWN
    if name in _IN_PLACE_METHODS:
        effect = Effect.ACTS
    return Finding(effect, name)


def _receivers() -> Iterable[object]:
    for module, _, path in (each.partition(":") for each in _RECEIVERS):
        if module in sys.modules:
            yield operator.attrgetter(path)(sys.modules[module])


def of_type(module: str, name: str) -> Finding:
    """Judge an object by its type alone."""
    if is_within(module, LOCKS | _IN_STEP):
        effect = Effect.ACTS
    elif is_storage(module) or is_within(module, _READERS) or name == "memmap":
        effect = Effect.READS
    elif module == "builtins":
        effect = Effect.COMPUTES if name in _BUILT_IN else Effect.UNKNOWN
    elif is_library(module.lstrip("_")) or is_within(module, {"dask_coded", "operator", *_INERT}):
        effect = Effect.COMPUTES
    else:
        effect = Effect.UNKNOWN
    return Finding(effect, f"{module}.{name}")


def changes_its_input(keyword: str, value: object) -> bool:
    """Return whether this argument asks a function to work in place."""
    is_such = keyword in ("out", "inplace") or keyword.startswith("overwrite_")
    return is_such and value is not None and value is not False


def _writes(name: str) -> bool:
    words = _words(name)
    if not _WRITING_WORDS.isdisjoint(words) or words[-2:] == ["partial", "fit"]:
        return True
    is_export = (words[:1] == ["to"] or words[:2] == ["pd", "to"]) and words[-1] != "dtype"
    return is_export and _CONVERSIONS.isdisjoint(words[words.index("to") + 1 :][:1])


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])", name)]
