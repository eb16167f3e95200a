"""This module holds `status`, by which a client gets the record of its cluster's state."""

from __future__ import annotations

from distributed import Client, Scheduler

from dask_coded.compat.internals import NAME
from dask_coded.errors import CodedError, CodedTypeError, CodedValueError
from dask_coded.monitoring.record import Status
from dask_coded.plugin import queries
from dask_coded.plugin.installation import install, plugin_of


def status(client: Client | None = None) -> Status:
    """Return each worker's state, what was done about bad workers, and the health of stored data.

    Only the scheduler is asked, so a frozen worker does not delay the answer. As any coded call
    does, this installs the plugin if the scheduler lacks it.

    Parameters
    ----------
    client : distributed.Client, optional
        The default is the current one.

    Returns
    -------
    Status

    Examples
    --------
    >>> import dask_coded as dc
    >>> local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    >>> with Client(n_workers=2, processes=False, **local):
    ...     [worker.state for worker in dc.status().workers]
    ['healthy', 'healthy']
    """
    if client is not None and not isinstance(client, Client):
        raise CodedTypeError(
            f"`client` must be a distributed Client, not {type(client).__name__}. For an address, "
            "pass `Client(address)`."
        )
    if (client := client or queries.current_client()) is None:
        raise CodedValueError("Only a cluster has a status. Start a distributed Client.")
    return queries.ask(client, _status)


def _status(scheduler: Scheduler) -> Status:
    install(scheduler)
    if (plugin := plugin_of(scheduler)) is None:
        raise CodedError(
            f"This scheduler keeps no status, because {scheduler.plugins[NAME].reason}. "
            "Its jobs run as in plain Dask."
        )
    return plugin.monitor.status(fresh=True)
