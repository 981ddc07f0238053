"""What client and server share: types, descriptors and equations. Internal, and free of I/O."""
