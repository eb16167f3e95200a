"""Find the nearest of scikit-learn's handwritten digits, in a matrix that grows by appends.

Meanwhile every worker is killed in turn, and a new one takes its place.
"""

import time
import warnings

import numpy as np
from distributed import Client, LocalCluster, wait
from sklearn import datasets

import dask_coded as dc
from dask_coded.cli.faults import Faults

WORKERS, K = 3, 5


def main():
    warnings.filterwarnings("ignore", "Stored data on")  # which tells of each loss
    images, digits = datasets.load_digits(return_X_y=True)
    images /= np.linalg.norm(images, axis=1, keepdims=True)  # so that a product is a cosine
    first, *batches = np.array_split(images[:-WORKERS], WORKERS + 1)

    with (
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
        Faults(client) as faults,
    ):
        X = dc.encode(first, stragglers=1).persist()
        for turn, (worker, batch) in enumerate(zip(faults.workers, batches), 1):
            X = X.append(batch).persist()
            wait(X)
            faults.kill(worker)  # its nanny starts another

            nearest = (X @ images[-turn]).argtopk(K).compute()
            print(f"One worker is killed. Of {len(X)} images, those nearest to a {digits[-turn]}")
            print(f"  show {digits[nearest]}.")
            expected = np.argsort(-images[: len(X)] @ images[-turn])[:K]
            np.testing.assert_array_equal(nearest, expected)

            while X.health().can_lose < 1:  # until the new worker has its shards
                time.sleep(0.1)
    print("The result agrees with NumPy's, and none of the first workers is left.")


if __name__ == "__main__":
    main()
