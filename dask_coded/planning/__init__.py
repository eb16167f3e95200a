"""Choose how to cut a product, and predict what work costs, from sizes alone.

The `planner` lists the sensible shapes of tiles. `recipes` describes the tasks of each and counts
their work, the cost model turns that into seconds, and the fastest that fits in memory wins.

sizes          all that the planner knows of a product and of a cluster
environment    finds the cluster and its cost model; `learning` adds finished jobs to that model
tolerance      how many workers may fail, and whether a code allows that
storage        the chunks and the code of a stored matrix, which `encoding` describes
plan           what users see of a product's plan; `storage_plan` is the same for storing
"""
