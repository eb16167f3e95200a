"""The private names of distributed that we use, and the check that a release still has them."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from distributed import Client, Scheduler, Worker, utils_comm, worker_state_machine
from distributed import scheduler as scheduler_module
from distributed.deploy import Cluster

NAME = "dask-coded"
TAKEN = "dask-coded-taken"  # in a task's metadata: the run that took a backup's result at once
PERMIT = "dask-coded-permit"  # in a task's annotations: it runs once; if true, its worker must ask
NOTE = "dask-coded-note"  # in a task's annotations: a pickle for its own function
RECEIPT = "dask-coded-receipt"  # in a task's metadata: its pickled result

UNKNOWN = "this release of distributed lacks"

# For each method that we wrap, the parameters that our wrapper names or passes on by position.
_SCHEDULER_METHODS = {
    "_clear_task_state": "",
    "_create_taskstate_from_graph": "global_annotations span_metadata",
    "_task_to_msg": "ts",
    "adaptive_target": "target_duration",
    "client_releases_keys": "keys",
    "delete_worker_data": "worker_address keys stimulus_id",
    "gather": "keys serializers",
    "handle_task_finished": "key worker",
    "is_rootish": "ts",
    "report": "msg",
    "request_remove_replicas": "addr keys",
    "retire_workers": "workers names",
    "send_all": "client_msgs worker_msgs",
    "stimulus_cancel": "keys",
    "valid_workers": "ts",
}
_WORKER_METHODS = {"execute": "key stimulus_id", "gather_dep": "worker to_gather total_nbytes"}
_CLIENT_METHODS = {"_graph_to_futures": "keys span_metadata", "scatter": "data workers"}


def of_scheduler(scheduler: Scheduler) -> str | None:
    """Return what this scheduler lacks of what we rely on, or None if it has all."""
    return _verdict(
        *_changed(scheduler, _SCHEDULER_METHODS),
        *_absent(scheduler, "_instances client_send handlers idle_since new_task report_on_key"),
        *_absent(scheduler, "request_acquire_replicas rpc send_task_to_worker stream_handlers"),
        *_absent(scheduler, "stimulus_queue_slots_maybe_opened transition transitions unrunnable"),
        *_absent(scheduler_module.TaskState, "exception_blame has_lost_dependencies metadata"),
        *_absent(scheduler_module.TaskState, "run_id run_spec waiters waiting_on who_wants"),
        *_absent(scheduler_module.WorkerState, "_dec_needs_replica task_prefix_count"),
        *_absent(scheduler_module, "ClientState heartbeat_interval"),
        *_absent(utils_comm, "gather_from_workers"),
    )


def of_worker() -> str | None:
    """Return what a worker in this process would lack, or None."""
    return _verdict(
        *_changed(Worker, _WORKER_METHODS),
        *_absent(Worker, "batched_send update_data"),
        *_absent(worker_state_machine.WorkerState, "_transitions"),
        *_absent(worker_state_machine.TaskState("key"), "previous startstops"),
        *_absent(worker_state_machine, "GatherDepBusyEvent RescheduleEvent"),
    )


def of_client() -> str | None:
    """Return what a client in this process would lack, or None."""
    return _verdict(*_changed(Client, _CLIENT_METHODS), *_absent(Client, "_instances"))


def _absent(owner: Any, names: str) -> list[str]:
    return [f"{_name(owner)}.{name}" for name in names.split() if not hasattr(owner, name)]


def _changed(owner: Any, methods: dict[str, str]) -> Iterator[str]:
    """Yield each method that is gone, or that no longer has these parameters in this order."""
    for name, expected in methods.items():
        method = getattr(owner, name, None)
        found = inspect.signature(method).parameters if method else ()
        if not method or [each for each in found if each in expected.split()] != expected.split():
            yield f"{_name(owner)}.{name}({', '.join(expected.split())})"


def _name(owner: Any) -> str:
    return getattr(owner, "__name__", type(owner).__name__)


def _verdict(*lacking: str) -> str | None:
    return f"{UNKNOWN} {', '.join(lacking)}" if lacking else None


def is_adaptive(cluster: Cluster | None) -> bool:
    adaptive = getattr(cluster, "_adaptive", None)
    return bool(adaptive and adaptive.periodic_callback)
