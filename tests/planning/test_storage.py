"""Choices for a matrix that is kept."""

import numpy as np
import pytest

import dask_coded as dc
from dask_coded.coding.refinement import descends
from dask_coded.cost.model import shipped_model
from dask_coded.planning import storage
from dask_coded.planning.encoding import Encoding
from dask_coded.planning.sizes import Axis, Cluster

CODE = dc.Code(6, 1, 1, 8)


@pytest.mark.parametrize(("workers", "changes"), [(8, False), (32, True)])
def test_a_code_is_refined_only_where_it_pays(workers, changes):
    cluster, dtype = Cluster(workers, 1, workers, None, hosts=workers), np.dtype(float)
    held = Encoding(CODE, "left", (2_000_000,), (2000,), dtype, dtype, 2, 0, 1, cluster)
    guarantee = storage.Guarantee(workers, 2, np.inf)
    best = storage.best_refinement(held, shipped_model(), guarantee)
    assert descends(best, CODE)
    assert (best.shards > CODE.shards) == changes


@pytest.mark.parametrize(("dtype", "entry_bytes"), [("float64", 8), ("int64", 48)])
def test_a_chunk_takes_a_tenth_of_a_worker_at_most(dtype, entry_bytes):
    cluster = Cluster(8, 1, 8, memory=4e9)
    chunks = storage.outer_chunks(Axis((9000,) * 10), (3000,), np.dtype(dtype), cluster)
    assert sum(chunks) == 90_000
    assert 1e8 < max(chunks) * 3000 * entry_bytes <= 4e8
