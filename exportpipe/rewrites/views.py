"""In ExecuTorch every view but a reshape is a copy. This drops the ones that do nothing, and repeated work."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from exportpipe._upstream import programs
from exportpipe._upstream.names import OpOverload, aten, pytree, schema_of
from exportpipe.rewrites.graph_edits import value
from exportpipe.rewrites.sizes import always, varies

_COPIES = {aten("clone"), aten("alias"), aten("detach"), aten("lift_fresh_copy")}
_IDLE_AT_SAME_SHAPE = {aten("view"), aten("expand"), aten("slice.Tensor"), aten("repeat")}
_RESHAPES = {aten("view"), aten("unsqueeze"), aten("squeeze.dims"), aten("squeeze.dim")}


def apply(program: ExportedProgram) -> Iterator[Node]:
    for module in programs.graph_modules(program):
        seen: dict[Any, Node] = {}
        for node in list(module.graph.nodes):
            if node.op != "call_function" or any(user.op == "output" for user in node.users):
                continue
            if _merge_with_source(node):
                yield node
            twin = _idle_source(node) or (seen.setdefault(_identity(node), node) if _is_pure(node) else node)
            if twin is not node:
                node.replace_all_uses_with(twin)
                yield node


def without_size_arguments(program: ExportedProgram) -> Iterator[Node]:
    """XNNPACK takes a reshape only with fixed sizes and one -1. Any other would end its partition."""
    for node in program.graph.nodes:
        if node.target in _RESHAPES and value(node).dtype is torch.float32:
            shape = value(node).shape
            if sum(map(varies, shape)) == 1 and all(always(size >= 1) for size in shape):
                node.target, node.args = (
                    aten("view"),
                    (node.args[0], [-1 if varies(size) else int(size) for size in shape]),
                )
                yield node


def make_contiguous(program: ExportedProgram) -> None:
    """Kernels know one memory layout, so a request for another is only a copy."""
    for node in programs.all_nodes(program):
        if node.kwargs.get("memory_format") not in (None, torch.contiguous_format):
            node.update_kwarg("memory_format", torch.contiguous_format)
    for node in programs.stored(program):
        if isinstance(fake := value(node), torch.Tensor) and not fake.is_contiguous():
            node.meta["val"] = fake.contiguous()
    for table in (program.state_dict, program.constants):
        for name, tensor in table.items():
            if isinstance(tensor, torch.Tensor) and not tensor.is_contiguous():
                dense = tensor.detach().contiguous()
                table[name] = torch.nn.Parameter(dense, False) if isinstance(tensor, torch.nn.Parameter) else dense


def _merge_with_source(node: Node) -> bool:
    source = node.args[0] if node.args else None
    if not isinstance(source, Node):
        return False
    if node.target is aten("view") and source.target in _RESHAPES:
        node.update_arg(0, source.args[0])
        return True
    if node.target is aten("permute") and source.target is node.target:
        node.args = source.args[0], [source.args[1][axis] for axis in node.args[1]]  # type: ignore[index, union-attr]
        return True
    return False


def _idle_source(node: Node) -> Node | None:
    source = node.args[0] if node.args else None
    before, after = value(source), value(node)
    if not isinstance(source, Node) or not isinstance(before, torch.Tensor) or not isinstance(after, torch.Tensor):
        return None
    if node.target in _IDLE_AT_SAME_SHAPE:
        same_rank = before.ndim == after.ndim
        return (
            source
            if same_rank and all(always(a == b) for a, b in zip(before.shape, after.shape, strict=True))
            else None
        )
    if node.target is aten("permute"):
        return source if [axis % after.ndim for axis in node.args[1]] == list(range(after.ndim)) else None  # type: ignore[operator, union-attr]
    is_same_type = node.target is aten("_to_copy") and before.dtype == after.dtype
    return source if is_same_type or node.target in _COPIES else None


def _is_pure(node: Node) -> bool:
    if not isinstance(node.target, OpOverload) or "unbacked_bindings" in node.meta or node.target.namespace != "aten":
        return False
    is_random = torch.Tag.nondeterministic_seeded in node.target.tags
    return not is_random and not schema_of(node.target).is_mutable and isinstance(value(node), torch.Tensor)


def _identity(node: Node) -> Any:
    def part(argument: Any) -> Any:
        if isinstance(argument, Node):
            return argument if not isinstance(value(argument), torch.SymInt) else value(argument).node.expr
        return repr(argument)

    leaves, structure = pytree.tree_flatten((node.args, dict(node.kwargs)))
    return node.target, str(structure), *map(part, leaves)
