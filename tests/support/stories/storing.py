"""Stories in which stored data is appended to and read, while workers die, freeze, come and go.

No more workers are bad at once than the data tolerates, and at the end it must have the same bytes.
"""

import contextlib
from collections import Counter
from random import Random

import numpy as np
from distributed import wait
from scipy import sparse

import dask_coded as dc
from tests.support.clusters import all_are_heard, until
from tests.support.collections import KINDS, as_array, assert_same_bits

WORKERS = 5
MATRICES = "dense matrix", "counts", "sparse matrix"
_SECONDS = 60


def play(cluster, seed):
    """Play one story, and return how often each event came about."""
    story = _Story(cluster, seed)
    events = ["kill", "kill", "freeze", "freeze", "thaw", "grow", "retire", "read", "rebalance"]
    events += ["append"] * 5 + ["reencode"] if story.is_matrix else []
    counts = Counter(story.random.choices(events, k=story.random.randint(3, 7)))
    for name in story.random.sample(list(counts.elements()), counts.total()):
        getattr(story, name)()
    story.end()
    return counts + Counter([story.kind])


class _Story:
    def __init__(self, cluster, seed):
        self.cluster, self.random, self.rng = cluster, Random(seed), np.random.default_rng(seed)
        self.kind = self.random.choice([*KINDS, *MATRICES, *MATRICES])
        self.is_matrix, self.stragglers = self.kind in MATRICES, self.random.choice([1, 2])
        self.bad = 0  # workers, since the data last had its full tolerance
        if self.is_matrix:
            self.expected = self._rows(150)
            self.kept = dc.encode(as_array([self.expected]), stragglers=self.stragglers).persist()
        else:
            lazy, self.expected = KINDS[self.kind](self.rng)
            self.kept = dc.persist(lazy, stragglers=self.stragglers)
        wait(self.kept, _SECONDS)

    def _rows(self, count):
        if self.kind == "dense matrix":
            return self.rng.lognormal(0, 2, (count, 400))
        counts = self.rng.poisson(0.5, (count, 300))
        return counts.astype("int16") if self.kind == "counts" else sparse.csr_matrix(counts * 1.0)

    def _victim(self):
        """Return a sound worker, once the data can lose one more."""
        cluster = self.cluster
        if self.bad >= self.stragglers:
            self.thaw()
            cluster.add_workers(self.stragglers + 2 - len(cluster.workers))
            wait(self.kept, _SECONDS)
            until(lambda: dc.health(self.kept).can_lose >= self.stragglers)
            self.bad = 0
        self.bad += 1
        return self.random.choice([each for each in cluster.workers if each not in cluster.frozen])

    def kill(self):
        self.cluster.kill(victim := self._victim())
        self.cluster.wait_until_gone(victim)

    def freeze(self):
        self.cluster.freeze(self._victim())

    def thaw(self):
        for worker in self.cluster.frozen:
            self.cluster.wake(worker)
        until(lambda: self.cluster.ask(all_are_heard))

    def grow(self):
        self.cluster.add_workers(1)

    def retire(self):
        self.thaw()  # Dask's own tools ask every worker
        self.grow()
        self.cluster.client.retire_workers([victim := self.random.choice(self.cluster.workers)])
        self.cluster.wait_until_gone(victim)
        with contextlib.suppress(ProcessLookupError):  # it may have ended by itself
            self.cluster.kill(victim)

    def rebalance(self):
        self.thaw()
        wait(self.kept, _SECONDS)
        self.cluster.client.replicate(self.kept, n=2)
        self.cluster.client.amm.run_once()

    def append(self):
        rows = self._rows(self.random.choice([1, 30, 400]))
        self.kept = self.kept.append(rows).persist()
        join = sparse.vstack if sparse.issparse(rows) else np.vstack
        self.expected = join([self.expected, rows])

    def reencode(self):
        self.kept = self.kept.reencode().persist()

    def read(self):
        if self.is_matrix:
            r = self.rng.random(self.kept.shape[0])
            np.testing.assert_allclose(self.kept.rmatvec(r), self.expected.T @ r, rtol=1e-10)
        assert_same_bits(self.cluster.client.compute(self.kept).result(_SECONDS), self.expected)

    def end(self):
        cluster = self.cluster
        self.read()
        self.thaw()
        cluster.add_workers(WORKERS - len(cluster.workers))
        until(lambda: dc.health(self.kept).can_lose >= self.stragglers)
        assert dc.verify(self.kept) == []
        del self.kept
        cluster.assert_clean()
        for worker in cluster.workers[WORKERS:]:
            cluster.kill(worker)
            cluster.wait_until_gone(worker)
