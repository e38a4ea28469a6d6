"""ExecuTorch's lowering steps, taken one by one, and the patches that make them right for dynamic sizes."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from executorch.exir import EdgeCompileConfig, EdgeProgramManager, pass_base, tensor
from executorch.exir.operator.convert import to_out_variant
from executorch.exir.program import _program
from executorch.exir.tracer import _default_decomposition_table
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import rebind_unbacked

from exportpipe._upstream.executorch_runtime import kernel_names
from exportpipe._upstream.names import OpOverload
from exportpipe._upstream.patching import replaced

# Ops that ExecuTorch's own passes replace before a kernel is looked up.
_REPLACED_LATER = {"sym_size", "sym_numel", "_local_scalar_dense", "empty", "empty_like", "empty_strided", "sym_stride"}


def default_decompositions() -> dict[Any, Callable[..., Any]]:
    return dict(_default_decomposition_table().materialize())


def has_kernel(op: OpOverload, kernels: Collection[str] = ()) -> bool:
    packet, overload = op.__name__.split(".")
    if op.namespace != "aten" or packet in _REPLACED_LATER or "assert" in packet or "constrain" in packet:
        return op.namespace in ("aten", "quantized_decomposed", "torchao") or _out_variant(op) in kernels
    if op.is_view:
        op = getattr(getattr(torch.ops.aten, f"{packet}_copy", None), overload, op)
    return _out_variant(op) in (kernels or kernel_names())


def _out_variant(op: OpOverload) -> str | None:
    try:
        schema = to_out_variant(op)[0]._schema
    except RuntimeError:
        return None
    return f"{schema.name}.{schema.overload_name}"


def to_edge(programs: Mapping[str, ExportedProgram], constants: dict[str, Any]) -> EdgeProgramManager:
    """For programs that are already decomposed. Whether each op has a kernel is checked by us, at its line."""
    config = EdgeCompileConfig(_check_ir_validity=False, _skip_dim_order=True)
    edge = {name: _program._generate_edge_program(config, program) for name, program in programs.items()}
    return EdgeProgramManager(edge, constants, config)


def serialized_program(manager: Any) -> Any:
    return manager._emitter_output.program


@contextmanager
def every_tensor_contiguous() -> Iterator[None]:
    """Kernels write contiguous results, whatever strides a fake tensor has.

    ExecuTorch sorts the fake strides into a dim order instead. It cannot for data-dependent sizes, and a kernel
    refuses the order that `nonzero` gets.
    """
    original = tensor.TensorSpec.from_tensor

    def from_tensor(fake: torch.Tensor, const: bool = False) -> Any:
        spec = original(fake, const)
        spec.stride = torch._prims_common.make_contiguous_strides_for(fake.shape)
        return spec

    with (
        replaced(tensor, "dim_order_from_stride", lambda stride, sizes=None: tuple(range(len(stride)))),
        replaced(tensor.TensorSpec, "from_tensor", staticmethod(from_tensor)),
    ):
        yield


@contextmanager
def data_sizes_keep_their_facts() -> Iterator[None]:
    """Each pass makes new symbols for data-dependent sizes, which would lose what the checks said of the old."""
    original = pass_base._ExportPassBase._fx

    def run(self: Any, kind: str, target: Any, args: Any, kwargs: Any, meta: Any) -> Any:
        result = original(self, kind, target, args, kwargs, meta)
        node = result.proxy.node
        if "val" in meta.data and node.meta.get("unbacked_bindings") is not meta.data.get("unbacked_bindings"):
            if meta.data.get("unbacked_bindings"):
                node.meta["unbacked_bindings"] = meta.data["unbacked_bindings"]
                rebind_unbacked(self.fake_tensor_mode.shape_env, node, result.data)
        return result

    with replaced(pass_base._ExportPassBase, "_fx", run):
        yield
