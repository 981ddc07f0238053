"""The order in which operands are paired."""
