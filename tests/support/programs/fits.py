"""Each estimator, fitted to ``X`` and judged by NumPy on the matrix ``x`` that it stands for."""

import numpy as np

from dask_coded.ml import PCA, LogisticRegression, Ridge

close = np.testing.assert_allclose


def ridge(X, x, rng):
    y, centred = rng.standard_normal(len(x)), x - x.mean(axis=0)
    coef = np.linalg.solve(centred.T @ centred + np.eye(x.shape[1]), centred.T @ y)
    close(Ridge(stragglers=1).fit(X, y).predict(X), centred @ coef + y.mean(), atol=1e-3)


def logistic(X, x, rng):
    """At the optimum, the gradient is zero."""
    y = np.arange(len(x)) % 2
    model = LogisticRegression(tol=1e-6, stragglers=1).fit(X, y)
    (coef,), residual = model.coef_, y - model.predict_proba(X)[:, 1]
    close([*(x.T @ residual - coef), residual.sum()], 0, atol=1e-3)


def pca(X, x, rng):
    centred, model = x - x.mean(axis=0), PCA(1, stragglers=1)
    scores = np.asarray(model.fit_transform(X))
    close(scores, centred @ model.components_.T, atol=1e-3)
    close(np.linalg.norm(scores), np.linalg.norm(centred, 2), atol=1e-3)


FITS = {"Ridge": ridge, "LogisticRegression": logistic, "PCA": pca}
