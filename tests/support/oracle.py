"""Einsum by its definition: broadcast every operand over all labels, multiply, and sum."""

import ml_dtypes
import numpy as np


def einsum(operands, terms, output, dtype):
    """Return the wide result for operands cast to `dtype`, and the sum of its terms' sizes."""
    dtype = np.dtype(dtype)
    # uint64 wraps, which is right modulo the range of every integer type.
    wide = {"b": np.uint64, "i": np.uint64, "u": np.uint64, "c": complex}.get(dtype.kind, float)
    labels = list(dict.fromkeys([*output, *(label for term in terms for label in term)]))
    product = np.ones((1,) * len(labels), wide)
    for operand, term in zip(operands, terms, strict=True):
        values = np.asarray(operand).astype(dtype).astype(wide)
        index = tuple(
            np.arange(size).reshape([-1 if other == label else 1 for other in labels])
            for label, size in zip(term, values.shape, strict=True)
        )
        product = product * values[index]
    summed = tuple(range(len(output), len(labels)))
    return product.sum(summed), np.abs(product).sum(summed)


def assert_einsum(got, operands, terms, output, dtype):
    dtype = np.dtype(dtype)
    wide, scale = einsum(operands, terms, output, dtype)
    assert (got.dtype, got.shape) == (dtype, wide.shape)
    if dtype.kind in "biu":
        np.testing.assert_array_equal(got, wide.astype(dtype))
        return
    info = ml_dtypes.finfo(dtype)
    # One rounding to the result's type, after sums in at least float32.
    slack = float(info.eps) * np.abs(wide) + float(info.smallest_subnormal)
    slack = slack + 32 * min(float(info.eps), 2.0**-23) * scale
    got = np.asarray(got).astype(wide.dtype)
    overflowed = np.isinf(got) & (np.abs(wide) + slack >= float(info.max))
    wrong = ~((np.abs(got - wide) <= slack) | overflowed)
    assert not wrong.any(), f"{got[wrong][:3]} should be {wide[wrong][:3]}"


def assert_subscripts(got, subscripts, *operands, dtype=None):
    left, output = subscripts.split("->")
    assert_einsum(got, operands, left.split(","), output, dtype or np.result_type(*operands))
