"""RemoteTensor, and the functions that record operations on it."""
