import re

import numpy as np
import pytest

from foveal.build.half import to_half
from foveal_calibration.int8.activations import Activations, ChannelStatistics
from foveal_calibration.int8.equalising import GainSearch
from foveal_calibration.int8.layers import find_layers
from foveal_calibration.int8.parameters import fit_weights
from foveal_calibration.int8.placement import ScaleGroup, find_units, groups_of
from foveal_calibration.int8.qdq import with_qdq
from foveal_calibration.int8.range_choices import RangeChoices
from foveal_calibration.int8.shifting import add_shifts, shiftable_channels
from foveal_calibration.int8.subgraph import Subgraph
from foveal_export.graph.graph import Graph
from support.graphs import Net

IMAGES = np.random.default_rng(0).standard_normal((9, 1, 3, 16, 16), np.float32)


def two_layers(activation, kernel, sizes=1.0):
    """The channels between the layers have these sizes, and the second layer weighs them all alike."""
    net, sizes = Net(), np.broadcast_to(sizes, 16)
    first = net.constant(net.random.normal(size=(16, 3, 1, 1)) * sizes[:, None, None, None])
    second = net.constant(net.random.normal(size=(16, 16, kernel, kernel)) / sizes[:, None, None])
    x = net.conv(net.input, 3, 16, kernel=1, weights=first)
    x = net.silu(x) if activation == "SiLU" else net.op(activation, x)
    return Graph.from_model(net.model(net.conv(net.conv(x, 16, 16, kernel, weights=second), 16, 4)))


def quantised(graph, *, equalise=True, chosen=slice(1, None)):
    units, images = find_units(graph, find_layers(graph)), IMAGES[1:]
    activations = Activations(graph, groups_of(units), images, len(images))
    choices = RangeChoices(graph, units, activations, "mse", equalise=equalise)
    ranges = choices.untuned()
    parameters = fit_weights(choices.applied(units, ranges), units, ranges.scales, images, len(images))
    return with_qdq(choices.applied(units[chosen], ranges), units[chosen], parameters)


def error(graph, changed):
    """The typical error, on an image that was not calibrated on."""
    exact, found = (Subgraph(each, each.outputs)({"x": IMAGES[0]}) for each in (graph, changed))
    return np.median(np.abs(exact[graph.outputs[0]] - found[graph.outputs[0]]))


def added_steps(graph):
    return [
        node.op_type
        for node in graph.nodes
        if node.op_type in ("Mul", "Add") and node.input[1] in graph.constants
    ]


def rtx_layers(model):
    """The layers of the engine that TensorRT-RTX builds, from its log."""
    trt, messages = pytest.importorskip("tensorrt_rtx"), []

    class Log(trt.ILogger):
        def log(self, _, message):
            messages.append(message)

    builder = trt.Builder(log := Log())
    network, config = builder.create_network(0), builder.create_builder_config()
    assert (parser := trt.OnnxParser(network, log)).parse(model.SerializeToString()), parser.get_error(0)
    config.profiling_verbosity, config.num_compute_capabilities = trt.ProfilingVerbosity.DETAILED, 1
    config.set_compute_capability(trt.ComputeCapability.SM86, 0)
    assert builder.build_serialized_network(network, config)
    return re.findall(r"^Name: (\S+), LayerType", "\n".join(messages), re.M)


@pytest.mark.parametrize("activation", ["Relu", "LeakyRelu", "SiLU"])
def test_channels_of_unequal_sizes_keep_their_precision(activation):
    graph = two_layers(activation, 3, np.geomspace(0.1, 10, 16))
    assert error(graph, quantised(graph)) < 0.3 * error(graph, quantised(graph, equalise=False))


@pytest.mark.parametrize(
    ("activation", "kernel", "steps"),
    [("Relu", 3, []), ("Relu", 1, ["Add"]), ("SiLU", 3, ["Mul"]), ("SiLU", 1, ["Mul", "Add"])],
)
def test_gains_fold_into_weights_where_they_can_and_padded_tensors_are_not_shifted(activation, kernel, steps):
    graph = two_layers(activation, kernel, 3)
    assert added_steps(quantised(graph)) == steps
    assert added_steps(quantised(graph, chosen=slice(1))) == []
    assert added_steps(quantised(graph, equalise=False)) == []


def test_a_shift_uses_the_negative_half_of_the_range():
    graph = quantised(two_layers("Relu", 1))
    (name,) = (
        node.input[0]
        for node in graph.nodes
        if node.op_type == "DequantizeLinear" and len(graph.shape(node.input[1])) == 0
    )
    integers = Subgraph(graph, [name])({"x": IMAGES[1]})[name].astype(int)
    assert integers.max() - integers.min() > 160


def split_block():
    """A block of YOLOv8. Of the three parts that it joins, a padded layer reads the middle one."""
    net = Net()
    kept, inner = net.op("Split", net.block(net.input, 3, 32), outputs=2, axis=1)
    summed = net.op("Add", inner, net.block(net.block(inner, 16, 16), 16, 16))
    joined = net.op("Concat", kept, inner, summed, axis=1)
    return Graph.from_model(net.model(net.conv(net.block(joined, 48, 16, kernel=1), 16, 4)))


def test_only_the_channels_that_no_layer_pads_are_shifted_and_the_outputs_stay():
    graph = split_block()
    (group,) = (group for group in groups_of(find_units(graph, find_layers(graph))) if group.sources[1:])
    shiftable = shiftable_channels(graph, group)
    assert sorted(mask.tolist() for mask in shiftable.values()) == [[True] * 16, [True] * 16 + [False] * 16]
    shifted, random = graph.copy(), np.random.default_rng(0)
    add_shifts(
        shifted, [group], {name: mask * -random.random(len(mask), "f4") for name, mask in shiftable.items()}
    )
    assert added_steps(shifted) == ["Add", "Add"]
    assert error(graph, shifted) < 1e-5


@pytest.mark.parametrize("chosen", [slice(1), slice(1, None), slice(None)])
def test_a_shift_that_folds_into_a_bias_suits_any_choice_of_float_layers(chosen):
    net = Net()
    x = net.op("Conv", net.input, net.weights(3, 16, 1), net.constant(np.full(16, 9)))
    graph = Graph.from_model(net.model(net.conv(net.conv(x, 16, 16, kernel=1), 16, 4)))
    assert added_steps(changed := quantised(graph, chosen=chosen)) == []
    assert error(graph, changed) < 0.1


def test_the_bias_undoes_the_shift_through_the_rounded_weights():
    graph = two_layers("Relu", 1)
    changed, name = quantised(graph), find_layers(graph)[1].output
    errors = [
        Subgraph(changed, [name])({"x": image})[name] - Subgraph(graph, [name])({"x": image})[name]
        for image in IMAGES[1:]
    ]
    # Through the float weights, the mean error would be larger than the noise.
    assert np.abs(np.mean(errors, axis=(0, 1, 3, 4))).max() < 0.1 * np.std(errors)


def limits(images, *, shiftable=False, stride=8):
    """Equalise one tensor, and return each channel's step, least value and largest value."""
    random, channels = np.random.default_rng(0), images.shape[1]
    statistics = ChannelStatistics(images[:1].shape, len(images), stride)
    for image in images:
        statistics.add(image.astype(np.float32), random)
    ids, masks = {"t": np.arange(1, channels + 1)}, {"t": np.full(channels, shiftable)}
    ranges = GainSearch([ScaleGroup(("t",), ("t",))], ids, {"t": statistics}, masks).best(2)
    scale, shifts, gains = ranges.scales["t"], ranges.shifts.get("t", 0), np.array([*ranges.gains.values()])
    return scale / gains, (-128 * scale - shifts) / gains, (127 * scale - shifts) / gains


def test_the_commonest_value_of_a_channel_lands_on_the_grid():
    common = np.linspace(1, 3, 8)
    images = np.random.default_rng(0).uniform(0, 100, (8, 8, 32, 32))
    images[:, :, :16] = common[:, None, None]
    steps = common / limits(images)[0]
    assert np.abs(steps - np.rint(steps)).mean() < 0.12  # It would be 0.25 by chance.


def test_a_channel_that_was_always_zero_keeps_the_whole_range():
    images = np.random.default_rng(0).random((1, 2, 8, 8)) * np.array([5, 0])[:, None, None]
    assert limits(images)[2][1] >= 0.9 * images.max()


def test_a_channel_that_seldom_responds_gets_more_room_than_a_steady_one_of_its_size():
    images = np.random.default_rng(0).random((40, 3, 8, 8)) * np.array([5, 0.5, 0.5])[:, None, None]
    images[2:, 2] *= 0.01
    _, steady, seldom = limits(images)[2]
    assert seldom > 3 * steady > 1.5


def test_each_channel_is_shifted_as_far_as_its_own_negative_values_allow():
    lows = np.array([-0.1, -0.3, -1])
    images = np.random.default_rng(0).uniform(lows[:, None, None], 1, (8, 3, 32, 32))
    steps, least, largest = limits(images, shiftable=True)
    assert (least < lows + 0.02).all()
    assert (largest > 0.98).all()
    assert (steps < 1.15 * (1 - lows) / 255).all()


def test_early_layers_clip_rare_peaks_that_later_ones_keep():
    images = np.random.default_rng(0).laplace(size=(8, 8, 160, 160))
    assert limits(images, stride=4)[2].mean() < 0.95 * limits(images, stride=8)[2].mean()


@pytest.mark.parametrize("graph", [two_layers("SiLU", 1, 3), split_block()], ids=["plain", "split"])
def test_tensorrt_rtx_fuses_the_gain_and_the_shift(graph):
    def layers(equalise):
        model = to_half(quantised(graph, equalise=equalise, chosen=slice(None)).to_model())
        return rtx_layers(model)

    assert len(layers(True)) == len(layers(False)) > 3
