"""Any K of N, on the scheduler. This serves only products and arrays that were given a `Code`.

As built, a decode depends on all N products, so any scheduler computes it. Here those edges are
taken away, and the decode waits behind a *gate*, a task that can never run:

    as built            multiplying                  decoding

    p0 ─┐               p0  started                  p0 ─┐
    p1 ─┼─ decode       p1  started    gate ─ decode p1  ├─ decode
    p2 ─┘               p2  spare                    p2 ─┘

K products start. A spare starts when one of them is late, and the decode is bound to the first K
that arrive.

coordinator     what the plugin and the backups call
tiles           starts a tile's products, and binds its decode
tile_state      decides which, from the status of each product
tile_progress   reads that status from the scheduler
window          limits how many tiles are under way, and so their memory
workloads       chooses the worker of each product and decode

Persisted shards are data, and are rebuilt from each other by a tile of their own:

shards          cuts them off from their source, and notices their loss
housing         gives each a home worker, by the rules in `home_choice`
moves           brings each to its home, and keeps it there
"""
