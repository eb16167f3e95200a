"""The classes in which distributed keeps its state, and its clock. They are not its public API.

Other folders read these records. Only `edits` changes them.
"""

from distributed.core import Status
from distributed.metrics import time
from distributed.scheduler import TaskGroup, TaskPrefix, TaskState, WorkerState
from distributed.system import MEMORY_LIMIT

__all__ = ["MEMORY_LIMIT", "Status", "TaskGroup", "TaskPrefix", "TaskState", "WorkerState", "time"]
