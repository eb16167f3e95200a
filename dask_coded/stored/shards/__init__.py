"""A matrix that is kept as the shards of a `Code`, of which any K of N give a product."""
