"""The scheduler plugin, which puts together each feature's part on the scheduler.

Users register nothing: the first call or graph of ours installs it.

queries            what a client asks the scheduler
installation       how the plugin gets onto a scheduler, and off again
scheduler_plugin   Dask's hooks. They only take notes, and one loop acts on those
wrappers           our say in the scheduler's own methods, where Dask has no hook
"""
