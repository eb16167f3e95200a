"""scikit-learn estimators that encode their data once, and fit by coded products."""

from dask_coded.ml.logistic import LogisticRegression
from dask_coded.ml.pca import PCA
from dask_coded.ml.ridge import Ridge

__all__ = ["PCA", "LogisticRegression", "Ridge"]
