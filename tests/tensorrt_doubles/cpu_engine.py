"""Stands in for TensorRT's builder and runtime. An engine is its part of the graph, run on the CPU.

Like a real one, it refuses input outside its profile or of another dtype, and no two builds have the same bytes.
"""

import json
import os
import pickle
import pkgutil
from dataclasses import dataclass
from types import SimpleNamespace

import torch
import torch_tensorrt
from torch.fx.node import _get_qualified_name, map_aggregate, map_arg
from torch_tensorrt.dynamo import utils
from torch_tensorrt.dynamo.conversion import _conversion
from torch_tensorrt.dynamo.conversion._TRTInterpreter import TRTInterpreterResult
from torch_tensorrt.dynamo.runtime import TorchTensorRTModule
from torch_tensorrt.dynamo.runtime._TRTEngine import TRTEngine

CPU = torch.device("cpu")
# Torch-TensorRT tells a plan from its base64 form by these bytes.
MAGIC = b"ftrt"
LOGGED = ("disable_tf32", "min_block_size", "optimization_level", "workspace_size", "timing_cache_path")


@dataclass(frozen=True)
class Result:
    name: str


class Steps:
    """A graph in a form that pickles."""

    def __init__(self, module):
        self.steps = []
        for node in module.graph.nodes:
            target = node.target
            if node.op == "get_attr":
                target = torch.fx.graph_module._get_attr(module, target)
                target = Steps(target) if isinstance(target, torch.fx.GraphModule) else _weight(target)
            elif node.op == "call_function":
                target = _get_qualified_name(target)
            self.steps.append(
                (node.name, node.op, target, *map_arg((node.args, node.kwargs), lambda n: Result(n.name)))
            )

    def __call__(self, *inputs):
        values, inputs = {}, iter(inputs)
        for name, op, target, *arguments in self.steps:
            args, kwargs = map_aggregate(arguments, lambda a: values[a.name] if isinstance(a, Result) else a)
            if op == "output":
                return args[0]
            if op == "call_function":
                root, _, path = target.partition(".")
                values[name] = pkgutil.resolve_name(f"{root}:{path}")(*args, **kwargs)
            else:
                values[name] = next(inputs) if op == "placeholder" else target


def _weight(tensor):
    """TensorRT has no float64."""
    return tensor.detach().float() if tensor.dtype is torch.float64 else tensor.detach()


class Interpreter:
    def __init__(self, module, inputs, output_dtypes, compilation_settings, **_):
        self.module, self.inputs, self.settings = module, inputs, compilation_settings
        self.output_dtypes = [dtype.to(torch.dtype) for dtype in output_dtypes]

    def run(self):
        bindings = [_binding(entry) for entry in self.inputs]
        dtypes = {str(getattr(node.meta.get("val"), "dtype", "")) for node in self.module.graph.nodes}
        record = {name: getattr(self.settings, name) for name in LOGGED}
        record |= {"profile": [binding.profile for binding in bindings], "dtypes": sorted(dtypes - {""})}
        print("engine built:", json.dumps(record))
        plan = MAGIC + pickle.dumps((Steps(self.module), bindings, self.output_dtypes, os.urandom(8)))
        outputs = [f"output{index}" for index in range(len(self.output_dtypes))]
        engine = SimpleNamespace(serialize=lambda: plan)
        return TRTInterpreterResult(engine, [binding.name for binding in bindings], outputs, False, False)


def _binding(entry):
    shapes = entry.profiles[0] if entry.profiles else entry.shape
    profile = [shapes[key] if isinstance(shapes, dict) else shapes for key in ("min_shape", "opt_shape", "max_shape")]
    assert all(low <= opt <= high for low, opt, high in zip(*profile, strict=True)), profile
    dtype = entry.dtype.to(torch.dtype)
    return SimpleNamespace(name=entry.name, dtype=dtype, profile=profile, is_size=entry.is_shape_tensor)


def _setup_engine(self):
    if os.environ.get("DOUBLES_ANOTHER_GPU"):
        raise RuntimeError("Unable to deserialize the TensorRT engine")
    self.steps, self.bindings, self.output_dtypes, _ = pickle.loads(self.serialized_engine.removeprefix(MAGIC))


def _execute(self, inputs):
    for binding, tensor in zip(self.bindings, inputs, strict=True):
        sizes, (least, _, greatest) = tensor.tolist() if binding.is_size else list(tensor.shape), binding.profile
        if not all(low <= size <= high for low, size, high in zip(least, sizes, greatest, strict=True)):
            raise RuntimeError(f"{binding.name} is {sizes}, outside the profile {binding.profile}")
        if tensor.dtype != binding.dtype:
            raise RuntimeError(f"{binding.name} is {tensor.dtype}, not {binding.dtype}")
    results = self.steps(*(int(x) if b.is_size else x for b, x in zip(self.bindings, inputs, strict=True)))
    results = results if isinstance(results, tuple | list) else [results]
    return [torch.as_tensor(x).to(dtype, copy=True) for x, dtype in zip(results, self.output_dtypes, strict=True)]


def install():
    torch.cuda.current_device = lambda: 0
    torch.cuda.default_stream = lambda device=None: None
    torch.cuda.mem_get_info = lambda device=None: (1, 1)
    torch.cuda.get_device_capability = lambda device=None: (9, 0)
    torch.cuda.get_device_properties = lambda device=None: SimpleNamespace(major=9, minor=0, name="stand-in")
    torch_tensorrt.Device.to = lambda self, kind: CPU
    TorchTensorRTModule._resolve_target_device = lambda self: CPU
    _conversion.TRTInterpreter = Interpreter
    TRTEngine._setup_engine, TRTEngine.execute = _setup_engine, _execute
    # There is no builder's memory to give back, and each collection takes a second.
    utils.gc = SimpleNamespace(collect=lambda: 0)
