"""The GPU backend, for CUDA and ROCm."""
