"""Seeded weights that behave like trained ones: fresh heads score below every threshold."""

import cv2
import numpy as np
import torch
from torch import nn

from foveal_export.check import check_picture
from foveal_export.checkpoint import unit_rgb
from foveal_export.families.darknet.config import read_config


def busy_frame(width=480, height=360, seed=1):
    """A BGR frame with detail at every scale, the same whatever its size."""
    return cv2.resize(check_picture(240, 180, seed), (width, height))


def seed_model(model, run, size, boxes=(), scores=(), box_mean=0.0, score_mean=-4.0):
    """Draw every weight, then scale each convolution to unit variance while `run` takes a busy frame.

    The head's last convolutions, `boxes` and `scores`, are centred too.
    """
    generator = torch.Generator().manual_seed(0)

    def rescale(conv, inputs, output):
        hooks.pop(conv).remove()
        mean, spread = (
            (score_mean, 1.5) if conv in scores else (box_mean, 0.5) if conv in boxes else (None, 1)
        )
        if mean is None:
            conv.weight *= spread / output.std()
            return conv._conv_forward(*inputs, conv.weight, conv.bias)
        centre = output.mean((0, 2, 3)) if output[0, 0].numel() > 4 else torch.zeros(output.shape[1])
        gain = spread / (output - centre[:, None, None]).std()
        conv.weight *= gain
        conv.bias.copy_((conv.bias - centre) * gain + mean)
        return conv._conv_forward(*inputs, conv.weight, conv.bias)

    hooks = {}
    with torch.no_grad():
        for layer in model.eval().modules():
            if isinstance(layer, nn.Conv2d) and layer.weight.requires_grad:
                layer.weight.normal_(0, layer.weight[0].numel() ** -0.5, generator=generator)
                layer.weight -= layer.weight.mean((1, 2, 3), keepdim=True) / 2
                if layer.bias is not None:
                    layer.bias.normal_(0, 0.02, generator=generator)
                hooks[layer] = layer.register_forward_hook(rescale)
            elif hasattr(layer, "running_var"):
                for values in (layer.weight, layer.running_var):
                    values.uniform_(0.8, 1.2, generator=generator)
                for values in (layer.bias, layer.running_mean):
                    values.normal_(0, 0.1, generator=generator)
        run(torch.from_numpy(unit_rgb(busy_frame(*size))))
    assert not hooks
    return model


def write_darknet_weights(config, path, head_gain=1.0, head_bias=0.0):
    """Weights for a config, with the layers' shapes worked out here and not by the product."""
    net, *layers = read_config(config)
    random = np.random.default_rng(0)
    shapes = [(3, int(net.values["height"]), int(net.values["width"]))]
    with path.open("wb") as file:

        def draw(count, spread, mean=0.0):
            values = random.random(count, np.float32) - np.float32(0.5)
            (values * np.float32(spread * 12**0.5) + np.float32(mean)).tofile(file)

        np.array([0, 2, 0, 0, 0], np.int32).tofile(file)
        for layer, after in zip(layers, [*layers[1:], net], strict=True):
            get = lambda key, default=1: int(layer.values.get(key, default))  # noqa: B023, E731
            channels, height, width = shapes[-1]
            is_head = after.kind in ("yolo", "region", "detection")
            gain = head_gain if is_head else 0.3 if after.kind == "shortcut" else 1.3
            if layer.kind in ("convolutional", "local", "connected"):
                fan_in = channels // get("groups") * get("size") ** 2
                channels, height, width = (
                    get("filters"),
                    -(-height // get("stride")),
                    -(-width // get("stride")),
                )
                if layer.kind == "connected":
                    fan_in, channels, height, width = int(np.prod(shapes[-1])), get("output"), 1, 1
                count = channels * (height * width if layer.kind == "local" else 1)
                draw(count, 0.1, head_bias if is_head else 0)
                for mean in (1, 0, 1) if get("batch_normalize", 0) else ():
                    draw(count, 0.1, mean)
                draw(count * fan_in, gain * fan_in**-0.5)
            elif layer.kind == "maxpool":
                height, width = -(-height // get("stride")), -(-width // get("stride"))
            elif layer.kind == "upsample":
                height, width = height * get("stride"), width * get("stride")
            elif layer.kind == "reorg":
                channels, height, width = channels * 4, height // 2, width // 2
            elif layer.kind == "route":
                parts = [shapes[1:][index] for index in layer.integers("layers")]
                channels, height, width = sum(part[0] for part in parts) // get("groups"), *parts[0][1:]
            shapes.append((channels, height, width))
    return path
