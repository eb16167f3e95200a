coded:
  # Read by the client, at each call.
  profile: ~/.config/dask/coded/default.json  # written by `dask coded calibrate`
  bandwidth: null  # bytes a second between workers, such as "125 MB"; null asks the scheduler
  max-tasks: 2000000  # a larger graph is refused
  learn: false  # true: finished products are added to the profile, and its model is fitted again

  # Read by the client for its own jobs, and at its start by a scheduler that preloads dask_coded.
  protect: false  # true: every job gets backups, as inside `dask_coded.protect()`

  # Read by the scheduler.
  plugin: true  # false: every decode waits for all its products
  pure-modules: []  # more modules whose functions only compute values, and so may run twice
  silence: 1s  # how late a heartbeat may be before its worker counts as frozen
  patience: 100ms  # no product is overdue sooner than this
  retire-after: null  # such as "2 minutes": a worker that is slow or frozen for so long is retired
  retire-share: 0.25  # of the workers, the most that are retired in an hour or stay unreplaced
