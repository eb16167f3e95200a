"""A story's job, for us or for plain Dask."""

import contextlib

import dask_coded as dc
from tests.support.effects import LIBRARY_WRITERS, WRITERS
from tests.support.matrices import assert_close, dense, lazy


class Job:
    """``steps`` persists what it must, and yields each lazy result with its right value."""

    def __init__(self, story, coded):
        self.story, self.coded, self.kept = story, coded, []
        (rows, inner, columns), (down, deep, across) = story.shape, story.chunks
        seed = 4 * story.seed + 2 * coded  # so that no play finds another's keys
        self.A, self.B = dense(seed, (rows, inner)), dense(seed + 1, (inner, columns))
        self.a = lazy(seed, (rows, inner), (down, deep))
        self.b = lazy(seed + 1, (inner, columns), (deep, across))
        if story.peer_to_peer:
            self.a = lazy(seed, (rows, inner), (rows, 16)).rechunk((down, deep), method="p2p")
        m, n, p = story.numbers
        self.code = dc.Code(m, n, p, p * m * n + p - 1 + story.stragglers)

    def steps(self, client):
        a, b, A, B, kind = self.a, self.b, self.A, self.B, self.story.kind
        if kind in ("protected", "writes"):
            yield from self._unchanged(client)
            return
        if kind in ("single", "chained"):
            c = self._product(a, b, code=self.code, chunks=self.story.chunks[::2])
            if kind == "single":
                yield c + 1, A @ B + 1
            else:
                yield self._product(c.T, a, stragglers=self.story.stragglers), (A @ B).T @ A
            return
        code = self.code if self.story.seed % 5 < 2 else None
        options = {"stragglers": self.story.stragglers, "chunks": a.chunks}
        X = self._keep(client, dc.encode(a, code, **options) if self.coded else a)
        if kind == "partners":
            Y = dc.encode(b, like=X, chunks=b.chunks) if self.coded else b
            yield X @ self._keep(client, Y), A @ B
            return
        yield X @ (b if self.story.seed % 2 else B)[:, 0], A @ B[:, 0]
        if self.coded:
            assert_close(X.rmatvec(X.matvec(B[:, 0])), A.T @ (A @ B[:, 0]))
        yield X.T @ X, A.T @ A
        if kind == "reencoded" and self.coded:
            axis = "mnp"[self.story.seed % 3]
            X = self._keep(client, X.reencode(**{axis: 2 * getattr(X.code, axis)}))
        yield X.T @ A[:, :3], A.T @ A[:, :3]
        yield X.decode() if self.coded else X, A

    def write(self, folder):
        """Run the story's writer, and return how many writes that should take."""
        writer, seed = WRITERS[self.story.writer], self.story.seed
        a = self.a.rechunk((len(self.A) // 6, -1)) + 1
        if seed % 3 == 0:  # a product brings backups to all that is round it
            a = self._product(a, self.B, chunks=(a.chunks[0], -1))
        is_pure = seed % 3 == 1 and self.story.writer in LIBRARY_WRITERS
        with dc.protect(pure=is_pure) if self.coded and seed % 3 else contextlib.nullcontext():
            writer.job(a, folder)
        return a.npartitions + writer.extra

    def _unchanged(self, client):
        """Plain Dask's job, from a persisted input."""
        with dc.protect() if self.coded else contextlib.nullcontext():
            a, A = client.persist(self.a), self.A
            yield a @ self.b + 1, A @ self.B + 1
            yield (a - a.mean(axis=0)).T @ a[:, :3], (A - A.mean(axis=0)).T @ A[:, :3]

    def _product(self, a, b, **options):
        multiply = dc.coded_matmul
        return multiply(a, b, **options) if self.coded else a @ b

    def _keep(self, client, array):
        self.kept.append(client.persist(array))
        return self.kept[-1]
