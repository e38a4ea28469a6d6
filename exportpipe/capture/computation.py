"""Decides whether two traces are the same computation over a region of sizes."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from exportpipe._upstream.exporting import env_of
from exportpipe._upstream.names import ASSERTIONS, OpOverload, pytree, schema_of
from exportpipe.locations import from_stack_trace
from exportpipe.shapes.domain import Domain
from exportpipe.shapes.expr import Expr, apply, const, name

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_ALIASES = {"contiguous", "alias", "detach", "detach_", "lift_fresh_copy"}
# With a result of its operand's shape, each of these did nothing.
_RESHAPES = {"view", "reshape", "_unsafe_view", "expand", "slice", "narrow", "repeat", "squeeze", "flatten"}


@dataclass(frozen=True)
class Step:
    """`parts` is the op, its arguments and its result's shape, flattened; sizes in it are expressions."""

    parts: tuple[Any, ...]
    location: str | None


class Computation:
    """A program without what cannot matter in `region`: assertions, size arithmetic and ops that do nothing."""

    def __init__(self, program: ExportedProgram, region: Domain) -> None:
        self.program, self.region, self.env = program, region, env_of(program)
        self.data_names: dict[str, Expr] = {}
        specs = program.graph_signature.input_specs
        self.steps = list(self._steps(program.graph_module, [self._source(i, s.target) for i, s in enumerate(specs)]))

    def difference(self, other: Computation) -> Step | None:
        """The first step that differs from the other's anywhere in the region."""
        for ours, theirs in zip(self.steps, other.steps, strict=False):
            if len(ours.parts) != len(theirs.parts) or not all(map(self._same, ours.parts, theirs.parts, strict=True)):
                return ours if ours.location else theirs
        return None if len(self.steps) == len(other.steps) else self.steps[-1]

    def _source(self, index: int, target: str | None) -> str:
        if target is None:
            return f"input {index - len(self.program.graph_signature.input_specs)}"
        constant = self.program.constants.get(target)
        if isinstance(constant, torch.Tensor) and target not in self.program.graph_signature.buffers:
            content = constant.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
            return f"{constant.dtype} {constant.shape} {hashlib.sha256(content.data).hexdigest()}"
        return target

    def _steps(self, module: GraphModule, sources: list[str]) -> Iterator[Step]:
        labels = dict(zip(module.graph.find_nodes(op="placeholder"), sources, strict=True))
        live, count = _live_nodes(module), 0
        for node in (node for node in module.graph.nodes if node in live and node.op != "placeholder"):
            value = node.meta.get("val")
            if node.op == "get_attr" and isinstance(inner := getattr(module, node.target), GraphModule):
                yield from self._steps(inner, [f"operand {i}" for i, _ in enumerate(_placeholders(inner))])
                labels[node] = "subgraph"
            elif self._does_nothing(node):
                labels[node] = labels[node.args[0]]
            elif not isinstance(value, _SYMBOLIC) or node.meta.get("unbacked_bindings"):
                count += 1
                labels[node] = f"step {count}"
                arguments = pytree.tree_leaves((node.args, sorted(node.kwargs.items())))
                parts = [str(node.target), *(self._part(argument, labels) for argument in arguments)]
                for tensor in (t for t in pytree.tree_leaves(value) if isinstance(t, torch.Tensor)):
                    parts += [tensor.dtype, *(self._part(size, labels) for size in tensor.shape)]
                yield Step(tuple(parts), from_stack_trace(node.stack_trace))

    def _part(self, value: Any, labels: dict[Node, str]) -> Any:
        if isinstance(value, Node):
            if not isinstance(value.meta.get("val"), (*_SYMBOLIC, int, float)):
                return labels[value]
            value = value.meta["val"]
        if isinstance(value, _SYMBOLIC):
            if (size := self.env.expr_of(value.node.expr)) is None:
                return self.env.in_config_names(str(value))
            for data in sorted(size.names - {*self.region.names}):
                self.data_names.setdefault(data, name(f"?{len(self.data_names)}"))
            return size.substitute(self.data_names)
        return const(value) if isinstance(value, int | float) and value == value else repr(value)

    def _same(self, ours: Any, theirs: Any) -> bool:
        if ours == theirs or not (isinstance(ours, Expr) and isinstance(theirs, Expr)):
            return bool(ours == theirs)
        names = ours.names | theirs.names
        return names <= {*self.region.names} and self.region.linked_to(names).proves(apply("==", ours, theirs))

    def _does_nothing(self, node: Node) -> bool:
        if not isinstance(node.target, OpOverload) or not node.args or not isinstance(node.args[0], Node):
            return False
        op, before, after = node.target.__name__.partition(".")[0], node.args[0].meta.get("val"), node.meta.get("val")
        if op in ("pad", "constant_pad_nd"):
            return all(self._same(self._part(amount, {}), const(0)) for amount in node.args[1])  # type: ignore[union-attr]
        if op in _RESHAPES and isinstance(before, torch.Tensor) and isinstance(after, torch.Tensor):
            pairs = ((self._part(a, {}), self._part(b, {})) for a, b in zip(before.shape, after.shape, strict=True))
            same_kind = before.ndim == after.ndim and before.dtype == after.dtype
            return same_kind and all(self._same(a, b) for a, b in pairs)
        return op in _ALIASES


def _placeholders(module: GraphModule) -> list[Node]:
    return list(module.graph.find_nodes(op="placeholder"))


def _live_nodes(module: GraphModule) -> set[Node]:
    live: set[Node] = set()
    for node in reversed(module.graph.nodes):
        writes = isinstance(node.target, OpOverload) and schema_of(node.target).is_mutable
        if node.target not in ASSERTIONS and (node.op == "output" or writes or not live.isdisjoint(node.users)):
            live.add(node)
    return live
