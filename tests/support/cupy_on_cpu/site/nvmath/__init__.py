"""A model of the part of nvmath that the cuTENSOR engine uses."""
