"""A matrix that is kept as the shards of a `Code`, of which any K of N give a product.

Each chunk is cut into blocks, and each of its N shards is another weighted sum of those. This
folder builds graphs on the client; `matmul.any_k` places and rebuilds the shards on the scheduler.

storage, shard_graphs      what a `CodedArray` calls; the graphs that make shards
products, product_graphs   choose how to multiply; build the graph for that
recoding, appending        change the code; add rows
health, verification       find where the shards lie; have their checksums compared
"""
