"""scikit-learn's estimators for data on a cluster, in passes that wait for no one worker."""

from dask_coded.ml.logistic import LogisticRegression
from dask_coded.ml.pca import PCA
from dask_coded.ml.ridge import Ridge
from dask_coded.ml.ridge_cv import RidgeCV
from dask_coded.ml.truncated_svd import TruncatedSVD

__all__ = ["PCA", "LogisticRegression", "Ridge", "RidgeCV", "TruncatedSVD"]
