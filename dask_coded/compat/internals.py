"""What we use of distributed beyond reading its documented attributes."""

from __future__ import annotations

from distributed import Scheduler, Worker, utils_comm, worker_state_machine
from distributed import scheduler as scheduler_module
from distributed.deploy import Cluster

NAME = "dask-coded"
TAKEN = "dask-coded-taken"  # in a task's metadata: the run that took a backup's result at once
PERMIT = "dask-coded-permit"  # in a task's annotations: it runs once; if true, its worker must ask
NOTE = "dask-coded-note"  # in a task's annotations: a pickle for its own function
RECEIPT = "dask-coded-receipt"  # in a task's metadata: its pickled result

PRIVATE_NAMES = {
    "scheduler": "_clear_task_state _create_taskstate_from_graph _task_to_msg adaptive_target "
    "client_releases_keys client_send delete_worker_data gather handlers idle_since "
    "is_rootish new_task report report_on_key send_all "
    "request_acquire_replicas request_remove_replicas retire_workers rpc "
    "send_task_to_worker stimulus_queue_slots_maybe_opened stream_handlers transition "
    "transitions unrunnable valid_workers",
    "TaskState": "dependencies dependents exception_blame has_lost_dependencies metadata run_id "
    "run_spec waiters waiting_on who_wants",
    "WorkerState": "_dec_needs_replica task_prefix_count",
    "scheduler module": "ClientState heartbeat_interval",
    "Scheduler": "_instances",
    "Worker": "batched_send execute gather_dep update_data",
    "worker's state": "_transitions",
    "worker's task": "previous startstops",
    "worker's module": "GatherDepBusyEvent RescheduleEvent",
    "utils_comm": "gather_from_workers",
    "Client": "_graph_to_futures _instances",
    "dask": "_choose_rechunk_method _parameters",
    "Cluster": "_adaptive",
    "shuffle": "active_shuffles",
    "dashboard": "update_layout",
}


def missing(scheduler: Scheduler) -> list[str]:
    owners = {
        "scheduler": scheduler,
        "TaskState": scheduler_module.TaskState,
        "WorkerState": scheduler_module.WorkerState,
        "scheduler module": scheduler_module,
        "Scheduler": Scheduler,
        "Worker": Worker,
        "worker's state": worker_state_machine.WorkerState,
        "worker's task": worker_state_machine.TaskState("key"),
        "worker's module": worker_state_machine,
        "utils_comm": utils_comm,
    }
    return [
        f"{owner}.{name}"
        for owner, holder in owners.items()
        for name in PRIVATE_NAMES[owner].split()
        if not hasattr(holder, name)
    ]


def is_adaptive(cluster: Cluster | None) -> bool:
    adaptive = getattr(cluster, "_adaptive", None)
    return bool(adaptive and adaptive.periodic_callback)
