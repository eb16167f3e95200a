"""Any K of N for Dask. Nothing here knows of matrices.

As built, a decode depends on all N products, so any scheduler computes it. The plugin takes those
edges away, and holds the decode behind a gate task that can never run:

    as built            multiplying                  decoding

    p0 ─┐               p0  started                  p0 ─┐
    p1 ─┼─ decode       p1  started    gate ─ decode p1  ├─ decode
    p2 ─┘               p2  spare                    p2 ─┘

One rule holds throughout: a first attempt runs on until another has finished.

installation, queries    what clients call
wrappers                 our say in the scheduler's methods, where Dask has no hook
plugin                   Dask's hooks, and the one place that commits edits
control/                 reads the scheduler's state, asks the policy, and orders edits
effects/                 whether a task computes, reads or acts, by the callables in it
adapter/                 carries them out. It alone uses distributed's private names
policy/                  every decision, as a pure function of events and the time
roles, journal           what tasks tell the scheduler, and what happened to them
"""
