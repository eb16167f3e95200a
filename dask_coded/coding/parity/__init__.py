"""The mathematics of stored data: chunks as bytes, stripes of them, and their parity."""
