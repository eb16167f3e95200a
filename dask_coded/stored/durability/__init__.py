"""What the scheduler and the workers do to keep stored data.

A chunk is an ordinary task, marked by a `Keep`. The scheduler's `keeper` follows it through:

1. `homes` spreads the chunks evenly over the workers.
2. Once all exist, `striping` lays stripes over them and has their parity made. Only then do clients
   hear that the chunks are done, so ``wait`` returns when the data is safe.
3. If a chunk is lost, or a job needs one that lies on a slow or frozen worker, `rebuilding` has
   another worker make it from the other pieces of its stripes.
4. When the chunks have moved so that their stripes tolerate less than they could, step 2 is
   repeated. The old parity stays until the new is there.

`tasks` has what runs on the workers, and `passes` multiplies chunks without tasks.
"""
