"""A stand-in for CuPy's array, and as strict: it neither becomes nor meets a NumPy array."""

import numpy as np
from dask.array import register_chunk_type
from numpy.lib.mixins import NDArrayOperatorsMixin

# CuPy lets single numbers and bytes come to the host. More than this many would be a chunk's.
_FEW_BYTES = 2**12
_CREATIONS = np.asarray, np.array, np.asanyarray


class Device(NDArrayOperatorsMixin):
    __cuda_array_interface__ = None

    def __init__(self, values):
        self._values = np.asarray(values)

    def get(self):
        return self._values.copy()

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return _wrapped(getattr(ufunc, method)(*_bare(inputs), **_bare(options)))

    def __array_function__(self, function, types, arguments, options):
        strict = function not in _CREATIONS
        return _wrapped(function(*_bare(arguments, strict), **_bare(options, strict)))

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._values, name)
        if name == "tobytes" and self._values.nbytes > _FEW_BYTES:
            raise TypeError("A chunk was copied to the host.")
        if not callable(found):
            return _wrapped(found)
        return lambda *arguments, **options: _wrapped(found(*_bare(arguments), **_bare(options)))

    def __setattr__(self, name, value):
        owner, value = (self, value) if name == "_values" else (self._values, _bare(value))
        object.__setattr__(owner, name, value)

    def __getitem__(self, key):
        return _wrapped(self._values[_bare(key, strict=False)])

    def __setitem__(self, key, value):
        self._values[_bare(key, strict=False)] = _bare(value)

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self._values)

    def __int__(self):
        return int(self._values)

    def __float__(self):
        return float(self._values)

    def __dask_tokenize__(self):
        return "device", self.shape, self.dtype.str, self._values.tobytes()


def _bare(value, strict=True):
    if isinstance(value, dict):
        return {name: _bare(each, strict) for name, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_bare(each, strict) for each in value)
    if strict and isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return value._values if isinstance(value, Device) else value


def _wrapped(value):
    if type(value) in (list, tuple):
        return type(value)(map(_wrapped, value))
    return Device(value) if isinstance(value, np.ndarray | np.generic) else value


register_chunk_type(Device)
