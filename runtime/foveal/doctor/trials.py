"""What may import ONNX Runtime, which can abort the process. Only a child of the doctor runs these."""

from collections.abc import Iterator

from foveal.networks.backends import BACKENDS


def onnx_runtime() -> Iterator[str]:
    """Some versions fail as they are imported, some at their first session, and some as the process exits."""
    from onnx import TensorProto, helper

    from foveal.networks.onnx_runtime import onnxruntime, open_session

    yield f"{onnxruntime.__version__}, with {', '.join(onnxruntime.get_available_providers())}"
    inputs, outputs = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [1])] for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "trial", inputs, outputs)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    open_session(model.SerializeToString())


def obstacle(backend: str) -> Iterator[str | None]:
    yield BACKENDS[backend].obstacle()
