"""NumPy's functions beyond the array API standard, each written with others.

They call those as `np.NAME`, which reaches the server for a RemoteTensor and works here for an
array, so either may be given wherever NumPy takes an array.
"""
