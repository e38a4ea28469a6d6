"""ExecuTorch's lowering steps, taken one by one, and the patches that make them right for dynamic sizes."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from executorch.exir import EdgeCompileConfig, EdgeProgramManager, ExecutorchBackendConfig, pass_base, sym_util, tensor
from executorch.exir.dialects._ops import ops
from executorch.exir.inplace_aliasing import is_inplace_node
from executorch.exir.passes import MemoryPlanningPass, replace_view_copy_with_view_pass
from executorch.exir.passes.replace_view_copy_with_view_pass import ReplaceViewCopyWithViewPass as _ViewPass
from executorch.exir.program import _program
from executorch.exir.tracer import _default_decomposition_table
from torch._export.passes.replace_view_ops_with_view_copy_ops_pass import get_view_copy_of_view_op
from torch._subclasses.fake_tensor import FakeTensor
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true
from torch.fx.passes.infra.pass_base import PassResult
from torch.fx.passes.shape_prop import _extract_tensor_metadata

from exportpipe._upstream.names import ASSERTIONS, OpOverload, pytree
from exportpipe._upstream.patching import expect, replaced
from exportpipe._upstream.shape_env import AuditedShapeEnv, running_node

# Ops that ExecuTorch's own passes replace before a kernel is looked up.
_REPLACED_LATER = {"sym_size", "sym_numel", "_local_scalar_dense", "empty", "empty_like", "empty_strided", "sym_stride"}
# Only assertions read this, and it goes with them.
_REPLACED_LATER |= {"sym_storage_offset"}

expect(_program, _generate_edge_program="config, program, ...", ReplaceViewOpsWithViewCopyOpsPass="...")
expect(tensor, dim_order_from_stride="stride, sizes")
expect(tensor.TensorSpec, from_tensor="tensor, const")
expect(sym_util, bound_sympy="expr, ranges")
expect(pass_base._ExportPassBase, _fx="self, kind, target, args, kwargs, meta")
expect(replace_view_copy_with_view_pass, is_copy_to_view_safe="node, ...")
expect(_ViewPass, __call__="self, graph_module")
expect(FakeTensor, is_contiguous="...")


def default_decompositions() -> dict[Any, Callable[..., Any]]:
    return dict(_default_decomposition_table().materialize())


def has_kernel(op: OpOverload, kernels: Collection[str]) -> bool:
    packet, overload = op.__name__.split(".")
    if op.namespace in ("quantized_decomposed", "torchao") or op in ASSERTIONS or packet in _REPLACED_LATER:
        return True
    try:
        edge_op = getattr(getattr(getattr(ops.edge, op.namespace), packet + "_copy" * op.is_view), overload)
        schema = edge_op.to_out_variant()._schema
    except AttributeError, RuntimeError:
        return False
    return f"{schema.name}.{schema.overload_name}" in kernels


def to_edge(programs: Mapping[str, ExportedProgram], constants: dict[str, Any]) -> EdgeProgramManager:
    """For programs that are already decomposed. Whether each op has a kernel is checked by us, at its line."""
    config = EdgeCompileConfig(_check_ir_validity=False, _skip_dim_order=True)
    with replaced(_program, "ReplaceViewOpsWithViewCopyOpsPass", lambda: _views_to_copies):
        edge = {name: _program._generate_edge_program(config, program) for name, program in programs.items()}
    return EdgeProgramManager(edge, constants, config)


def _views_to_copies(root: GraphModule) -> PassResult:
    """In place: torch's own pass would run the graph again, and make new symbols for data-dependent sizes."""
    for module in (module for module in root.modules() if isinstance(module, GraphModule)):
        for node in (node for node in module.graph.nodes if isinstance(node.target, OpOverload)):
            node.target = get_view_copy_of_view_op(node.target._schema) or node.target
    return PassResult(root, True)


def to_executorch(manager: EdgeProgramManager, share_state: bool, alignment: int) -> Any:
    planning = MemoryPlanningPass(alloc_graph_input=True, share_mutable_buffers=share_state)
    config = ExecutorchBackendConfig(
        memory_planning_pass=planning, emit_mutable_buffer_names=share_state, constant_tensor_alignment=alignment
    )
    return manager.to_executorch(config)


@contextmanager
def every_tensor_contiguous() -> Iterator[None]:
    """Kernels write contiguous results, whatever strides a fake tensor has.

    ExecuTorch sorts the fake strides into a dim order instead. It cannot for data-dependent sizes, and a kernel
    refuses the order that `nonzero` gets. It also asks the fake strides whether a view may alias its source.
    """
    original, alias_views = tensor.TensorSpec.from_tensor, _ViewPass.__call__

    def from_tensor(fake: torch.Tensor, const: bool = False) -> Any:
        spec = original(fake, const)
        sizes = [torch.sym_max(size, 1) for size in fake.shape]
        spec.stride = tuple(math.prod(sizes[axis + 1 :]) for axis in range(fake.ndim))
        return spec

    def alias_any_view(*args: Any) -> Any:
        with replaced(FakeTensor, "is_contiguous", lambda _: True):
            return alias_views(*args)

    with (
        replaced(_ViewPass, "__call__", alias_any_view),
        replaced(tensor, "dim_order_from_stride", lambda stride, sizes=None: tuple(range(len(stride)))),
        replaced(tensor.TensorSpec, "from_tensor", staticmethod(from_tensor)),
    ):
        yield


@contextmanager
def memory_planned_for_the_domain(envs: Collection[AuditedShapeEnv]) -> Iterator[None]:
    """ExecuTorch bounds a size by intervals, far too high for some. Where it finds no bound, it takes the example."""

    def bound(size: Any, ranges: Any) -> Any:
        return next(env for env in envs if env.var_to_range is ranges).bound_sympy(size)

    with replaced(sym_util, "bound_sympy", bound):
        yield


@contextmanager
def data_sizes_keep_their_facts() -> Iterator[None]:
    """Each pass would make new symbols for data-dependent sizes, and so lose what was known of the old ones.

    The copying forms of views would also ask questions that only the data can answer.
    """
    original = pass_base._ExportPassBase._fx

    def run(self: Any, kind: str, target: Any, args: Any, kwargs: Any, meta: Any) -> Any:
        node = running_node() if _has_data_sizes(meta.data, args) else None
        if node is None or _base_name(target) != _base_name(node.target):
            made = original(self, kind, target, args, kwargs, meta)
            # A pass gives the nodes that it adds the notes of the node that they serve.
            if made.proxy.node.meta.get("unbacked_bindings") is meta.data.get("unbacked_bindings"):
                made.proxy.node.meta.pop("unbacked_bindings", None)
            return made
        args, kwargs = pytree.tree_map_only(pass_base.ProxyValue, lambda value: value.proxy, (args, kwargs))
        proxy = self.tracer.create_proxy(kind, target, args, kwargs)
        proxy.node.meta.update(meta.data)
        if isinstance(meta["val"], list | tuple) and "tensor_meta" not in meta:
            proxy.node.meta["tensor_meta"] = pytree.tree_map_only(torch.Tensor, _extract_tensor_metadata, meta["val"])
        return pass_base.ProxyValue(meta["val"], proxy)

    with replaced(pass_base._ExportPassBase, "_fx", run):
        yield


def _has_data_sizes(meta: Mapping[str, Any], args: Any) -> bool:
    values = [value.data for value in pytree.tree_leaves(args) if isinstance(value, pass_base.ProxyValue)]
    values.append(meta.get("val"))
    sized = [value for value in pytree.tree_leaves(values) if isinstance(value, torch.Tensor | torch.SymInt)]
    return "val" in meta and (bool(meta.get("unbacked_bindings")) or has_free_unbacked_symbols(sized))


@contextmanager
def views_alias_only_where_sizes_agree() -> Iterator[None]:
    """A reshape whose size is its source's only under a condition makes ExecuTorch raise; it can stay a copy."""
    original = replace_view_copy_with_view_pass.is_copy_to_view_safe

    def is_safe(node: Any) -> bool:
        ours, theirs = (each.meta["val"].numel() for each in (node, node.args[0]))
        if isinstance(ours, int) != isinstance(theirs, int) or not statically_known_true(ours == theirs):
            return False
        if (safe := bool(original(node))) and not any(is_inplace_node(user) for user in node.users):
            # No other node holds this spec, which spares the pass a search of the whole graph.
            node.meta.pop("spec", None)
        return safe

    with replaced(replace_view_copy_with_view_pass, "is_copy_to_view_safe", is_safe):
        yield


def _base_name(target: Any) -> str:
    return str(getattr(target, "__name__", "")).removeprefix("aten.").partition(".")[0].removesuffix("_copy")
