"""Find the callables and objects in a task.

A task's key says nothing, since fusion renames it, and its function says little, since callables
often sit in arguments, containers, partials and closures. So all that it holds is looked at.
"""

from __future__ import annotations

import dataclasses
import functools
import gc
import inspect
import operator
from collections.abc import Iterable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import dask.utils
from dask.task_spec import DataNode, Task, TaskRef

from dask_coded.backups.effects import catalogue
from dask_coded.backups.effects.catalogue import HARMLESS, Effect, Finding
from dask_coded.compat.fusion import Alias

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, range, TaskRef, Alias})
_CONTAINERS = (tuple, list, set, frozenset, slice, CellType)
# Objects of these packages are data, and hold no callable that a task would run.
_DATA = frozenset({"cudf", "cupy", "cupyx", "numpy", "pandas", "pyarrow", "scipy", "sparse"})
_LOCK_NAMES = frozenset({"Lock", "MultiLock", "Queue", "Semaphore", "Variable"})
# These slice a source, and take its lock only in order to read.
_GETTERS = frozenset({"getter", "getter_inline", "getter_nofancy"})


def examine(task: Task, inputs: Iterable[Any] = ()) -> Finding:
    """Return the worst effect in a task that is not fused.

    ``inputs`` has the values of its inputs, or a `Finding` for one of which only the type is known.
    """
    search = _Search(is_getter=_is_getter(task.func))
    search.run([task, *inputs])
    if search.method and search.has_storage:
        # A DataFrame's `rename` computes, and a path's does not.
        return max(search.worst, Finding(Effect.UNKNOWN, search.method), key=_effect)
    return search.worst


def _effect(finding: Finding) -> Effect:
    return finding.effect


def _is_getter(function: Any) -> bool:
    is_dasks = getattr(function, "__module__", None) == "dask.array.core"
    return is_dasks and getattr(function, "__name__", None) in _GETTERS


@dataclasses.dataclass
class _Search:
    is_getter: bool
    worst: Finding = HARMLESS
    method: str | None = None  # that is called by name
    has_storage: bool = False

    def run(self, pending: list[Any]) -> None:
        seen = {}  # it keeps the objects alive, or their ids could come again
        for value in pending:
            if self.worst.effect is Effect.ACTS:
                return
            if type(value) not in _PLAIN and id(value) not in seen:
                seen[id(value)] = value
                pending += self._visit(value)

    def _note(self, finding: Finding) -> None:
        self.worst = max(self.worst, finding, key=_effect)

    def _visit(self, value: Any) -> Iterable[Any]:
        """Judge one object, and return those that it holds."""
        if isinstance(value, Finding):
            self.has_storage |= value.effect is Effect.READS
            self._note(value)
            return ()
        if isinstance(value, Task):
            return self._visit_call(value.func, value.args, value.kwargs)
        if type(value) is functools.partial:
            return self._visit_call(value.func, value.args, value.keywords)
        if isinstance(value, DataNode):
            return [value.value]
        if type(value) is dict:
            self._note_keywords(value, "a function")  # Dask passes keywords as a dictionary too
            return [*value, *value.values()]
        if type(value) in _CONTAINERS:
            return gc.get_referents(value)
        if isinstance(value, dask.utils.methodcaller | operator.methodcaller):
            return self._visit_method_name(value)
        if isinstance(value, FunctionType):
            return self._visit_function(value)
        if isinstance(value, type | ModuleType):
            return self._visit_namespace(value)
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if _is_compiled_function(value):
            return self._visit_compiled(value)
        return self._visit_object(value)

    def _visit_call(self, function: Any, arguments: Any, keywords: dict[str, Any]) -> list[Any]:
        self._note_keywords(keywords, dask.utils.funcname(function))
        return [function, *arguments, *keywords.values()]

    def _note_keywords(self, keywords: dict[Any, Any], name: str) -> None:
        for keyword, value in keywords.items():
            if isinstance(keyword, str) and catalogue.changes_its_input(keyword, value):
                self._note(Finding(Effect.UNKNOWN, f"{name} with `{keyword}=`"))

    def _visit_method_name(self, caller: Any) -> list[Any]:
        arguments: list[Any] = []
        if isinstance(caller, dask.utils.methodcaller):
            name = caller.method
        else:  # only its pickle tells its name and its arguments
            make, given = caller.__reduce__()
            name, *arguments = getattr(make, "args", ()) + given + (getattr(make, "keywords", {}),)
        self.method = name
        self._note(catalogue.of_method_name(name))
        return arguments

    def _visit_function(self, function: FunctionType) -> list[Any]:
        # A wrapper copies the `__module__` of what it wraps, but its globals are its own.
        module = function.__globals__.get("__name__") or function.__module__ or ""
        *owners, name = function.__qualname__.split(".")
        is_method = bool(owners) and owners[-1] != "<locals>"
        finding = (catalogue.of_method if is_method else catalogue.of_function)(module, name)
        self._note(finding)
        held = [*(function.__closure__ or ()), function.__defaults__, function.__kwdefaults__]
        if finding.effect is Effect.UNKNOWN:
            held += _locks_and_helpers(function, finding.name)
        return held

    def _visit_namespace(self, value: type | ModuleType) -> Iterable[Any]:
        if isinstance(value, ModuleType):
            self._note(catalogue.of_type(value.__name__, "*"))
        elif issubclass(value, BaseException):
            pass
        elif catalogue.is_storage(value.__module__):  # calling it may create a file
            self._note(catalogue.of_function(value.__module__, value.__name__))
        else:
            self._note(catalogue.of_type(value.__module__, value.__name__))
            self._note_if_acting(value)
        return ()

    def _note_if_acting(self, kind: type) -> None:
        """Record an effect if a callable class, or that of a callable, has a writer's name."""
        if (finding := catalogue.of_function(kind.__module__, kind.__name__)).effect is Effect.ACTS:
            self._note(finding)

    def _visit_compiled(self, function: Any) -> list[Any]:
        bound_to = getattr(function, "__self__", None)
        if isinstance(bound_to, ModuleType):
            bound_to = None
        owner = getattr(function, "__objclass__", None if bound_to is None else type(bound_to))
        if owner:
            self._note(catalogue.of_method(owner.__module__, function.__name__))
        else:
            module = getattr(function, "__module__", None) or type(function).__module__
            self._note(catalogue.of_function(module, function.__name__))
        return [bound_to]

    def _visit_object(self, value: Any) -> Iterable[Any]:
        kind, module = type(value), type(value).__module__
        if self.is_getter and catalogue.is_within(module, catalogue.LOCKS):
            return ()
        finding = catalogue.of_type(module, kind.__name__)
        self._note(finding)
        if callable(value):
            self._note_if_acting(kind)
        if catalogue.is_storage(module) or kind.__name__ == "memmap":
            self.has_storage = True
            return ()
        if finding.effect is Effect.UNKNOWN:  # it may be declared pure, and yet hold a lock
            return [*_attributes(value), inspect.getattr_static(kind, "__call__", None)]
        may_hold_callables = callable(value) or dataclasses.is_dataclass(value)
        is_data = module.partition(".")[0] in _DATA and not isinstance(value, tuple)
        if isinstance(value, dask.utils.Dispatch) or (is_data and not may_hold_callables):
            return ()
        if module.startswith("dask_coded") or not catalogue.is_library(module.lstrip("_")):
            return ()
        return _attributes(value)


def _attributes(value: Any) -> list[Any]:
    """Return what an object holds, in its dictionary, in its slots or as a container."""
    own = getattr(value, "__dict__", None)
    held = [x for x in gc.get_referents(value) if x is not type(value) and x is not own]
    return [*held, *own.values()] if isinstance(own, dict) else held


def _is_compiled_function(value: Any) -> bool:
    module = type(value).__module__
    is_numpys = module == "numpy" and type(value).__name__ in ("ufunc", "_ArrayFunctionDispatcher")
    is_native = module == "builtins" or str(module).startswith("_cython")
    return (is_numpys or is_native) and callable(value) and hasattr(value, "__name__")


def _locks_and_helpers(function: FunctionType, name: str) -> Iterator[Any]:
    """Yield the locks that a user's function names, and the functions beside it that it calls."""
    names = set(_names_in(function.__code__))
    if names & _LOCK_NAMES and any("distributed" in each.split(".") for each in names):
        yield Finding(Effect.ACTS, name)
    for value in map(function.__globals__.get, names):
        kind = value if isinstance(value, type) else type(value)
        if catalogue.is_within(str(kind.__module__), catalogue.LOCKS):
            yield Finding(Effect.ACTS, name)
        elif isinstance(value, ModuleType) and "distributed" in value.__name__.split("."):
            if names & _LOCK_NAMES:
                yield Finding(Effect.ACTS, name)
        elif isinstance(value, FunctionType) and value.__module__ == function.__module__:
            yield value


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
