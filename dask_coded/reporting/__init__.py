"""What happened in a job, from the scheduler's journal: as text, as HTML and as a plot."""

from dask_coded.reporting.report import BackupReport, Report, WorkerReport, report

__all__ = ["BackupReport", "Report", "WorkerReport", "report"]
