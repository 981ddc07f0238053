"""Cutting a contraction into slices, for memory or for workers."""
