"""What a pass does to one chunk of rows.

A chunk comes with its ``targets``: a column of the rows' weights, and then one for each target.
None stands for weights of one. Rows of no weight are left out.

A ``model`` has a row for each column of the chunk, and a last row that is added to every product.
"""
