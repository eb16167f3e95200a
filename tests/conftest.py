from collections import Counter

import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback
from dask.utils import key_split


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def ran():
    """How many tasks of each kind the local scheduler has run."""
    counts = Counter()
    with Callback(pretask=lambda key, *_: counts.update([key_split(key)])):
        yield counts


@pytest.fixture
def read_once():
    """Make a dask array whose chunks fail when they are read a second time."""

    def read_once(values, chunks):
        seen = set()

        def read(chunk, block_id=None):
            assert block_id not in seen, "the source was read again"
            seen.add(block_id)
            return chunk

        source = da.from_array(values, chunks)
        return source.map_blocks(read, meta=source._meta, name=f"read-{id(seen)}")

    return read_once
