"""Read the scheduler's state, ask the policy, and order edits. Each file imports those above it.

lineage     which tasks have to do with a coded product
copies      drop copies of a result, once nothing reads them
nannies     whether a silent worker is still computing
repeats     whether a task may run again
watchdog    the phase of each worker, and whether a task on it needs a backup
greetings   which workers can run our tasks
shards      cut persisted shards off from their source, and notice their loss
ledger      each job's account of its tasks and backups
checkpoints keep the small results of a protected graph that took long to make
turns       when a chunk may send its shards
homes       the worker that each shard belongs on
moves       bring shards home, and keep them there
placement   which worker runs a task
prospects   a tile, and how promising each of its products is
tiles       start products, and bind a decode to those that arrive
questions   products without tasks
gathers     fetch a result by another way than a frozen worker
permits     move a task that runs only once, if it has not started
writers     keep a write apart from the work that feeds it
notices     tell a user what a job is waiting for
backups     second attempts at late tasks, and at results that are out of reach
"""
