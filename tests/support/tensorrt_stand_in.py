"""TensorRT's real Python bindings, with stand-ins for the classes that need its libraries and a GPU.

Using a name that the real class lacks in that version fails, and so does a call that fits none of its
signatures' lengths. An "engine" is the ONNX file, run by ONNX Runtime. This checks Foveal's side of the
conversation, and proves nothing about TensorRT.
"""

import importlib
import os
import pickle
import re
import struct
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

from foveal.networks.onnx_runtime import OnnxCpuNetwork, describe, open_session
from support.devices import run_on_host

TOOLS = Path(sys.prefix)  # The Makefile puts each version's bindings there.
VERSIONS = ("10.3.0", "11.4.0.106")
ENTRY_POINTS = """createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL
createNvOnnxParserRefitter_INTERNAL createNvOnnxParser_INTERNAL getBuilderPluginRegistry
getNvOnnxParserVersion getPluginRegistry initLibNvInferPlugins"""


def environment_for(version, driver_folder):
    """Libraries with TensorRT's entry points, which do nothing, let the bindings load."""
    source = "".join(f"void* {name}() {{ return 0; }}" for name in ENTRY_POINTS.split())
    for name in ("nvinfer", "nvonnxparser", "nvinfer_plugin"):
        library = driver_folder / f"lib{name}.so.{version[:2]}"
        subprocess.run(
            ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source.encode(), check=True
        )
    return {"TENSORRT_BINDINGS": str(TOOLS / f"tensorrt-{version}")}


def _argument_counts(method):
    for signature in re.findall(r"\w+\(self: [^,)]+(.*)\) ->", method.__doc__):
        most = len(re.findall(r", \w+: ", signature))
        yield from range(most - signature.count(" = "), most + 1)


def checked(real, members=None, /, **more):
    """An object with these members, reachable only by names that the real class has."""
    members = more if members is None else members

    class Checked:
        def __getattr__(self, name):
            declared, member = getattr(real, name), members[name]
            if not callable(member):
                return member

            def call(*arguments):
                assert len(arguments) in set(_argument_counts(declared)), declared.__doc__
                return member(*arguments)

            return call

        def __setattr__(self, name, value):
            assert getattr(real, name).fset
            members[name] = value

    return Checked()


class StandIn:
    """`builds` lists each build's settings. `spoil` alters an engine's outputs, as a miscompile would.

    `claims` has what an engine says of a tensor, by name, in place of the truth: its `dtype`, its `format`,
    or its `shape` as a function of the batch, which is -1 until a context fixes it.
    `overrides` has members to add to an object or to replace, by the name of its class.
    """

    def __init__(self, monkeypatch, *, rtx=False):
        if not rtx:
            monkeypatch.syspath_prepend(os.environ["TENSORRT_BINDINGS"])
        self.real = real = importlib.import_module("tensorrt_rtx" if rtx else "tensorrt_bindings")
        self.version = tuple(map(int, real.__version__.split(".")[:3]))
        self.builds, self.contexts, self.spoil = [], [], lambda outputs: outputs
        self.claims, self.overrides = {}, {}
        replaced = {"Builder": self.builder, "OnnxParser": self.parser, "Runtime": self.runtime}
        module = SimpleNamespace(**vars(real) | replaced)
        monkeypatch.setitem(sys.modules, "tensorrt_rtx" if rtx else "tensorrt", module)

    def _checked(self, real, **members):
        return checked(real, **members | self.overrides.get(real.__name__, {}))

    def plan(self, content, *, name="", batches=None, version=None, gpu="Emulated GPU", half_ends=()):
        body = pickle.dumps((content, name, batches, gpu, half_ends))
        return struct.pack("<4s12xQ4B", b"ftrt", 28 + len(body), *(version or self.version), 0) + body

    def parser(self, network, logger):
        def parse(content):
            self._parsed = content
            graph = onnx.load_model_from_string(content).graph
            for end, values in (("input", graph.input), ("output", graph.output)):
                tensors = [checked(self.real.ITensor, name=value.name, dtype=None) for value in values]
                self._ends += tensors
                self._network |= {f"num_{end}s": len(tensors), f"get_{end}": tensors.__getitem__}
            return True

        return checked(self.real.OnnxParser, parse=parse)

    def builder(self, logger):
        real, build = self.real, SimpleNamespace(flags={"TF32"}, pools={}, shapes=None, timings=None)
        timings = checked(real.ITimingCache, serialize=lambda: b"timings")
        self._network, self._ends = {}, []
        build.config = self._checked(
            real.IBuilderConfig,
            set_flag=lambda flag: build.flags.add(flag.name),
            clear_flag=lambda flag: build.flags.remove(flag.name),
            set_memory_pool_limit=lambda pool, size: build.pools.update({pool.name: size}),
            add_optimization_profile=lambda profile: 0,
            create_timing_cache=lambda blob: setattr(build, "timings", blob) or timings,
            set_timing_cache=lambda cache, ignore_mismatch: build.timings in (b"", b"timings"),
            get_timing_cache=lambda: timings,
        )

        def build_serialized_network(network, config):
            assert isinstance(config.progress_monitor, real.IProgressMonitor)
            build.model = onnx.load_model_from_string(self._parsed)
            self.builds.append(build)
            batches = build.shapes and [shape[0] for shape in build.shapes]
            half_ends = [tensor.name for tensor in self._ends if tensor.dtype == real.DataType.HALF]
            return self.plan(self._parsed, name=network.name, batches=batches, half_ends=half_ends)

        return self._checked(
            real.Builder,
            num_DLA_cores=2,
            create_network=lambda flags: (
                setattr(build, "network_flags", flags) or checked(real.INetworkDefinition, self._network)
            ),
            create_builder_config=lambda: build.config,
            create_optimization_profile=lambda: checked(
                real.IOptimizationProfile, set_shape=lambda name, *shapes: setattr(build, "shapes", shapes)
            ),
            build_serialized_network=build_serialized_network,
        )

    def runtime(self, logger):
        def deserialize_cuda_engine(plan):
            whole = plan[:4] == b"ftrt" and struct.unpack_from("<Q3B", plan, 16) == (len(plan), *self.version)
            content, _, batches, gpu, half_ends = pickle.loads(plan[28:]) if whole else [None] * 5
            if gpu != "Emulated GPU":
                logger.log(self.real.ILogger.Severity.ERROR, "Engine deserialization failed.")
                return None
            return self.engine(content, batches, half_ends)

        self.last_runtime = self._checked(
            self.real.Runtime, num_DLA_cores=2, DLA_core=-1, deserialize_cuda_engine=deserialize_cuda_engine
        )
        return self.last_runtime

    def engine(self, content, batches, half_ends):
        real, (spec, tensors) = self.real, describe(open_session(content), content)
        tensors |= {name: tensors[name]._replace(dtype=np.dtype(np.float16)) for name in half_ends}
        names, modes = list(tensors | self.claims), real.TensorIOMode

        def dtype_of(name):
            is_half = name in tensors and tensors[name].dtype == np.float16
            return getattr(real.DataType, self._claim(name, "dtype", "HALF" if is_half else "FLOAT"))

        return self._checked(
            real.ICudaEngine,
            num_aux_streams=2,
            num_io_tensors=len(names),
            device_memory_size_v2=1000,
            get_tensor_name=names.__getitem__,
            get_tensor_mode=lambda name: modes.INPUT if name == spec.input_name else modes.OUTPUT,
            get_tensor_dtype=dtype_of,
            get_tensor_format=lambda name: getattr(real.TensorFormat, self._claim(name, "format", "LINEAR")),
            get_tensor_shape=lambda name: self._shape(tensors, name, -1 if batches else 1),
            get_tensor_profile_shape=lambda name, _: [real.Dims([n, *tensors[name].shape]) for n in batches],
            create_execution_context=lambda _: self.context(OnnxCpuNetwork(content), tensors, batches or [1]),
        )

    def _claim(self, name, topic, truth):
        return self.claims.get(name, {}).get(topic, truth)

    def _shape(self, tensors, name, batch):
        return self.real.Dims(self._claim(name, "shape", lambda batch: [batch, *tensors[name].shape])(batch))

    def context(self, network, tensors, batches):
        state = SimpleNamespace(addresses={}, batch=None, memory=0, aux_streams=[], runs=[])
        self.contexts.append(state)

        def set_input_shape(name, shape):
            state.batch = shape[0]
            return batches[0] <= shape[0] <= batches[-1]

        def execute_async_v3(stream):
            state.runs.append((stream, state.aux_streams))
            state.aux_streams = []  # TensorRT documents them as set for the next run only.
            assert state.memory >= 1000
            assert all(state.addresses[name] % 256 == 0 for name in tensors)
            run_on_host(
                lambda images: self.spoil(network(images)),
                tensors,
                network.spec.input_name,
                state.batch,
                state.addresses,
                stream,
            )
            return True

        return self._checked(
            self.real.IExecutionContext,
            set_aux_streams=lambda streams: setattr(state, "aux_streams", streams),
            set_input_shape=set_input_shape,
            get_tensor_shape=lambda name: self._shape(tensors, name, state.batch),
            set_device_memory=lambda address, size: setattr(state, "memory", size),
            set_tensor_address=lambda name, address: state.addresses.update({name: address}) or True,
            execute_async_v3=execute_async_v3,
        )
