"""Second attempts for any Dask job: `protect`, and what the scheduler does about it.

Three questions lead to a backup, and each has a folder:

- `workers`: who is late, slow or frozen?
- `effects`: may this task run again? A value may be computed twice, and an effect never is.
- `rescue`: which tasks need a second attempt, where does it run, and whose result counts?

The modules beside them say which tasks all this applies to, and keep the record:

protection     `protect` marks the graphs that a client submits
roles          our own tasks carry their role in their function
lineage        the marked tasks, ours, and all that these need. No others are ever touched
restrictions   the workers that a user allows for a task
copies         drops copies of a result once nothing reads them
journal        what happened in the latest jobs
ledger         credits each run and each backup to its job in the journal
"""
