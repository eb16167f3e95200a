"""How the cluster keeps stored chunks, and how it rebuilds one.

A chunk is an ordinary task whose role is `Keep`. The scheduler's `keeper` takes it through:

1. `homes` spreads the chunks evenly over the workers. Each reports its *digest*: size and checksum.
2. Once all exist, `striping` lays stripes over them and has their parity made. Only then do clients
   hear that the chunks are done, so ``wait`` returns when the data is safe.
3. When the chunks have moved so that their stripes tolerate less than they could, step 2 is
   repeated. The old parity stays until the new is there.

If a chunk is lost, or a job needs one that lies on a slow or frozen worker, `rebuilding` acts:

1. `Rebuilding.lose` links a lost chunk to the gate, so that Dask does not run its task again.
2. `Rebuilding.recipe` lists, for each stripe that the chunk is in, the pieces that can be read.
3. On the emptiest good worker, `tasks.rebuild` fetches K pieces of each stripe and solves for the
   missing one. With too few pieces, the chunk's original task runs under a new key instead.
4. If the result has the chunk's digest, its worker reports it under the chunk's key. If neither way
   gives that, a lost chunk fails with `TooFewShardsError`.

`tasks` runs on workers, `records` has the scheduler's state, and `queries` answers clients.
"""
