"""What happened in a job, from the scheduler's journal: as text, as HTML and as a plot."""

from dask_coded.reporting.report import Report, WorkerReport, report

__all__ = ["Report", "WorkerReport", "report"]
