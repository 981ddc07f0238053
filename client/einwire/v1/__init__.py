"""Stubs generated from `proto/einwire/v1` by `make stubs`."""
