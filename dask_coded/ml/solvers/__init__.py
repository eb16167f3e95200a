"""The solvers of the linear models, which see the data only through passes over `Rows`.

`scales` measures the features. `least_squares` solves ridge regression from their Gram matrix, from
a QR where that has too few digits, or by conjugate gradients. `wide` does so on the samples' side
when that is the shorter. `newton` minimises the logistic loss by L-BFGS, and measures a Hessian
whenever that costs less than the passes that it saves.
"""
