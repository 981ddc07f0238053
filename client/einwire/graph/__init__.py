"""The table of operations, and graphs of them. Internal, and free of I/O."""
