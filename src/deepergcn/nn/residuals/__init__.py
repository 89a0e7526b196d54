"""One module for each value of `residual`. In formulas, G is the convolution, N the norm and D dropout."""
