"""The CPU's compiled kernels, for what NumPy's loops and BLAS do slowly."""
