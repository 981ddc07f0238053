"""The largest requests that einwire accepts."""

RANK = 64
OPERAND_COUNT = 4096
EQUATION_LENGTH = 1 << 17
NAME_LENGTH = 256
GRAPH_NODES = 1024
GRAPH_OPERANDS = 4 * OPERAND_COUNT
# Sizes, strides and byte counts are signed 64-bit integers on the wire and in every engine.
INT64_MAX = (1 << 63) - 1
