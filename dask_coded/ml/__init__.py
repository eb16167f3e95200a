"""scikit-learn's estimators for data on a cluster, in passes that wait for no one worker.

A fit checks its input (`inputs`, `parameters`), and brings it into chunks of whole samples with a
table of weights and targets beside each (`samples`). From there it only makes passes of
`dask_coded.linalg`, whose results are as large as the model. The first finds the features' means
and scales, so that no solver depends on their units. Then `solvers` fits a linear model, or
`projection` finds singular vectors.
"""

from dask_coded.ml.logistic import LogisticRegression
from dask_coded.ml.pca import PCA
from dask_coded.ml.ridge import Ridge
from dask_coded.ml.ridge_cv import RidgeCV
from dask_coded.ml.truncated_svd import TruncatedSVD

__all__ = ["PCA", "LogisticRegression", "Ridge", "RidgeCV", "TruncatedSVD"]
