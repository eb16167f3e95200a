"""Decisions. Events and the time go in, instructions come out, and nothing here imports Dask."""
