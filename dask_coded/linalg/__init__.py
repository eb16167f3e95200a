"""Linear algebra for a matrix in any chunks, in passes that wait for no one worker.

A matrix is turned so that it is tall, and cut into chunks of whole rows (`rows`). A *pass* applies
a kernel to each chunk, and merges results that are only as large as the shorter side. A pass that
is made once is a graph of tasks with backups. A solver's passes take no tasks.

Everything starts from a small *factor* F with ``F.T @ F == A.T @ A``, which has A's singular values
and right vectors. Of three methods, `factors` takes the cheapest that keeps all the digits:

1. The Cholesky factor of the Gram matrix, if the columns are far from dependent. One pass.
2. The same for the columns once that factor has made them nearly orthogonal, as in CholeskyQR2.
3. Householder's QR of each chunk, and of the stacked results, as in tall-skinny QR.

The left vectors are A times the right ones, made orthonormal again where rounding shows. A few
leading vectors of a large or sparse matrix come from SciPy's Lanczos solver instead (`spectrum`).

`decompositions`, `least_squares` and `covariance` put NumPy's signatures on these, and
`dask_coded.ml` scikit-learn's. Workers import this package, so it never imports scikit-learn.
"""

from dask_coded.linalg.covariance import corrcoef, cov
from dask_coded.linalg.decompositions import qr, svd
from dask_coded.linalg.least_squares import lstsq

__all__ = ["corrcoef", "cov", "lstsq", "qr", "svd"]
