"""The kernels, as the planner sees them. Each backend lists its own, in `Engine.kernels`."""
