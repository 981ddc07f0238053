"""The gRPC service: messages in, messages out, and no mathematics."""
