"""The torch executor and decoder against ONNX Runtime and the CPU path."""

import numpy as np
import pytest
import torch

from foveal.errors import FovealError
from foveal.networks.onnx_runtime import open_session
from foveal.spec.onnx_files import load_model
from foveal_calibration.training.network import GraphNetwork
from foveal_calibration.training.operators import fake_quantise
from support import families, shapes
from support.graphs import Net
from support.torch_graphs import assert_computes_as_the_runtime


@pytest.mark.parametrize("family", shapes.FAMILIES)
def test_small_networks_compute_as_the_runtime(family, small):
    assert_computes_as_the_runtime(small(family))


@pytest.mark.slow
@pytest.mark.parametrize("family", families.FAMILIES)
def test_every_family_computes_as_the_runtime(family, family_model):
    assert_computes_as_the_runtime(family_model(family))


def test_a_graph_for_one_image_takes_a_batch():
    net = Net(8, 8)
    first, second = net.op("Split", net.block("x", 3, 8), axis=1, outputs=2)
    pooled = net.op("MaxPool", second, kernel_shape=[2, 2], pads=[0, 0, 1, 1])
    last = net.op("Softmax", net.reshape(net.upsample(net.op("Add", first, pooled)), 2, 2, -1))
    model, images = net.model(last), torch.randn(3, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    session = open_session(model.SerializeToString())
    expected = np.concatenate([session.run(None, {"x": image[None].numpy()})[0] for image in images])
    np.testing.assert_allclose(GraphNetwork(model)(images)[last].detach(), expected, rtol=1e-4)


def test_fake_quantisation_rounds_as_onnx_and_passes_gradients_inside_the_range():
    values = torch.tensor([0.25, 0.75, -1.3, 63.6, 70, -70], requires_grad=True)
    rounded = fake_quantise(values, torch.tensor(0.5))
    rounded.sum().backward()
    assert rounded.tolist() == [0, 1, -1.5, 63.5, 63.5, -64]
    assert values.grad.tolist() == [1, 1, 1, 1, 0, 0]


def test_frozen_layers_stay_and_shared_weights_stay_shared(small):
    model, _ = load_model(small("retinanet"))
    network = GraphNetwork(model, frozen=3)
    with torch.no_grad():
        for weight in network.parameters():
            weight += 1
    pairs = zip(model.graph.initializer, network.to_model().graph.initializer, strict=True)
    assert [old == new for old, new in pairs] == [True] * 6 + [False] * 16


@pytest.mark.parametrize("groups", [1, 2])
def test_a_change_of_weights_is_not_magnified_by_the_shifts_of_the_input(groups):
    net, shifts = Net(4, 4), np.float32([0, -8, -16, -30])[:, None, None]
    grid = net.constant(0.25), net.constant(0, np.int8)
    shifted = net.op("Add", net.op("Relu", net.conv("x", 3, 4)), net.constant(shifts))
    rounded = net.op("DequantizeLinear", net.op("QuantizeLinear", shifted, *grid), *grid)
    joined = net.op("Concat", *net.op("Split", rounded, axis=1, outputs=2)[::-1], axis=1)
    last = net.op("Conv", joined, net.weights(4 // groups, 4, 1), net.constant(np.zeros(4)), group=groups)
    network, dark = GraphNetwork(net.model(last)), torch.zeros(1, 3, 4, 4)
    before = network(dark)[last].detach()
    with torch.no_grad():
        network.weights[1].multiples += 1
    np.testing.assert_allclose(network(dark)[last].detach(), before, atol=1e-4)
    (written,) = open_session(network.to_model().SerializeToString()).run(None, {"x": dark.numpy()})
    np.testing.assert_allclose(written, before, atol=1e-4)


def test_an_unknown_operator_is_refused_by_name():
    net = Net()
    with pytest.raises(FovealError, match="cannot train through Erf"):
        GraphNetwork(net.model(net.op("Erf", net.conv("x", 3, 4))))
