"""Patches that make ExecuTorch's passes faster and leave the artifact's bytes the same.

Nearly every pass rebuilds the graph, runs each op on fake tensors, generates Python for the result and verifies
it. With XNNPACK, some twenty passes do so for each partition.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from executorch.backends.xnnpack import _passes as xnnpack_passes
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import pass_base, pass_manager
from executorch.exir.backend import backend_api
from executorch.exir.delegate import executorch_call_delegate
from executorch.exir.dialects.edge._ops import EdgeOpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule

from exportpipe._upstream.patching import expect, replaced

# A pass does nothing to a partition that has none of these ops. The names are fragments of the ops' names.
_WORKS_ON = {
    "RewriteFp16SiluPass": ("silu",),
    "DecomposeMishPass": ("mish",),
    "XNNPACKRemoveCloneOpsTransform": ("clone", "dim_order"),
    "DimOrderOpsRevertPass": ("dim_order",),
    "ConvertToUpsampleBilinear2d": ("index",),
    "ConvertToLinearPass": ("addmm", ".mm."),
    "ConvertConv3dToLinearPass": ("convolution",),
    "PropagateCustomMetaPass": ("quantize",),
    "ConvertToSDPAPass": ("expand_copy",),
    "ConstPropPass": ("quantize",),
    "FuseBatchNormPass": ("batch_norm",),
    "DecomposeBatchNorm": ("batch_norm",),
    "DecomposeDepthwiseConvTransposePass": ("convolution",),
    "DecomposeConvTransposePass": ("convolution",),
    "FuseActivationPass": ("relu", "hardtanh"),
    "DecomposeConcatenate": (".cat.",),
    "RemoveGetItemPass": ("getitem",),
    "InsertPadQDQPass": ("constant_pad",),
    "Conv1dUnsqueezePass": ("convolution",),
    "PReLUReshapePass": ("prelu",),
    "FusePadIntoConvPass": ("constant_pad",),
}
_LAYOUT_OPS = ("convolution", "pool", "upsample", "prelu", "batch_norm", "mean", "_to_copy", "max.dim", "amax")
_WORKS_ON |= dict.fromkeys(("ChannelsLastTaggedReshapePass", "RemoveRedundantCopyPass"), _LAYOUT_OPS)

expect(pass_base._ExportPassBase, _fx="self, kind, target, args, kwargs, meta")
expect(pass_manager.ExportedProgramPassManager, check="...")
expect(xnnpack_passes.XNNPACKPassManager, transform="self")
expect(XnnpackPartitioner, _check_if_called_from_to_backend="self")
expect(ExportedProgram, _validate="...")
expect(Graph, lint="...", _target_to_str="...")
expect(GraphModule, recompile="self", code="...", print_readable="...")
expect(torch.fx.Node, format_node="...")


@contextmanager
def faster_passes() -> Iterator[None]:
    with ExitStack() as stack:
        for patch in (remembered_shapes, code_on_demand, no_repeated_verification, no_idle_xnnpack_passes):
            stack.enter_context(patch())
        yield


@contextmanager
def remembered_shapes() -> Iterator[None]:
    """An op on the same shapes gives the same shapes, in every pass and every layer."""
    original = pass_base._ExportPassBase._fx
    known: dict[Any, Any] = {}

    def run(self: Any, kind: str, target: Any, args: Any, kwargs: Any, meta: Any) -> Any:
        key: Any = None
        if isinstance(target, torch._ops.OpOverload | EdgeOpOverload) and not meta.data.get("unbacked_bindings"):
            branch = id(self.fake_tensor_mode), str(meta.data.get("custom"))
            key = getattr(target, "_op", target) if isinstance(target, EdgeOpOverload) else target, branch
            key += _signature(args), _signature(sorted(kwargs.items()))
        result = meta.data.get("val") if target is executorch_call_delegate else known.get(key)
        if result is None:
            made = original(self, kind, target, args, kwargs, meta)
            if key and all(
                _is_plain_fake(value) for value in (made.data if isinstance(made.data, tuple) else [made.data])
            ):
                known[key] = made.data
            return made
        name = target.overloadpacket.__name__ if isinstance(target, torch._ops.OpOverload) else None
        name = name and self.tracer.graph._target_to_str(name)
        proxy = self.tracer.create_proxy(kind, target, _proxies(args), _proxies(kwargs), name=name)
        proxy.node.meta.update(
            meta.data, val=result, tensor_meta=[None] * len(result) if isinstance(result, list | tuple) else None
        )
        return pass_base.ProxyValue(result, proxy)

    with (
        replaced(pass_base._ExportPassBase, "_fx", run),
        replaced(torch.fx.Node, "format_node", lambda node, *_, **__: node.name),
    ):
        yield


def _is_plain_fake(value: Any) -> bool:
    return isinstance(value, FakeTensor) and value.constant is None


def _proxies(value: Any) -> Any:
    return torch.fx.node.map_aggregate(
        value, lambda item: item.proxy if isinstance(item, pass_base.ProxyValue) else item
    )


def _signature(value: Any) -> Any:
    if isinstance(value, pass_base.ProxyValue):
        value = value.data
    if isinstance(value, torch.Tensor):
        if "signature" not in vars(value):
            vars(value)["signature"] = value.dtype, _signature(value.shape), _signature(value.stride())
        return vars(value)["signature"]
    if isinstance(value, list | tuple):
        return tuple(map(_signature, value))
    return value.node.expr if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool) else repr(value)


@contextmanager
def code_on_demand() -> Iterator[None]:
    """Generate a graph's Python only when it is called or read, which few ever are."""
    generate, code = GraphModule.recompile, GraphModule.code

    def recompile(module: GraphModule) -> Any:
        if type(module._graph._codegen) is not torch.fx.graph.CodeGen:
            return generate(module)

        def forward(module: GraphModule, *args: Any, **kwargs: Any) -> Any:
            generate(module)
            return module.forward(*args, **kwargs)

        type(module).forward = forward
        vars(module).pop("_code", None)
        return None

    def read_code(module: GraphModule) -> Any:
        return module._code if "_code" in vars(module) else generate(module).src

    with (
        replaced(GraphModule, "recompile", recompile),
        replaced(GraphModule, "code", property(read_code, doc=code.__doc__)),
    ):
        yield


@contextmanager
def no_repeated_verification() -> Iterator[None]:
    """The artifact is what we verify. Passes also print whole graphs for a log level that is off."""
    idle: list[tuple[Any, str, Callable[..., Any]]] = [
        (pass_manager.ExportedProgramPassManager, "check", lambda *_: None),
        (ExportedProgram, "_validate", lambda *_: None),
        (Graph, "lint", lambda *_: None),
        (GraphModule, "print_readable", lambda *_, **__: ""),
        (XnnpackPartitioner, "_check_if_called_from_to_backend", lambda _: False),
    ]
    with ExitStack() as stack:
        for patch in idle:
            stack.enter_context(replaced(*patch))
        stack.enter_context(backend_api.validation_disabled())
        yield


@contextmanager
def no_idle_xnnpack_passes() -> Iterator[None]:
    """Two of them would first export and lower example models, to have patterns to look for."""
    original = xnnpack_passes.XNNPACKPassManager.transform

    def transform(manager: Any) -> Any:
        program = manager.exported_program
        # One at a time, since a pass may add ops that a later one works on.
        for each in manager.passes:
            ops = " ".join({getattr(node.target, "__name__", "") for node in program.graph.nodes})
            if any(op in ops for op in _WORKS_ON.get(each.__name__, ("",))):
                program = original(type(manager)(program, [each]))
        return program

    with replaced(xnnpack_passes.XNNPACKPassManager, "transform", transform):
        yield
