"""Any K of N for Dask. Nothing here knows of matrices.

As built, a decode depends on all N products, so any scheduler computes it. The plugin takes those
edges away, and holds the decode behind a gate task that can never run:

    as built            waiting                      at quorum

    p0 ─┐               p0  started                  p0 ─┐
    p1 ─┼─ decode       p1  started    gate ─ decode p1  ├─ decode
    p2 ─┘               p2  parked                   p2 ─┘

roles       what tasks tell the scheduler
policy, suspicion, seating      decisions, as plain functions of state and time
tiles       start products, and bind a decode to those that arrive
placement   which worker runs a task
storage     persisted shards: seal, heal and move them
watchdog    find slow and frozen workers, and take work off them
plugin      Dask's hooks
adapter     every edit of the scheduler's state
leftovers   on a worker: forget what a key read the last time
journal, queries                what happened, and how a client asks
"""
