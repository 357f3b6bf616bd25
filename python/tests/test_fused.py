"""The CPU's fused kernels in float32, against their decompositions in float64, on seeded random cases."""

import functools
import threading

import numpy as np
import pytest
import torch

import stoker
from applications import Application, apply, compute, flags


def normal(random, *shape):
    """Values that float32 holds exactly."""
    return random.normal(size=shape).astype(np.float32).astype(np.float64)


def size(random, limit):
    return int(np.exp(random.uniform(0, np.log(limit + 1))))


def window(random, rank, dilates=True):
    kernel = random.integers(1, 5, rank)
    attributes = {
        "strides": random.integers(1, 4, rank).tolist(),
        "dilations": random.integers(1, 2 + dilates, rank).tolist(),
        "pads": random.integers(0, np.tile(kernel, 2)).tolist(),
    }
    extents = (kernel - 1) * attributes["dilations"] + random.integers(1, [90, 18, 6][rank - 1], rank)
    return kernel.tolist(), extents.tolist(), attributes


def convolution(random):
    rank, transposed = int(random.integers(1, 4)), random.random() < 0.3
    kernel, extents, attributes = window(random, rank)
    groups, inputs, outputs = size(random, 3), size(random, 20), size(random, 70)
    if random.random() < 0.3:
        groups, inputs, outputs = size(random, 70), 1, int(random.choice([1, 1, 2]))
    if random.random() < 0.2:
        kernel, attributes = [1] * rank, {}
    weights = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    x = normal(random, size(random, 3), groups * inputs, *extents)
    tensors = x, normal(random, *weights, *kernel), normal(random, groups * outputs)
    return Application("ConvTranspose" if transposed else "Conv", tensors, {**attributes, "group": groups}, 1)


def winograd(random):
    inputs, outputs = 16 * random.integers(1, 7, 2)
    tensors = normal(random, 4, inputs, *random.integers(7, 20, 2)), normal(random, outputs, inputs, 3, 3)
    return Application("Conv", tensors, {"pads": random.integers(0, 3, 4).tolist()}, 1)


def depthwise(random):
    channels, kernel = 1 + size(random, 70), [size(random, 7), int(random.choice([3, 5, 7]))]
    x = normal(random, size(random, 3), channels, *(kernel + random.integers(0, 20, 2)))
    attributes = {
        "group": channels,
        "strides": random.integers(1, 3, 2).tolist(),
        "pads": random.integers(0, 9, 4).tolist(),
    }
    return Application("Conv", (x, normal(random, channels, 1, *kernel), normal(random, channels)), attributes, 1)


def mostly_padding(random):
    rank, transposed = int(random.integers(1, 4)), random.random() < 0.3
    inputs, outputs, dilations = 96 + size(random, 60), size(random, 150), random.integers(1, 9, rank)
    weights = (inputs, outputs) if transposed else (outputs, inputs)
    x = normal(random, size(random, 4), inputs, *random.integers(2, [30, 12, 5][rank - 1], rank))
    strides = [1] * rank if transposed else random.integers(1, 3, rank).tolist()
    attributes = {"dilations": dilations.tolist(), "pads": 2 * dilations.tolist(), "strides": strides}
    tensors = x, normal(random, *weights, *[3] * rank), normal(random, outputs)
    return Application("ConvTranspose" if transposed else "Conv", tensors, attributes, 1)


def pool(random):
    kernel, extents, attributes = window(random, int(random.integers(1, 4)), dilates=False)
    attributes |= {"kernel_shape": kernel, "ceil_mode": int(random.integers(2))}
    # Rounding makes ties.
    x = normal(random, size(random, 3), size(random, 70), *extents).round()
    if random.random() < 0.5:
        return Application("MaxPool", (x,), attributes, 1)
    return Application("AveragePool", (x,), {**attributes, "count_include_pad": int(random.integers(2))}, 1)


def normalization(random):
    groups, width = size(random, 8), size(random, 12)
    shape = size(random, 5), groups * width, 2 + size(random, 30), 2 + size(random, 90)
    x, channels = normal(random, *shape), [normal(random, shape[1]) for _ in range(4)]
    options = [
        Application("BatchNormalization", (x, *channels), {"training_mode": 1}, 3),
        Application("BatchNormalization", (x, *channels), {"training_mode": 1}, 1),
        Application("GroupNormalization", (x, *channels[:2]), {"num_groups": groups}, 1),
        Application("InstanceNormalization", (x, *channels[:2]), {}, 1),
        Application("LayerNormalization", (x, normal(random, *shape[2:]), normal(random, shape[3])), {"axis": 2}, 1),
        Application("RMSNormalization", (x, normal(random, shape[3])), {}, 1),
    ]
    return options[random.integers(len(options))]


def softmax(random):
    x = 3 * normal(random, size(random, 90), 1 + size(random, 900), *[size(random, 9)] * random.integers(2))
    if random.random() < 0.5:
        return Application(random.choice(["Softmax", "LogSoftmax"]).item(), (x,), {"axis": 1}, 1)
    labels = random.integers(x.shape[1], size=x[:, 0].shape)
    return Application("SoftmaxCrossEntropyLoss", (x, labels), {"ignore_index": 0, "reduction": "sum"}, 1)


def attention(random):
    batch, heads, group, queries, keys, width, values = (size(random, n) for n in (2, 3, 3, 130, 200, 70, 70))
    past = size(random, 40) if random.random() < 0.4 else 0
    q, k = normal(random, batch, heads * group, queries, width), normal(random, batch, heads, keys, width)
    masks = None, normal(random, queries, past + keys), random.random((batch, 1, queries, past + keys)) < 0.6
    tensors = q, k, normal(random, batch, heads, keys, values), masks[random.integers(3)]
    if past:
        tensors += normal(random, batch, heads, past, width), normal(random, batch, heads, past, values)
    attributes = {"is_causal": int(random.integers(2)), "softcap": random.choice([0, 0, 2.5])}
    return Application("Attention", tensors, attributes, 3 if past else 1)


def rotation(random):
    batch, heads, length, pairs = (size(random, n) for n in (3, 4, 50, 40))
    x = normal(random, batch, length, heads * 2 * (pairs + random.integers(2)))
    tensors = x, normal(random, 60, pairs), normal(random, 60, pairs), random.integers(60, size=(batch, length))
    attributes = {"num_heads": heads, "rotary_embedding_dim": 2 * pairs, "interleaved": int(random.integers(2))}
    return Application("RotaryEmbedding", tensors, attributes, 1)


def update(random):
    shapes = [(size(random, 300), size(random, 300)) for _ in range(size(random, 3))]
    x, gradients, first, second = ([normal(random, *shape) for shape in shapes] for _ in range(4))
    squares = [abs(each).round() + 1 for each in second]
    kind, state, attributes = [
        ("Momentum", first, {"alpha": 0.9, "mode": random.choice(["standard", "nesterov"]).item()}),
        ("Adagrad", squares, {"norm_coefficient": 0.1}),
        ("Adam", first + squares, {"norm_coefficient": 0.1, "norm_coefficient_post": 0.1}),
        ("AdamW", first + squares, {}),
    ][random.integers(4)]
    return Application(kind, (0.25, size(random, 9), *x, *gradients, *state), attributes, len(x + state))


def outputs_and_gradients(application, dtype, channels_last=False):
    def put(x):
        if x.ndim < 3 or not channels_last:
            return channel.put(x.astype(dtype))
        moved = channel.put(np.moveaxis(x, 1, -1).astype(dtype, order="C"))
        return channel.apply("Transpose", moved, perm=[0, x.ndim - 1, *range(1, x.ndim - 1)])

    random = np.random.default_rng(0)
    with stoker.Channel("cpu") as channel:
        point = [put(x) for x in application.reals]
        with channel.tape(*point) as tape:
            outputs = application.run(channel, point)
            terms = [channel.apply("ReduceSum", y * put(normal(random, *y.shape)), keepdims=0) for y in outputs]
            gradients = tape.gradients(channel.apply("Sum", *terms))
        return [each.numpy() for each in [*outputs, *gradients]]


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize(
    "case",
    [convolution, winograd, depthwise, mostly_padding, pool, normalization, softmax, attention, rotation, update],
)
def test_a_kernel_matches_its_decomposition(case, seed):
    application = case(np.random.default_rng(seed))
    with flags(decompose_all=True):
        expected = outputs_and_gradients(application, np.float64)
    with flags(eager_threads=1, eager_fuse=False):
        alone = outputs_and_gradients(application, np.float32, seed % 2)
    with flags(eager_threads=3):
        found = outputs_and_gradients(application, np.float32, seed % 2)
    for index, wanted in enumerate(expected):
        message = f"result {index} of {application}, for {[x.shape for x in application.reals]}"
        np.testing.assert_allclose(found[index], wanted, 0, 3e-5 * max(abs(wanted).max(), 1), err_msg=message)
        np.testing.assert_array_equal(found[index], alone[index], message)


@pytest.fixture
def channel():
    with stoker.Channel("cpu") as channel:
        yield channel


@pytest.mark.parametrize("value", [np.inf, np.nan, 1e38])
def test_a_huge_pixel_reaches_only_the_outputs_whose_window_has_it(channel, value):
    x, weights = np.zeros((4, 64, 16, 16), np.float32), np.ones((64, 64, 3, 3), np.float32)
    x[1, 2, 5, 6] = value
    expected = np.zeros_like(x)
    expected[1, :, 4:7, 5:8] = value
    np.testing.assert_array_equal(compute(channel, "Conv", x, weights, pads=[1] * 4), expected)


def test_statistics_are_right_when_the_mean_dwarfs_the_deviation(channel):
    x = (1e4 + np.random.default_rng(0).normal(size=(8, 16, 40, 40))).astype(np.float32)
    ones = np.ones(16, np.float32)
    op = stoker.Op("BatchNormalization", training_mode=1, momentum=0.0)
    variance = apply(channel, op, x, ones, ones, ones, ones, outputs=3)[2].numpy()
    np.testing.assert_allclose(variance, x.astype(float).var((0, 2, 3)), 1e-5)


@pytest.mark.parametrize("width", [3, 394, 768])
@pytest.mark.parametrize("axes", [1, 2])
def test_a_constant_row_normalises_to_zero(channel, width, axes):
    x = np.random.default_rng(0).normal(0, 2000, (200, 1)).astype(np.float32).repeat(width, 1)
    assert not compute(channel, "LayerNormalization", x, np.ones(x.shape[-axes:], np.float32)).any()


def test_an_empty_batch_leaves_batch_normalisation_as_it_was(channel):
    scale, bias, mean, variance = (channel.put(np.full(2, value, np.float32)) for value in (1, 2, 3, 4))
    x, op = channel.put(np.ones((0, 2, 3), np.float32)), stoker.Op("BatchNormalization", training_mode=1)
    with channel.tape(scale, bias) as tape:
        y, *running = channel.apply(op, x, scale, bias, mean, variance, outputs=3)
        found = [each.numpy().tolist() for each in (*tape.gradients(y), *running)]
    assert found == [[0, 0], [0, 0], [3, 3], [4, 4]]


@pytest.mark.parametrize(
    ("type_name", "shapes", "message"),
    [
        ("AdamW", [(), (), (3,), (3, 1), (3,), (3,)], r"weight 0 is float32\[3\], but its gradient or state is"),
        ("Conv", [(3, 8, 8), (4, 3, 3, 3)], "their ranks must be equal"),
        ("Attention", [(1, 4, 8)] * 3, "q_num_heads must be given"),
        ("Attention", [(1, 2, 4, 8)] * 3 + [(3, 4)], "attn_mask is float32"),
        ("LayerNormalization", [(2, 8), (7,)], "Scale is float32"),
    ],
)
def test_a_wrong_shape_is_refused_by_name(channel, type_name, shapes, message):
    with pytest.raises(stoker.ArgumentError, match=message):
        compute(channel, type_name, *(np.ones(shape, np.float32) for shape in shapes))


@pytest.mark.parametrize(
    ("type_name", "shapes"), [("Conv", [(2, 32, 12, 12), (48, 32, 3, 3)]), ("MatMul", [(40, 300), (300, 200)])]
)
def test_weights_that_are_kept_packed_give_the_same_bits(channel, type_name, shapes):
    random = np.random.default_rng(0)
    x, weights = (channel.put(random.normal(size=shape).astype(np.float32)) for shape in shapes)
    first, *later = (channel.apply(type_name, x, weights).numpy() for _ in range(3))
    np.testing.assert_array_equal(later, [first, first])
    # The new weights overwrite the old ones.
    weights = -weights
    np.testing.assert_array_equal([channel.apply(type_name, x, weights).numpy() for _ in range(3)], [-first] * 3)


def test_the_host_never_sees_the_layout_that_a_convolution_chose(channel):
    x = np.arange(2 * 16 * 5 * 6, dtype=np.float32).reshape(2, 16, 5, 6)
    y = channel.apply(
        "Relu", channel.apply("Conv", channel.put(x), channel.put(np.eye(16, dtype="f")[..., None, None]))
    )
    for array in (y.numpy(), np.from_dlpack(y)):
        assert array.flags.c_contiguous
        np.testing.assert_array_equal(array, x)
    np.testing.assert_array_equal(channel.apply("Flatten", y).numpy(), x.reshape(2, -1))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("case", [convolution, winograd, depthwise, mostly_padding])
def test_a_convolutions_epilogue_changes_no_bit(case, seed):
    random = np.random.default_rng(seed)
    application, ending = case(random), ["Relu", "HardSwish", "Identity"][seed % 3]
    gate = threading.Event()

    def layer(fuses):
        gate.clear()
        with flags(eager_fuse=fuses), stoker.Channel("cpu") as channel:
            tensors = [channel.put(array.astype(np.float32)) for array in application.inputs]
            convolve = functools.partial(channel.apply, application.type_name, *tensors, **application.attributes)
            residual = convolve() * -0.5
            # Nothing runs until the whole chain is queued.
            channel.sync(), channel.apply("Hold", 0.0)
            y = channel.apply(ending, convolve() * 1.5 if seed % 2 else convolve() + residual)
            gate.set()
            return y.numpy()

    with stoker.Registration("Hold", lambda x: gate.wait() and x):
        np.testing.assert_array_equal(layer(True).view(np.uint32), layer(False).view(np.uint32))


def test_a_products_epilogue_changes_no_bit():
    random = np.random.default_rng(0)
    arrays = [random.normal(size=shape).astype(np.float32) for shape in [(300, 70), (200, 70), (200,), (300, 200)]]

    def layer(fuses):
        with flags(eager_fuse=fuses), stoker.Channel("cpu") as channel:
            x, weights, bias, residual = map(channel.put, arrays)
            return (channel.apply("Gelu", channel.apply("Gemm", x, weights, bias, transB=1)) + residual).numpy()

    np.testing.assert_array_equal(layer(True), layer(False))


@pytest.mark.parametrize(
    ("op", "peer", "options", "states"),
    [
        (("AdamW", {"weight_decay": 0.1}), torch.optim.AdamW, {"weight_decay": 0.1}, 2),
        (("Momentum", {"alpha": 0.9}), torch.optim.SGD, {"momentum": 0.9}, 1),
    ],
    ids=["AdamW", "Momentum"],
)
def test_an_optimiser_follows_pytorchs_and_keeps_what_is_still_held(channel, op, peer, options, states):
    random = np.random.default_rng(0)
    start = random.normal(size=100_000).astype(np.float32)
    theirs = torch.tensor(start)
    optimizer, first = peer([theirs], lr=0.01, **options), channel.put(start)
    ours, state = first, [channel.put(np.zeros_like(start)) for _ in range(states)]
    for step in range(1, 6):
        gradient = random.normal(size=start.shape).astype(np.float32)
        ours, *state = channel.apply(
            op[0], 0.01, step, ours, channel.put(gradient), *state, outputs=1 + states, **op[1]
        )
        theirs.grad = torch.tensor(gradient)
        optimizer.step()
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=2e-6)
    np.testing.assert_array_equal(first.numpy(), start)


OPTIMISERS = [("Momentum", {"alpha": 0.9}, 1), ("Adagrad", {}, 1), ("Adam", {}, 2), ("AdamW", {"weight_decay": 0}, 2)]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("name", "attributes", "states"), OPTIMISERS)
def test_an_optimiser_widens_16_bit_state(channel, name, attributes, states, dtype):
    def two_steps(dtype):
        x, *state = [channel.apply("Cast", channel.zeros(3), to=dtype)] * (1 + states)
        for step, gradient in enumerate(np.float32([[2**-13, 2**-10, 2**-7], [0, 0, 0]]), 1):
            gradient = channel.apply("Cast", gradient, to=dtype)
            x, *state = channel.apply(name, 0.5, step, x, gradient, *state, outputs=1 + states, **attributes)
        assert (x.dtype, [each.dtype for each in state]) == (dtype, ["float32"] * states)
        return channel.apply("Cast", x, to="float32").numpy()

    np.testing.assert_allclose(two_steps(dtype), two_steps("float32"), rtol=0.01)


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize(("name", "attributes", "states"), OPTIMISERS)
def test_an_infinite_weight_without_a_gradient_stays_infinite(name, attributes, states, decomposed):
    with flags(decompose_all=decomposed), stoker.Channel("cpu") as channel:
        x, zeros = np.float32([-np.inf, 1]), [channel.zeros(2)] * (1 + states)
        new, *_ = channel.apply(name, np.float32(0.1), 1, x, *zeros, outputs=1 + states, **attributes)
        np.testing.assert_array_equal(new.numpy(), x)
