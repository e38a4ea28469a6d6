"""Runs the nodes of routes inside a new trace, on demand and under `torch.cond`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import torch
from torch.fx import Node, map_arg

from exportpipe._upstream.names import (
    ASSERT_SCALAR,
    ASSERTIONS,
    assume,
    aten,
    cond_op,
    preserve_node_meta,
    scan_op,
    set_stack_trace,
)
from exportpipe._upstream.shape_env import AuditedShapeEnv
from exportpipe.capture.facts import keep_within
from exportpipe.capture.routes import Route
from exportpipe.rewrites.sizes import extent
from exportpipe.shapes.expr import Expr
from exportpipe.shapes.ledger import Path

# By the routes' keys. Negative keys hold predicates, which every branch is given.
type Values = dict[int, Any]
type Side = Callable[[Values], list[torch.Tensor]]
type Wanted = Iterable[tuple[Route, Iterable[Node]]]


class Replayer:
    def __init__(self, env: AuditedShapeEnv, extents: Mapping[Expr, tuple[int, int]]) -> None:
        self.env, self.extents = env, extents

    def value(self, wanted: Any, route: Route, values: Values) -> Any:
        if not isinstance(wanted, Node):
            return wanted
        for node in sorted(missing(route, [wanted], values)):
            values[route.key[node]] = self.run(
                node, route, *map_arg((node.args, node.kwargs), lambda n: values[route.key[n]])
            )
        return values[route.key[wanted]]

    def run(self, node: Node, route: Route, args: Any, kwargs: Any) -> Any:
        if node.op == "get_attr":
            return reduce(getattr, str(node.target).split("."), route.program.graph_module)
        if node.target in ASSERTIONS:
            return assume(args[0]) if node.target is ASSERT_SCALAR else None
        if node.target is scan_op:
            # Equal values are shared here, but the parts of a scan's state must be distinct tensors.
            args = args[0], [part.clone() for part in args[1]], *args[2:]
        with preserve_node_meta():
            set_stack_trace([node.stack_trace or ""])
            # Whether a reshape can be a view depends on strides, which a backend's rewrites may change.
            result = (aten("reshape") if node.target is aten("view") else node.target)(*args, **kwargs)  # type: ignore[operator]
        if size := route.int_input_read_by(node):
            keep_within(result, *self.extents[size])
            self.env.bind(result, size)
        return result

    def cond(
        self, predicate: torch.Tensor, condition: Expr | None, sides: Sequence[Side], wanted: Wanted, values: Values
    ) -> list[torch.Tensor]:
        """`condition` is the predicate as an expression, if it has one. `wanted` is all that the sides will ask for."""
        passed = _operand_keys(wanted, values)
        operands = list({id(values[key]): values[key] for key in passed}.values())
        position = {id(operand): index for index, operand in enumerate(operands)}
        asserted = {key: None for key in values if values[key] is None}
        outer, shapes = self.env.current_path, list[list[torch.Size]]()

        def branch(side: Side, assumed: Path) -> Callable[..., Any]:
            self.env.paths.append(self.env.paths[outer] + assumed)
            path = len(self.env.paths) - 1

            def run(*inner: Any) -> tuple[torch.Tensor, ...]:
                self.env.current_path = path
                try:
                    results = side(asserted | {key: inner[position[id(values[key])]] for key in passed})
                    shapes.append([result.shape for result in results])
                    return tuple(result.clone(memory_format=torch.contiguous_format) for result in results)
                finally:
                    self.env.current_path = outer

            return run

        assumptions = ((condition,), (condition.negated(),)) if condition else ((), ())
        if_true, if_false = map(branch, sides, assumptions, strict=True)
        merged = list(cond_op(predicate, if_true, if_false, tuple(operands)))
        for result, taken, other in zip(merged, *shapes, strict=True):
            for sizes in zip(result.shape, taken, other, strict=True):
                self._describe(*sizes, self.env.paths[outer] + assumptions[0])
        return merged

    def _describe(self, size: Any, taken: Any, other: Any, path: Path) -> None:
        """Where the sides' sizes differ, torch makes a new one, with bounds only if theirs are bare symbols."""
        if not isinstance(size, torch.SymInt) or self.env.is_declared(size.node.expr):
            return
        if self.env.are_equal_on(path, taken, other):
            self.env.identify(size, other)
        else:
            keep_within(size, max(min(extent(taken)[0], extent(other)[0]), 0), max(extent(taken)[1], extent(other)[1]))


def missing(route: Route, wanted: Iterable[Node], values: Values) -> set[Node]:
    """The nodes that must run before these have values."""
    found, pending = set(), list(wanted)
    while pending:
        if (node := pending.pop()) not in found and route.key[node] not in values:
            found.add(node)
            pending += node.all_input_nodes
    return found


def _operand_keys(wanted: Wanted, values: Values) -> list[int]:
    """The values so far that the wanted nodes read. Size arithmetic cannot be passed, and is redone."""
    keys = dict.fromkeys(key for key in values if key < 0)
    for route, nodes in wanted:
        pending = list(nodes)
        seen = set(pending)
        while pending:
            node = pending.pop()
            is_read = isinstance(node.meta.get("val"), torch.SymInt) and "unbacked_bindings" in node.meta
            if isinstance(values.get(route.key[node]), torch.Tensor | torch.SymInt if is_read else torch.Tensor):
                keys[route.key[node]] = None
            else:
                pending += [source for source in node.all_input_nodes if source not in seen]
                seen.update(node.all_input_nodes)
    return list(keys)
