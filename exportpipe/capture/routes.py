"""Traces in a form that can be replayed piece by piece."""

from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node, map_arg

from exportpipe._upstream.programs import decompose
from exportpipe._upstream.shape_env import every_guard_visible
from exportpipe.capture.trace import Trace
from exportpipe.rewrites.applying import Table
from exportpipe.shapes.expr import Expr


class Route:
    """One trace without mutation. Equal keys mean equal values, also across routes."""

    def __init__(self, trace: Trace, keys: dict[Any, int], table: Table) -> None:
        with every_guard_visible():
            self.program = program = decompose(trace.program, table, {})
        self.trace, self.nodes = trace, list(program.graph.nodes)
        self.sources = dict(zip(self.nodes, program.graph_signature.input_specs, strict=False))
        self.key: dict[Node, int] = {}
        inputs = [node for node, spec in self.sources.items() if spec.kind is InputKind.USER_INPUT]
        for node in self.nodes:
            identity: Any = node.target, repr(map_arg((node.args, node.kwargs), lambda arg: f"node {self.key[arg]}"))
            if node in self.sources:
                spec = self.sources[node]
                own = spec.kind is InputKind.CONSTANT_TENSOR
                identity = inputs.index(node) if node in inputs else (spec.target, own and id(self))
            elif node.op == "get_attr":
                identity = id(self), node.target
            self.key[node] = keys.setdefault(identity, len(keys))
        results = list(zip(program.graph_signature.output_specs, self.nodes[-1].args[0], strict=True))
        returned = [node for spec, node in results if spec.kind is OutputKind.USER_OUTPUT]
        self.outputs, self.predicates = returned[: len(trace.outputs)], returned[len(trace.outputs) :]
        self.writes = {spec.target: node for spec, node in results if spec.kind is OutputKind.BUFFER_MUTATION}

    def results(self, written: list[str]) -> list[Node]:
        """The outputs, then the next value of each of these buffers."""
        state = {spec.target: node for node, spec in self.sources.items()} | self.writes
        return [*self.outputs, *(state[name] for name in written)]

    def int_input_read_by(self, node: Node) -> Expr | None:
        value = node.meta.get("val")
        is_read = isinstance(value, torch.SymInt) and bool(node.meta.get("unbacked_bindings"))
        return self.trace.env.meaning.get(value.node.expr) if is_read else None  # type: ignore[union-attr]
