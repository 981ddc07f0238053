"""The gRPC settings that client and server share."""

SERVICE = "einwire.v1.TensorService"
DEFAULT_ADDRESS = "127.0.0.1:50051"

# gRPC's automatic window lets each stalled stream buffer tens of MiB. A fixed one bounds that, and
# caps a stream at this many bytes per network round trip.
WINDOW_OPTIONS = (("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 4 << 20))
