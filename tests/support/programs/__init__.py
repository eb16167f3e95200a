"""Short random programs, each result of which is compared with NumPy's."""
