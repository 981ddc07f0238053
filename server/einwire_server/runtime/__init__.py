"""Between a request and a backend: the plan cache, the memory budget, and running a plan."""
