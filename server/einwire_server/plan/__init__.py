"""From a contraction's descriptors to the steps that compute it. Pure: no arrays and no gRPC."""
