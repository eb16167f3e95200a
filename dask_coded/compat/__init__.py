"""Every patch of Dask and distributed, and every private name of theirs that we use.

Nothing is patched at import, and nothing before `internals` has checked the names and signatures
that it relies on. On a release that fails a check, jobs run as in plain Dask, with one warning.

internals   the names and signatures, and their check
state       the classes of the scheduler's records, which other folders read
patches     wraps the scheduler's methods, in a way that can be undone
worker      the extension on each worker
client      wraps the sending of graphs and scatters, and asks the scheduler
edits       changes the scheduler's graph
cluster     reads what a scheduler knows of its workers, and sends messages to them
fusion      takes apart the tasks that Dask has fused
dashboard   adds a page and metrics to the scheduler's web server
displays    keeps Dask's progress bars true to an edited graph
"""
