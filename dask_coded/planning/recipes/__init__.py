"""One description of each product. The planner counts it, and the builder turns it into tasks.

recipe     what a description consists of
single     products of chunks
stored     products of shards
counting   the work in any recipe, for the cost model
"""
