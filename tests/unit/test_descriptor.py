import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from einwire import Descriptor, InvalidArgument
from einwire.tensor.units import parse_bytes


@pytest.mark.parametrize(
    ("arguments", "min_bytes", "buffer_bytes"),
    [
        (("float32", []), 4, 4),
        (("float32", [2, 3]), 24, 24),
        (("int8", [5]), 5, 8),
        (("bfloat16", [3]), 6, 8),
        (("float64", [2, 3], [8, 1]), 88, 88),
        (("float16", [1000, 3], [0, 1]), 6, 8),
        (("complex128", [4, 0], [100, 1]), 0, 0),
        (("uint8", [2**40 + 1, 2**40 + 1]), (2**40 + 1) ** 2, (2**40 + 1) ** 2 + 3),
        (("float64", np.array([2**40, 2**40])), 2**83, 2**83),
    ],
)
def test_byte_counts(arguments, min_bytes, buffer_bytes):
    descriptor = Descriptor(*arguments)
    assert (descriptor.min_bytes, descriptor.buffer_bytes) == (min_bytes, buffer_bytes)


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 30)), max_size=4))
def test_min_bytes_ends_at_the_last_element(axes):
    sizes, strides = [size for size, _ in axes], [stride for _, stride in axes]
    last = max(np.dot(index, strides) for index in np.ndindex(*sizes))
    assert Descriptor("int16", sizes, strides).min_bytes == 2 * (last + 1)


def test_a_descriptor_is_a_frozen_value():
    descriptor = Descriptor(np.float32, [2, 3], modes="ab")
    assert {descriptor} == {Descriptor(">f4", (2, 3), None, [97, 98])}
    assert dataclasses.replace(descriptor, dtype="int8").min_bytes == 6
    with pytest.raises(dataclasses.FrozenInstanceError):
        descriptor.sizes = (1,)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("float33", [1]), "float33.*float32"),
        ((None, [1]), "None"),
        (("float32", [-1]), "sizes.*negative"),
        (("float32", [1.5]), "sizes.*integers"),
        (("float32", [2], [-1]), "strides.*negative"),
        (("float32", [2, 2], [1]), "1 entry for 2 axes"),
        (("float32", [2], None, "ab"), "2 entries for 1 axis"),
        (("float32", [1] * 65), "65.*64"),
    ],
)
def test_bad_descriptors(arguments, words):
    with pytest.raises(InvalidArgument, match=words):
        Descriptor(*arguments)


@pytest.mark.parametrize(
    ("amount", "count"),
    [
        (4096, 4096),
        (np.int64(7), 7),
        (2e9, 2 * 10**9),
        ("4096", 4096),
        ("8GiB", 8 << 30),
        (" 8 gb\n", 8 * 10**9),
        ("512m", 512 << 20),
        ("2Gi", 2 << 30),
        ("1.5KiB", 1536),
        ("100 B", 100),
        ("75%", 750),
    ],
)
def test_amounts_of_memory(amount, count):
    assert parse_bytes(amount, whole=1000) == count


@pytest.mark.parametrize("amount", ["", "lots", "-1", "0", "1,5GB", "101%", "9" * 30, 0.5, True])
def test_bad_amounts_of_memory(amount):
    with pytest.raises(InvalidArgument, match="not an amount of memory"):
        parse_bytes(amount, whole=1000)
