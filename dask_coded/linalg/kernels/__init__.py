"""What the estimators' passes do to a chunk of samples. Each result is as large as a model.

A chunk comes with its ``targets``: a column of the samples' weights, and then one for each target.
"""
