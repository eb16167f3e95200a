"""Dask matrix products that finish while workers are slow, frozen or dead."""

import copy
import importlib
from typing import TYPE_CHECKING, Any

import dask.config

from dask_coded import settings, version
from dask_coded.errors import AccuracyError, CodedError, CodedWarning, TooFewShardsError

if TYPE_CHECKING:
    from dask_coded import linalg as linalg
    from dask_coded.backups.protection import protect
    from dask_coded.coding.code import Code
    from dask_coded.forecast import plan
    from dask_coded.matmul.api import coded_matmul, coded_tensordot, multi_dot
    from dask_coded.monitoring.queries import status
    from dask_coded.monitoring.record import Status
    from dask_coded.planning.plan import Plan
    from dask_coded.planning.storage_plan import StoragePlan
    from dask_coded.plugin.queries import uninstall
    from dask_coded.reporting.report import BackupReport, JobReport, Report, WorkerReport, report
    from dask_coded.stored.coded_array import CodedArray
    from dask_coded.stored.encoding import encode
    from dask_coded.stored.health import Health
    from dask_coded.stored.inspection import health, verify
    from dask_coded.stored.persisting import persist

__version__ = version.VERSION

__all__ = [
    "AccuracyError",
    "BackupReport",
    "Code",
    "CodedArray",
    "CodedError",
    "CodedWarning",
    "Health",
    "JobReport",
    "Plan",
    "Report",
    "Status",
    "StoragePlan",
    "TooFewShardsError",
    "WorkerReport",
    "coded_matmul",
    "coded_tensordot",
    "encode",
    "health",
    "multi_dot",
    "persist",
    "plan",
    "protect",
    "report",
    "status",
    "uninstall",
    "verify",
]

dask.config.update_defaults(copy.deepcopy(settings.DEFAULTS))

# Every `dask` command imports this package, so NumPy and dask.array wait until they are needed.
_HOMES = {
    "BackupReport": "reporting",
    "Code": "coding.code",
    "CodedArray": "stored.coded_array",
    "Health": "stored.health",
    "JobReport": "reporting",
    "Plan": "planning.plan",
    "Report": "reporting",
    "Status": "monitoring.record",
    "StoragePlan": "planning.storage_plan",
    "WorkerReport": "reporting",
    "coded_matmul": "matmul.api",
    "coded_tensordot": "matmul.api",
    "encode": "stored.encoding",
    "health": "stored.inspection",
    "multi_dot": "matmul.api",
    "persist": "stored.persisting",
    "plan": "forecast",
    "protect": "backups.protection",
    "report": "reporting",
    "status": "monitoring.queries",
    "uninstall": "plugin.queries",
    "verify": "stored.inspection",
}

if settings.protect():  # the user has asked that every job be marked
    importlib.import_module(f"{__name__}.backups.protection").follow_clients()


def dask_setup(server: object) -> None:
    """Install the plugin on a scheduler that preloads this package. Dask calls this function."""
    from distributed import Scheduler

    if isinstance(server, Scheduler):
        importlib.import_module(f"{__name__}.plugin.installation").preload(server)


def __getattr__(name: str) -> Any:
    if name == "linalg":
        return importlib.import_module(f"{__name__}.linalg")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
