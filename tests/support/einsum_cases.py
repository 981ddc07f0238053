"""Load and check the cases of einsum_cases.json.

Fields of a case:
  name, group
  eq        the subscripts, or [piece, times, tail] for a very long string
  sub, to   interleaved form: a label list per operand, an optional output list ("..." = Ellipsis)
  ops       operands, see _operand; "times": n repeats one with successive seeds
  kw        keywords; "out" is described like an operand
  want      dtype, shape and every step-th value in C order (complex: re, im, re, im, ...),
            right within atol + rtol * |value|; "sha" covers all values of a large exact result
  error     the call must raise; the list holds words a good message contains

Expected values come from numpy.einsum(optimize=False) on operands cast to the result type, then
widened to float64, complex128 or Python integers, with the answer cast back.
"""

import hashlib
import json
import math
import re
from pathlib import Path

import ml_dtypes
import numpy as np


def load():
    return json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))


def arguments(case):
    """Return fresh (args, kwargs) for one einsum call."""
    operands = []
    for spec in case["ops"]:
        for n in range(spec.get("times", 1)):
            operands.append(_operand(spec, operands, n))
    if "sub" in case:
        args = []
        for operand, labels in zip(operands, case["sub"], strict=True):
            args += [operand, _labels(labels, case.get("sub_as"))]
        if "to" in case:
            args.append(_labels(case["to"], case.get("sub_as")))
    else:
        eq = case["eq"]
        args = [eq[0] * eq[1] + eq[2] if isinstance(eq, list) else eq, *operands]
    kwargs = dict(case.get("kw", {}))
    if "out" in kwargs:
        kwargs["out"] = _operand(kwargs["out"], operands)
    if isinstance(kwargs.get("optimize"), list):
        kwargs["optimize"] = [s if isinstance(s, str) else tuple(s) for s in kwargs["optimize"]]
    return tuple(args), kwargs


def check(case, einsum_callable, *, wording=False):
    """Return None if the callable gets the case right, else what is wrong.

    With wording=True an error message must also contain the case's words.
    """
    args, kwargs = arguments(case)
    out = kwargs.get("out")
    arrays = [a for a in (*args, out) if isinstance(a, np.ndarray)]
    before = [_memory(a) for a in arrays]
    out_before = out.copy() if isinstance(out, np.ndarray) else None
    try:
        got = einsum_callable(*args, **kwargs)
    except Exception as error:
        if "error" not in case or not isinstance(error, (ValueError, TypeError)):
            return f"raised {type(error).__name__}: {str(error)[:200]}"
        missing = [
            w for w in case["error"] if not re.search(rf"(?<!\w){re.escape(w)}(?!\w)", str(error))
        ]
        if wording and missing:
            return f"message lacks {missing}: {str(error)[:200]}"
    else:
        if "error" in case:
            return "accepted bad input"
        problem = _kind_problem(got, case, out, arrays) or _value_problem(got, case["want"])
        if problem:
            return problem
        if out is not None:
            out[...] = out_before
    if before != [_memory(a) for a in arrays]:
        return "changed memory that is not the result's"
    return None


def _kind_problem(got, case, out, arrays):
    shape, dtype = tuple(case["want"]["shape"]), _dtype(case["want"]["dtype"])
    if out is not None:
        if got is not out:
            return "did not return the out array"
    elif not shape:
        if not isinstance(got, np.generic):
            return f"returned {type(got).__name__}, expected a NumPy scalar"
    elif type(got) is not np.ndarray:
        return f"returned {type(got).__name__}, expected ndarray"
    elif not got.flags.behaved or any(np.may_share_memory(got, a) for a in arrays):
        return "result is read-only, unaligned or a view of an operand"
    if got.shape != shape or got.dtype != dtype:
        return f"got {got.dtype}{got.shape}, expected {dtype}{shape}"
    order = case.get("kw", {}).get("order")
    if order in ("C", "F") and not got.flags[order]:
        return f"result is not in {order} order"
    return None


def _value_problem(got, want):
    flat = np.asarray(got).ravel()
    step = want.get("step", 1)
    if flat.dtype.kind in "biu":
        values = np.array(want["values"], dtype=flat.dtype)
        right = flat[::step].view(f"u{flat.itemsize}") == values.view(f"u{flat.itemsize}")
    else:
        values = np.array([float(v) for v in want["values"]])
        if flat.dtype.kind == "c":
            values = values.view(np.complex128)
        sample = flat[::step].astype(values.dtype)
        right = np.isclose(sample, values, want.get("rtol", 0), want.get("atol", 0), equal_nan=True)
    if not right.all():
        at = int(np.argmin(right))
        return f"element {at * step} is {flat[at * step]!r}, expected {values[at]!r}"
    if "sha" in want and _digest(flat) != want["sha"]:
        return "sampled elements are right but others are not"
    return None


def _digest(flat):
    if flat.dtype.kind in "biu":
        canonical = flat.astype("<i8")
    else:
        canonical = (flat.astype(np.complex128) + 0j).astype(
            "<c16"
        )  # adding zero turns -0.0 into 0.0
    return hashlib.sha256(canonical.tobytes()).hexdigest()[:16]


def _memory(array):
    return (
        (array.base if isinstance(array.base, np.ndarray) else array).tobytes(),
        array.shape,
        array.dtype,
    )


def _dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def _labels(labels, form):
    labels = [Ellipsis if label == "..." else label for label in labels]
    return {
        None: list,
        "tuple": tuple,
        "array": np.array,
        "numpy_ints": lambda x: list(np.array(x)),
    }[form](labels)


def _operand(spec, earlier, repeat=0):
    """py: a plain Python value; same: an earlier operand itself; otherwise an array of dtype t,
    from literal v or from shape s with const or seed and fill, then given a layout."""
    if "py" in spec:
        return json.loads(json.dumps(spec["py"]))
    if "same" in spec:
        return earlier[spec["same"]]
    dtype = _dtype(spec.get("t", "f8"))
    if "v" in spec:
        array = np.array(spec["v"], dtype=dtype)
    elif "const" in spec:
        array = np.full(spec["s"], spec["const"], dtype=dtype)
    else:
        array = _generate(spec["s"], dtype, spec["seed"] + repeat, spec.get("fill"))
    for layout in spec.get("layout", "").split():
        array = _lay_out(array, layout)
    return array


def _generate(shape, dtype, seed, fill):
    """Values from a fixed integer hash, so they do not depend on NumPy's random generators."""
    if fill == "eye":
        return np.eye(*shape, dtype=dtype)
    count = math.prod(shape) * (2 if dtype.kind == "c" else 1)
    bits = (np.arange(count, dtype=np.uint64) + np.uint64(seed << 32)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    unit = (bits >> np.uint64(11)) / 2.0**53
    if fill == "wide":  # the integer type's whole range
        values = bits >> np.uint64(64 - 8 * dtype.itemsize)
    elif dtype.kind == "b":
        values = unit < 0.4
    elif dtype.kind in "iu" or fill == "whole":  # small whole numbers: sums are exact in any order
        values = np.floor(unit * 9) - (0 if dtype.kind == "u" else 4)
    else:
        values = unit if fill == "positive" else 2 * unit - 1
    if dtype.kind == "c":
        values = values.view(np.complex128)
    return values.astype(dtype).reshape(shape)


def _lay_out(array, layout):
    if layout == "python":
        return array.tolist()
    if layout == "scalar":
        return array[()]
    if layout == "swapped":
        return array.astype(array.dtype.newbyteorder())
    if layout == "fortran":
        return np.array(array, order="F")
    if layout == "permuted":  # dense, but in neither C nor Fortran order
        return np.moveaxis(np.moveaxis(array, 0, -1).copy(), -1, 0)
    if layout == "reversed":
        return np.flip(np.flip(array).copy())
    if layout == "broadcast":  # stride 0 on the first axis
        return np.broadcast_to(array[:1], array.shape)
    if layout == "windows":  # rows overlap in memory
        rows, width = array.shape
        return np.lib.stride_tricks.sliding_window_view(array.ravel(), width)[:rows]
    if layout == "readonly":
        return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)
    if layout == "loose_bool":  # True stored as a byte other than 1
        return (array.view(np.uint8) * np.uint8(128)).view(bool)
    if layout == "stepped":
        view = np.full([2 * n + 1 for n in array.shape], 77).astype(array.dtype)[
            (slice(1, None, 2),) * array.ndim
        ]
    elif layout == "unaligned":
        view = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    elif layout == "field":  # stride is not a multiple of the item size
        view = np.zeros(array.shape, [("tag", "u1"), ("value", array.dtype)])["value"]
    else:
        raise KeyError(layout)
    view[...] = array
    return view
