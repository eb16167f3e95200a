"""This folder tells a user what happened in a job.

While a job runs, the scheduler's journal records its tasks, its backups and the changes in its
workers' states. `report` fetches that record and sums it up on the client, as a `Report`. For the
state of the whole cluster at this moment, see `dask_coded.monitoring`.

report     fetches the record, and defines `Report` and its parts
tables     shows a report as text and as HTML
timeline   draws a report as a plot
"""

from dask_coded.reporting.report import BackupReport, JobReport, Report, WorkerReport, report

__all__ = ["BackupReport", "JobReport", "Report", "WorkerReport", "report"]
