"""PageRank by power iteration, while a worker is killed with the shards that it holds."""

import itertools

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

import dask_coded as dc
from dask_coded.cli.faults import Faults

PAGES, DAMPING = 1500, 0.85


def transitions():
    """Column j says where a reader of page j goes next. Low numbers are popular."""
    popularity = 0.5 / np.sqrt(np.arange(1, PAGES + 1))
    links = da.random.default_rng(0).random((PAGES, PAGES), chunks=500) < popularity[:, None]
    return links / links.sum(axis=0)


def main():
    matrix, jump = transitions(), np.full(PAGES, (1 - DAMPING) / PAGES)
    expected = np.linalg.solve(np.eye(PAGES) - DAMPING * matrix.compute(), jump)

    with (
        LocalCluster(
            n_workers=4, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster) as client,
        Faults(client) as faults,
    ):
        X = dc.encode(matrix, stragglers=1).persist()
        wait(X)
        print(X)

        rank = np.full(PAGES, 1 / PAGES)
        for step in itertools.count(1):
            if step == 4:
                faults.kill(faults.workers[0])
                print("One worker is killed.")
            rank, before = DAMPING * (X @ rank).compute() + jump, rank
            change = abs(rank - before).sum()
            print(f"Step {step}: the ranks moved by {change:.1e}")
            if change < 1e-10:
                break

    print("The top pages:", np.argsort(-rank)[:5])
    np.testing.assert_allclose(rank, expected)
    print("The result agrees with a direct solve.")


if __name__ == "__main__":
    main()
