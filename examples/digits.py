"""Fit a classifier to scikit-learn's handwritten digits, while a worker freezes."""

import numpy as np
from distributed import Client, LocalCluster, wait
from sklearn import datasets, linear_model, model_selection

import dask_coded as dc
from dask_coded.cli.faults import Faults
from dask_coded.ml import LogisticRegression


def main():
    images, digits = datasets.load_digits(return_X_y=True)
    train, test, y_train, y_test = model_selection.train_test_split(
        images / 16, digits, random_state=0
    )
    with (
        LocalCluster(
            n_workers=4, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster) as client,
        Faults(client) as faults,
    ):
        X = dc.encode(train, stragglers=1).persist()
        wait(X)
        print(X)

        def fit(C):
            model = LogisticRegression(C=C).fit(X, y_train)  # every fit uses the same shards
            print(f"C={C}: {model.score(test, y_test):.1%} of unseen digits are read right.")
            return model

        fit(C=0.01)
        faults.freeze(faults.workers[0])
        print("One worker is frozen from here on.")
        model = fit(C=0.1)

    exact = linear_model.LogisticRegression(C=0.1, tol=1e-8, max_iter=1000).fit(train, y_train)
    np.testing.assert_allclose(model.predict_proba(test), exact.predict_proba(test), atol=0.01)
    print("The result agrees with scikit-learn's.")


if __name__ == "__main__":
    main()
