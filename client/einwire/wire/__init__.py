"""Tensors and errors to and from gRPC messages. Internal."""
