"""Indexing, assignment and views against NumPy, and when the server writes in place."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import einwire
from observing import ENDLESS_OPERANDS, endless
from servers import running

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
MIB = 1 << 20


def random_key(random, shape, *, advanced=True):
    """Return a key that NumPy mostly accepts, of any kinds of item."""
    key, axis, block = [], 0, tuple(random.integers(1, 4, random.integers(0, 3)))
    while axis < len(shape) and random.random() < 0.85:
        size, kind = shape[axis], random.integers(9 if advanced else 6)
        if kind == 0:
            key.append(None)
        elif kind == 1 and not any(item is ... for item in key):
            key.append(...)
            axis += random.integers(len(shape) - axis + 1)
        elif kind == 8 and random.random() < 0.3:
            key.append(bool(random.random() < 0.8))
        elif kind == 8:
            rank = random.integers(1, len(shape) - axis + 1)
            key.append(random.random(shape[axis : axis + rank]) < 0.6)
            axis += rank
        else:
            if kind == 2:
                key.append(int(random.integers(-size, size or 1)))
            elif kind >= 6:
                sizes = [1 if random.random() < 0.3 else n for n in block[random.integers(2) :]]
                key.append(np.asarray(random.integers(-size, size or 1, sizes, "int16")))
            else:
                ends = [None if random.random() < 0.6 else random.integers(-6, 7) for _ in "ab"]
                key.append(slice(*ends, random.choice([1, 1, 2, -1, -2])))
            axis += 1
    return tuple(key)


def placed(client, random, key):
    """Put some of a key's arrays on the server, and turn some into lists."""
    forms = (client.put, np.asarray, lambda x: x.tolist() if x.size and x.ndim else x)
    return tuple(forms[random.integers(3)](x) if isinstance(x, np.ndarray) else x for x in key)


def random_values(client, random, shape):
    sizes = [1 if random.random() < 0.3 else n for n in shape[random.integers(len(shape) + 1) :]]
    values = np.asarray(random.integers(-99, 99, sizes))
    forms = (client.put, np.asarray, lambda x: client.put(x.astype("float32").T).T)
    return values, forms[random.integers(3)](values)


@pytest.mark.parametrize("seed", range(4))
def test_any_key_reads_and_writes_as_in_numpy(client, seed):
    random, compared = np.random.default_rng([1, seed]), 0
    for _ in range(120):
        shape = tuple(random.choice([0, 1, 2, 3, 3, 4, 4, 5, 5, 5], random.integers(5)))
        array = np.asarray(random.integers(-99, 99, shape))
        tensor, key = client.put(np.asarray(array, order="F")), random_key(random, shape)
        try:
            expected = array[key]
        except IndexError:
            with pytest.raises(IndexError):
                tensor[key].numpy()
            continue
        got = tensor[placed(client, random, key)].numpy()
        np.testing.assert_array_equal(got, expected, strict=True, err_msg=str(key))
        array[key], tensor[placed(client, random, key)] = random_values(client, random, got.shape)
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True, err_msg=str(key))
        compared += 1
    assert compared > 60


@pytest.mark.parametrize("seed", range(4))
def test_writes_show_through_views_and_not_through_copies(client, seed):
    random = np.random.default_rng([2, seed])
    array = np.arange(240).reshape(4, 6, 10)
    pairs = [(array, client.put(array))]
    for _ in range(150):
        array, tensor = pairs[random.integers(len(pairs))]
        key, kind = (*random_key(random, array.shape, advanced=False), None), random.integers(7)
        if 0 in array.shape:
            continue
        if kind < 2:
            pairs.append((array[key], tensor[key]))
        elif kind == 2:
            order = random.permutation(array.ndim)
            pairs.append((array.transpose(order), tensor.transpose(order)))
        elif kind == 3:
            shape = (2, -1) if array.size % 2 == 0 else -1
            pairs.append((array.reshape(shape), tensor.reshape(shape)))
        elif kind == 4:
            pairs.append((array.astype(int, order="C"), tensor.astype(int)))
        elif kind == 5:
            array[key], tensor[key] = random_values(client, random, array[key].shape)
        else:
            array[::-1], tensor[::-1] = array, tensor
        if len(pairs) > 12:
            del pairs[random.integers(1, len(pairs))]
        array, tensor = pairs[random.integers(len(pairs))]
        np.testing.assert_array_equal(tensor.numpy(), array)
    for array, tensor in pairs:
        np.testing.assert_array_equal(tensor.numpy(), array)


def test_large_writes_are_tiled_rightly(client):
    random = np.random.default_rng(0)
    array = np.zeros((3001, 1500), "float32")
    tensor, values = client.put(array), random.random((1499, 2999), "float32")
    rows = random.integers(3001, size=400_000)
    for key, written in [((slice(2, None), slice(1, None)), values.T), ((rows, 3), rows)]:
        array[key], tensor[key] = written, written
    np.testing.assert_array_equal(tensor.numpy(), array)


def test_earlier_work_names_and_other_clients_keep_the_old_value(client, server):
    tensor = client.put(np.zeros(4), name="before a write")
    doubled, element = tensor + 2, tensor[0]
    with einwire.connect(server.address) as other:
        theirs = other.open("before a write")
        tensor[:] = 7
        kept = [x.numpy().tolist() for x in (doubled, theirs, client.open("before a write"))]
    client.delete("before a write")
    assert (kept, float(element)) == ([[2] * 4, [0] * 4, [0] * 4], 0)
    assert tensor.numpy().tolist() == [7] * 4


def test_a_write_needs_no_second_tensor_unless_the_first_is_held(limit_flag):
    with running(f"{limit_flag}=64MiB") as server, einwire.connect(server.address) as client:
        tensor = client.put(np.zeros((40, MIB // 8)))
        view = tensor[5:]
        for row in range(1, 40):
            tensor[row] = tensor[row - 1]
            element = tensor[row, 0]
            tensor[row] += element + 1
        assert view[:3, 1].numpy().tolist() == [31, 63, 127]
        _held = tensor.astype(tensor.dtype)
        tensor[0] = 1
        with pytest.raises(einwire.ResourceExhausted, match="assign of"):
            client.sync()


def test_threads_write_to_one_tensor(client):
    tensor = client.put(np.zeros((8, 30), int))

    def fill(row):
        for column in range(30):
            tensor[row, column] = tensor[row].max() + 1

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(fill, range(8)))
    assert tensor.numpy().tolist() == [list(range(1, 31))] * 8


@pytest.mark.parametrize(
    ("key", "value", "error", "words"),
    [
        (2, 0, IndexError, "index 2 is outside axis 0"),
        (([0], [3]), 0, IndexError, "index 3 is outside axis 1"),
        (np.ones(3, bool), 0, IndexError, "does not match"),
        (([0, 1], [0, 1, 2]), 0, IndexError, "do not broadcast"),
        (0.0, 0, IndexError, "an index is made of"),
        (0, [1, 2], ValueError, "do not broadcast"),
        (0, 300, ValueError, "cannot be written as int8"),
        (0, 1j, TypeError, "cannot be written as int8"),
        (0, np.ma.masked_equal([1, 2, 3], 2), TypeError, "filled"),
    ],
)
def test_a_bad_write_raises_at_its_line_and_changes_nothing(client, key, value, error, words):
    tensor = client.put(np.ones((2, 3), "int8"))
    with pytest.raises(error, match=words):
        tensor[key] = value
    assert tensor.numpy().tolist() == [[1] * 3] * 2


def test_each_axis_of_a_remote_index_is_checked(client):
    rows, columns = client.put([0, 0]), client.put([1, 3])
    tensor = client.put(np.ones((2, 3)))
    with pytest.raises(IndexError, match="index 3 is outside an axis of size 3"):
        tensor[rows, columns].numpy()
    tensor[rows, columns] = 0
    with pytest.raises(IndexError, match="index 3 is outside an axis of size 3"):
        client.sync()
    tensor[0] += 1
    assert tensor.numpy().tolist() == [[2] * 3, [1] * 3]


def test_cancelled_work_costs_neither_a_written_tensor_nor_its_views(client):
    tensor, square = client.put(np.zeros(2000)), client.put(ENDLESS_OPERANDS[0])
    views = tensor[:3], tensor[::-1]
    tensor[0] = 9
    client.sync()
    never = endless(client, [square] * len(ENDLESS_OPERANDS))
    tensor[1] = never
    tensor[2] = 5
    with pytest.raises(einwire.DeadlineExceeded):
        (views[0] + views[1][:3]).numpy(timeout=0.3)
    assert views[0].numpy().tolist() == [9, 0, 0] == views[1].numpy()[:-4:-1].tolist()
    tensor[1] = never
    with pytest.raises(einwire.InvalidArgument, match="assign.*could not be computed"):
        tensor.numpy()
    assert float(tensor.sum()) == 9


def test_a_bound_must_be_an_integer_even_after_an_equal_one(client):
    tensor = client.put(np.arange(6))
    assert tensor[1:4].shape == (3,)
    with pytest.raises(IndexError, match="not a valid slice"):
        tensor[1.0:4]


def test_broadcasts_and_diagonals_of_views_copy_nothing(client):
    array = np.arange(250_000.0).reshape(500, 500)
    tensor, before = client.put(array), client.usage().resident_bytes
    diagonal = np.diagonal(tensor.T[1:], 2)
    wide = np.broadcast_to(np.broadcast_to(tensor[:, 7], (10**6, 500)), (10**3, 10**6, 500))
    assert client.usage().resident_bytes == before
    assert diagonal.numpy().tolist() == np.diagonal(array.T[1:], 2).tolist()
    assert wide[5, 6].numpy().tolist() == array[:, 7].tolist()


@pytest.mark.parametrize(
    "call",
    [
        lambda x, out: np.einsum("ij,jk->i", x, x, out=out),
        lambda x, out: np.sum(x, 0, None, out),
        lambda x, out: np.prod(x, axis=1, out=out),
        lambda x, out: np.cumsum(x[0], out=out),
        lambda x, out: np.sum(x, 0, x.dtype, out=out),
    ],
)
@pytest.mark.parametrize(("number", "wide"), [(np.int8(100), "i4"), (np.float32(1e38), "f8")])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_total_is_made_in_the_type_of_a_wider_out(client, call, number, wide):
    array, out = np.full((4, 4), number), np.zeros(4, wide)
    got = call(client.put(array), client.put(out))
    np.testing.assert_allclose(got.numpy(), call(array, out), 1e-12)
    with pytest.raises(ValueError, match="out has shape"):
        call(client.put(array), client.put(np.zeros((2, 4), wide)))


def test_filling_through_a_mask_waits_for_nothing(client):
    tensor = client.put(np.arange(6.0).reshape(2, 3))
    client.sync()
    received = client.stats().bytes_received
    tensor.T[tensor.T > 3] = -1
    assert client.stats().bytes_received == received
    assert tensor.numpy().tolist() == [[0, 1, 2], [3, -1, -1]]


def test_views_outlive_a_freed_base_and_then_refuse_writes(client):
    tensor = client.put(np.zeros(4))
    view = tensor[2:]
    tensor[3] = 5
    tensor.free()
    assert view.numpy().tolist() == [0, 5]
    with pytest.raises(einwire.NotFound, match="freed"):
        view[0] = 1


def test_out_writes_in_place(client):
    tensor = client.put(np.arange(6.0).reshape(2, 3))
    row = tensor[0]
    assert np.sum(tensor, 0, None, row) is row
    assert einwire.einsum("ij->ij", np.ones((1, 3)), out=tensor[1:]).shape == (1, 3)
    assert tensor.numpy().tolist() == [[3, 5, 7], [1, 1, 1]]
    with pytest.raises(TypeError, match="cannot be cast"):
        np.sum(tensor, 0, out=client.put([1, 2, 3]))


def test_an_operator_in_place_rebinds_and_warns_once_if_that_could_mislead(client):
    params = [client.put(np.ones(2)) for _ in range(3)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for p in params:
            p -= 1
        client.sync()
    assert [(each.filename, "t[...] += x" in str(each.message)) for each in caught] == [
        (__file__, True)
    ]
    total = client.put(np.ones(2, int))
    total += 0.5
    params[0] += total
    params[1][...] += total
    params[2][0] *= 3
    assert [p.numpy().tolist() for p in params] == [[2.5, 2.5], [2.5, 2.5], [3, 1]]
