"""Checks each part of the graph that is about to become an engine, and settles its profile."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from exportpipe._upstream import tensorrt
from exportpipe._upstream.shape_env import UNBOUNDED, AuditedShapeEnv
from exportpipe.backends.tensorrt.fingerprint import digest
from exportpipe.backends.tensorrt.profile import Shapes
from exportpipe.capture.diagnosis import unbounded
from exportpipe.findings import DataSize
from exportpipe.locations import from_stack_trace
from exportpipe.problems import Problem, ProblemError
from exportpipe.shapes.domain import Domain
from exportpipe.shapes.expr import Expr


class Engines:
    """One method's engines, in the order of their building."""

    def __init__(self, env: AuditedShapeEnv, domain: Domain, data_sizes: Mapping[str, DataSize], doubles: bool):
        self.env, self.domain, self.data_sizes, self.takes_doubles = env, domain, data_sizes, doubles
        self.profiles: list[dict[str, Shapes]] = []
        self.digests: list[str] = []

    def admit(self, part: GraphModule, proposed: Sequence[tensorrt.Shapes]) -> list[Shapes]:
        """The shapes to build this part's inputs for.

        Torch-TensorRT proposes each size's values at the least and the greatest dims. A size that does not grow
        with them, such as `n % 8`, leaves that range in between.
        """
        if not self.takes_doubles:
            _require_no_doubles(part)
        profile = {}
        for node, shapes in zip(part.graph.find_nodes(op="placeholder"), proposed, strict=True):
            value = node.meta.get("val")
            sizes = value.shape if isinstance(value, torch.Tensor) else [value]
            profile[node.name] = Shapes(*shapes).covering([self._over_dims(size, node) for size in sizes], self.domain)
        self.profiles.append(profile)
        self.digests.append(digest(part, part.state_dict() | _attributes(part)))
        return list(profile.values())

    def _over_dims(self, size: Any, node: Node) -> Expr | None:
        if not isinstance(size, torch.SymInt):
            return None
        term = size.node.expr
        if self.env.is_declared(term):
            return self.env.expr_of(term)
        # Torch-TensorRT would make up a bound, and the engine would refuse larger sizes.
        if self.env.bound_sympy(term).upper >= UNBOUNDED:
            known = (self.data_sizes.get(name) for name in sorted(map(str, term.free_symbols)))
            raise ProblemError(unbounded(next(filter(None, known), None), from_stack_trace(node.stack_trace)))
        return None


def _attributes(part: GraphModule) -> dict[str, Any]:
    owners = (
        (str(node.target), *str(node.target).rpartition(".")) for node in part.graph.nodes if node.op == "get_attr"
    )
    return {target: getattr(part.get_submodule(owner), name) for target, owner, _, name in owners}


def _require_no_doubles(part: GraphModule) -> None:
    for node in part.graph.find_nodes(op="placeholder"):
        if getattr(node.meta.get("val"), "dtype", None) is torch.float64:
            message = f"an engine would take `{node.name}` in float64, which TensorRT does not have"
            advice = "set `truncate_double: true` on the target, to compute it in float32"
            location = from_stack_trace(node.stack_trace)
            raise ProblemError(Problem("lowering-failed", message, location, suggestion=advice))
