"""Indexing, printing, and the functions of `stoker.ops`."""

import inspect
import random

import numpy as np
import onnx.defs
import pytest

import stoker
from stoker import ops


@pytest.fixture
def channel():
    with stoker.Channel("cpu", seed=1) as made:
        yield made


def _random_item(rng, extent, arrays):
    def bound():
        return rng.choice([None, rng.randint(-extent - 2, extent + 2)])

    kind = rng.choice(["position", "slice", "slice"] + ["array"] * arrays)
    if kind == "slice" or extent == 0:
        return slice(bound(), bound(), rng.choice([None, 1, 2, -1, -2, 7, -7]))
    if kind == "position":
        return rng.randrange(-extent, extent)
    shape = rng.choice([(2,), (1,), (3, 1), (3, 2)])
    return np.reshape([rng.randrange(-extent, extent) for _ in range(np.prod(shape))], shape)


@pytest.mark.parametrize("arrays", [0, 2])
def test_indexing_gives_what_numpy_gives(channel, arrays):
    rng = random.Random(arrays)
    for _ in range(400):
        shape = [rng.choice([0, 1, 2, 3, 3, 4, 4, 5]) for _ in range(rng.randint(0, 4))]
        array = np.arange(int(np.prod(shape)), dtype=np.float32).reshape(shape)
        key = [_random_item(rng, extent, arrays) for extent in shape]
        first, last = sorted(rng.randint(0, len(key)) for _ in range(2))
        key = rng.choice([key, key[:first], [*key[:first], ..., *key[last:]]])
        for _ in range(rng.randint(0, 2)):
            key.insert(rng.randint(0, len(key)), None)
        np.testing.assert_array_equal(channel.put(array)[tuple(key)].numpy(), array[tuple(key)], str(key), strict=True)


def test_an_index_may_be_any_kind_of_integer_or_list(channel):
    array = np.arange(12).reshape(3, 4)
    x = channel.put(array)
    for key in (
        np.int8(-1),
        [2, 0],
        [],
        range(2),
        np.uint8([1]),
        slice(-(10**30), 10**30),
        slice(None, None, -(10**30)),
    ):
        np.testing.assert_array_equal(x[key].numpy(), array[key], strict=True)
    assert x[channel.put([1]), channel.put(2)].numpy().tolist() == [6]
    assert [row.numpy().tolist() for row in x] == array.tolist()


def test_a_mask_selects_what_numpys_does(channel):
    array = np.arange(24).reshape(2, 3, 4)
    x = channel.put(array)
    np.testing.assert_array_equal(x[x > 20].numpy(), array[array > 20], strict=True)
    for key in (array[..., 0] > 5, (..., array[0] % 5 == 0), (1, slice(None), [True, False, False, True]), array < 0):
        np.testing.assert_array_equal(x[key].numpy(), array[key], strict=True)


def test_a_channel_draws_random_tensors(channel):
    normal, uniform = channel.random_normal((100, 100)).numpy(), channel.random_uniform(10000, "float64").numpy()
    assert (normal.dtype, normal.shape, uniform.dtype) == (np.float32, (100, 100), np.float64)
    assert [normal.mean(), normal.std(), uniform.mean()] == pytest.approx([0, 1, 0.5], abs=0.04)


def test_basic_indexing_is_a_view_and_any_has_a_gradient(channel):
    x = channel.put(np.ones((3, 4), np.float32))
    assert x[1, None, ::-2].strides[-1] == -2
    with channel.tape(x) as tape:
        [gradient] = tape.gradients(ops.concat(x[0, ::-2], x[[1, 1], [-1, 3]], axis=0))
    assert gradient.numpy().tolist() == [[0, 1, 0, 1], [0, 0, 0, 2], [0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (3, "index 3 is out of range for axis 0"),
        ((0, -5), "index -5 is out of range for axis 1"),
        (10**30, "out of range"),
        ((0, 0, 0), "3 axes were indexed, but it has 2"),
        ((..., ...), "only one ellipsis"),
        (slice(0, 1, 0), "step cannot be 0"),
        ([0.5], "must have integers or booleans"),
        ([True, False], r"the mask has shape \[2\]"),
        (([0, 1], [0, 1, 2]), "do not broadcast"),
        (([0], [4]), "index 4 is out of range"),
    ],
)
def test_a_wrong_index_is_named(channel, key, message):
    with pytest.raises(stoker.ArgumentError, match=message):
        channel.zeros((3, 4))[key].numpy()


@pytest.mark.parametrize("key", ["a", 1.0, True, slice(0.5, None)])
def test_an_index_of_another_type_is_refused(channel, key):
    with pytest.raises(TypeError):
        channel.zeros(3)[key]


def test_a_tensor_prints_its_elements(channel):
    assert str(channel.put([[[1, 20]], [[-3, 4]]])) == "[[[ 1, 20]],\n\n [[-3,  4]]]"
    assert str(channel.put([np.nan, -np.inf, 1 / 3, 1234567.0])) == "[      nan,      -inf,  0.333333, 1.23457e6]"
    assert str(channel.put(1 - 2j)) == "1-2i"
    assert str(channel.put(np.uint8([3]), quantization=(0.5, 1))) == "[1]"
    assert str(channel.zeros((2, 0))) == "[]"
    assert str(channel.zeros((100, 100))).count("0") == 36
    assert max(map(len, str(channel.ones(1000)).splitlines())) <= 100


def test_a_channel_makes_constant_tensors(channel):
    made = channel.zeros(2), channel.ones((), np.int8), channel.full([1], 2), channel.full((), 0.5, "bfloat16")
    assert [(each.dtype, each.shape) for each in made] == [
        ("float32", (2,)),
        ("int8", ()),
        ("int64", (1,)),
        ("bfloat16", ()),
    ]
    assert [str(each) for each in made] == ["[0, 0]", "1", "[2]", "0.5"]


def test_every_operator_has_a_function_with_onnxs_outputs():
    functions = {getattr(ops, name).__doc__.split("`")[1]: getattr(ops, name) for name in ops.__all__}
    assert functions.keys() == {name for name, entry in stoker.Op.types().items() if entry["builtin"]}
    for name in filter(onnx.defs.has, functions):
        schema, signature = onnx.defs.get_schema(name), inspect.signature(functions[name])
        assert (signature.return_annotation == "Tensor") == (schema.max_output == 1), name
        if 1 < schema.max_output < 100:
            added_later = name == "LinearAttention" and schema.since_version < 29
            assert functions[name].__doc__.count(",") + 1 == schema.max_output + added_later, name


def test_every_default_of_a_function_is_the_operators():
    class Recorded(Exception):
        pass

    def record(_channel, type_name, _outputs, _inputs, attributes):
        raise Recorded(type_name, dict(zip(attributes[::2], attributes[1::2], strict=True)))

    types = stoker.Op.types()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ops, "invoke", record)
        for function in (getattr(ops, name) for name in ops.__all__):
            parameters = inspect.signature(function).parameters.values()
            needed = [each for each in parameters if each.default is each.empty and each.kind != each.VAR_POSITIONAL]
            with pytest.raises(Recorded) as call:
                function(**{each.name: None for each in needed})
            type_name, attributes = call.value.args
            defaults = types[type_name]["attributes"]
            for name, value in attributes.items():
                assert value is None or value == defaults[name] or str(value) == defaults[name], (type_name, name)


def test_functions_take_literals_arrays_and_attributes(channel):
    x = channel.put(np.float16([[1, 2], [3, 4]]))
    assert ops.reduce_sum(x, [1], keepdims=False).numpy().tolist() == [3, 7]
    assert ops.gemm(x, np.float16([[0, 1]]), trans_b=True, alpha=np.float32(2)).numpy().tolist() == [[4], [8]]
    assert ops.transpose(x, perm=np.array([1, 0]))[0].numpy().tolist() == [1, 3]
    assert ops.where((x > 1) & ~(x > 3), x, 0.5).numpy().tolist() == [[0.5, 2], [3, 0.5]]
    assert ops.clip(x, None, 2).dtype == "float16"
    assert ops.add(ops.cast(x, to=np.int8), 1).dtype == "int8"
    assert ops.constant_of_shape(channel, [1], value=np.int16(3)).dtype == "int16"
    assert [part.shape for part in ops.split(x, outputs=2, axis=1)] == [(2, 1), (2, 1)]
    assert [part.dtype for part in ops.dropout(x, 0.5, True, outputs=2)] == ["float16", "bool"]
    with pytest.raises(TypeError, match=r"needs a stoker\.Tensor"):
        ops.add(1, 2)
    with pytest.raises(stoker.ArgumentError, match="cannot hold"):
        ops.add(channel.put([1]), 10**30)
    with pytest.raises(stoker.ArgumentError, match='attribute "axis"'):
        ops.softmax(x, axis=0.5)


def test_a_variadic_input_takes_lists_of_tensors(channel):
    x = channel.put(np.float32([1, 2]))
    assert ops.concat([x, x], axis=0).numpy().tolist() == [1, 2, 1, 2]
    assert ops.concat((x, [3]), [4, 5], axis=0).numpy().tolist() == [1, 2, 3, 4, 5]


def test_floats_beside_integers_and_booleans_are_as_the_manual_says(channel):
    x = channel.put(np.int64([2, 9]))
    assert (ops.where(x > 2, 1.0, 0.0).dtype, (x * 0.5).dtype) == ("float32", "float64")
    assert (x**0.5).numpy().tolist() == [1, 3]
    assert ops.mul(channel.put(np.float64(1)), 0.1).numpy() == 0.1
