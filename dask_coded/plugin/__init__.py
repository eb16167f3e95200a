"""This folder holds the scheduler plugin, which puts together each feature's part on the scheduler.

Users register nothing. The first call or graph of ours installs the plugin, or else an operator
does, with ``dask scheduler --preload dask_coded``. From then on Dask's hooks tell the plugin of
each graph, task and worker. The hooks only take notes, because they run in the middle of Dask's own
transitions. One loop, `CodedPlugin.flush`, acts on the notes once Dask is at rest. While a job
runs, a timer also has the workers judged several times a second.

installation       puts the plugin onto a scheduler, and takes it off again
scheduler_plugin   has Dask's hooks, the timer and the loop that acts
submissions        decides whether a graph is protected, and which job it belongs to
wrappers           gives the plugin a say in the scheduler's own methods, where Dask has no hook
queries            has the questions that a client asks the scheduler
"""
