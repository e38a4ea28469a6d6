"""Joins the traces of a model's Python branches into one program, with `torch.cond`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.fx.node import map_arg
from torch.fx.traceback import preserve_node_meta, set_stack_trace

from exportpipe._upstream.exporting import stop_caching_shapes
from exportpipe._upstream.names import ASSERT_SCALAR, ASSERTIONS, assume, cond_op, scan_op
from exportpipe._upstream.shape_env import AuditedShapeEnv, every_guard_visible
from exportpipe.capture.facts import keep_within
from exportpipe.capture.trace import Trace, Tracer
from exportpipe.config.spec import IntInput
from exportpipe.rewrites.applying import Table
from exportpipe.rewrites.sizes import extent
from exportpipe.shapes.expr import SCALAR, Expr, Operators
from exportpipe.shapes.ledger import Path

Values = dict[int, Any]

# Predicates on sizes are computed with tensors, for which every backend has all the operators.
_TENSOR: Operators = {
    **SCALAR,
    "const": lambda value: torch.scalar_tensor(value, dtype={bool: torch.bool, int: torch.int64}.get(type(value))),
    "//": lambda a, b: (a - _remainder(a, b)) // b,
    "%": lambda a, b: _remainder(a, b),
    "/": lambda a, b: a.double() / b.double(),
    "min": torch.minimum,
    "max": torch.maximum,
    "and": torch.logical_and,
    "or": torch.logical_or,
    "not": torch.logical_not,
    "if": torch.where,
    "floor": lambda a: a.double().floor().long(),
    "ceil": lambda a: a.double().ceil().long(),
    "int": lambda a: a.long(),
    "round": lambda a: a.double().round().long(),
    "float": lambda a: a.double(),
    "sqrt": lambda a: a.double().sqrt(),
}


def _remainder(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return torch.fmod(torch.fmod(a, b) + b, b)


@dataclass
class Variant:
    """The traces, one per path through branches on data, that serve wherever `condition` holds."""

    condition: Expr
    traces: list[Trace]


class _Route:
    """One trace without mutation. Equal keys mean equal values, also across routes."""

    def __init__(self, trace: Trace, keys: dict[Any, int], table: Table) -> None:
        with every_guard_visible():
            self.program = program = trace.program.run_decompositions(table)
        self.trace, self.nodes = trace, list(program.graph.nodes)
        self.sources = dict(zip(self.nodes, program.graph_signature.input_specs, strict=False))
        self.key: dict[Node, int] = {}
        inputs = [node for node, spec in self.sources.items() if spec.kind is InputKind.USER_INPUT]
        for node in self.nodes:
            identity: Any = node.target, repr(map_arg((node.args, node.kwargs), lambda arg: [self.key[arg], ...]))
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


class _Joiner:
    def __init__(self, tracer: Tracer, variants: Sequence[Variant], env: AuditedShapeEnv) -> None:
        self.tracer, self.env = tracer, env
        self.keys: dict[Any, int] = {}
        table = tracer.rewriter.lowering_table(["branches"], False, [])
        self.variants = [(v.condition, [_Route(trace, self.keys, table) for trace in v.traces]) for v in variants]
        self.routes = [route for _, routes in self.variants for route in routes]
        self.written = sorted({name for route in self.routes for name in route.writes})

    def body(self, flat: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        stop_caching_shapes(flat[0])
        model, values = self.tracer.entry.model, Values()
        members = dict(model.named_parameters(remove_duplicate=False)) | dict(
            model.named_buffers(remove_duplicate=False)
        )
        for route in self.routes:
            inputs = iter(flat)
            for node, spec in route.sources.items():
                if spec.kind is InputKind.USER_INPUT:
                    values[route.key[node]] = next(inputs)
                elif spec.kind is InputKind.CONSTANT_TENSOR:
                    values[route.key[node]] = torch.ops.aten.lift_fresh_copy(route.program.constants[spec.target])
                elif node.users or spec.target in self.written:
                    values[route.key[node]] = members[spec.target]
        # Python ints are read once, outside every branch, so that all branches mean the same symbol.
        for route in self.routes:
            for node in route.nodes:
                if _is_bound_int(node, route):
                    self._value(node, route, values)
        for index, (condition, _) in enumerate(self.variants[:-1]):
            values[-1 - index] = condition.evaluate(self._dims(flat), _TENSOR)
        results = self._by_size(0, values)
        count = len(results) - len(self.written)
        for name, value in zip(self.written, results[count:], strict=True):
            members[name].copy_(value)
        return list(results[:count])

    def _dims(self, flat: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        leaves = [leaf for _, leaf in self.tracer.entry.leaves]
        read = [
            tensor.item() if isinstance(leaf, IntInput) else tensor for tensor, leaf in zip(flat, leaves, strict=True)
        ]
        return {dim: torch.scalar_tensor(size, dtype=torch.int64) for dim, size in self.tracer.dims_of(read).items()}

    def _by_size(self, index: int, values: Values) -> list[torch.Tensor]:
        condition, routes = self.variants[index]
        if index == len(self.variants) - 1:
            return self._by_data(routes, 0, values)
        later = [route for _, group in self.variants[index:] for route in group]
        sides = (lambda inner: self._by_data(routes, 0, inner), lambda inner: self._by_size(index + 1, inner))
        return self._cond(values[-1 - index], condition, sides, later, values)

    def _by_data(self, routes: list[_Route], depth: int, values: Values) -> list[torch.Tensor]:
        first = routes[0]
        if len(routes) == 1:
            self._run_until(first, None, values)
            state = {spec.target: node for node, spec in first.sources.items()} | first.writes
            return [self._value(node, first, values) for node in (*first.outputs, *map(state.get, self.written))]
        taken, other = ([r for r in routes if r.trace.decisions[depth].taken is side] for side in (True, False))
        if not taken or not other:
            return self._by_data(routes, depth + 1, values)
        self._run_until(first, first.predicates[depth], values)
        predicate = self._value(first.predicates[depth], first, values)
        question = self._value(first.predicates[depth].args[0], first, values)
        condition = self.env.expr_of(question.node.expr) if isinstance(question, torch.SymBool) else None
        sides = (lambda v: self._by_data(taken, depth + 1, v), lambda v: self._by_data(other, depth + 1, v))
        return self._cond(predicate, condition, sides, routes, values)

    def _cond(
        self,
        predicate: torch.Tensor,
        condition: Expr | None,
        sides: Sequence[Callable[[Values], list[torch.Tensor]]],
        routes: list[_Route],
        values: Values,
    ) -> list[torch.Tensor]:
        passed = [key for key in self._needed(routes, values) if key in values]
        operands = list({id(values[key]): values[key] for key in passed}.values())
        position = {id(operand): index for index, operand in enumerate(operands)}
        done = {key: None for key in values if key >= 0 and values[key] is None}
        outer = self.env.current_path
        shapes: list[list[torch.Size]] = []

        def branch(side: Callable[[Values], list[torch.Tensor]], assumed: Path) -> Callable[..., Any]:
            self.env.paths.append(self.env.paths[outer] + assumed)
            path = len(self.env.paths) - 1

            def run(*inner: Any) -> tuple[torch.Tensor, ...]:
                self.env.current_path = path
                try:
                    results = side(done | {key: inner[position[id(values[key])]] for key in passed})
                    shapes.append([result.shape for result in results])
                    return tuple(result.clone(memory_format=torch.contiguous_format) for result in results)
                finally:
                    self.env.current_path = outer

            return run

        assumptions = ((condition,), (condition.negated(),)) if condition else ((), ())
        merged = list(cond_op(predicate, *map(branch, sides, assumptions), tuple(operands)))
        # Where the sides' sizes differ, torch makes a new one, with bounds only if theirs are bare symbols.
        for result, *each in zip(merged, *shapes, strict=True):
            for size, *sizes in zip(result.shape, *each, strict=True):
                if isinstance(size, torch.SymInt) and not self.env.is_declared(size.node.expr):
                    keep_within(size, max(min(extent(s)[0] for s in sizes), 0), max(extent(s)[1] for s in sizes))
        return merged

    def _needed(self, routes: list[_Route], values: Values) -> list[int]:
        """The values computed so far that the rest of these routes reads. Size arithmetic is redone instead."""
        needed = dict.fromkeys(key for key in values if key < 0)
        for route in routes:
            pending = [node for node in route.nodes if route.key[node] not in values and node.op != "placeholder"]
            pending += [node for node, spec in route.sources.items() if spec.target in self.written]
            seen = set(pending)
            while pending:
                node = pending.pop()
                if route.key[node] in values and _can_be_passed(node):
                    needed[route.key[node]] = None
                    continue
                pending += [source for source in node.all_input_nodes if source not in seen]
                seen.update(node.all_input_nodes)
        return [key for key in needed if not isinstance(values[key], int)]

    def _run_until(self, route: _Route, last: Node | None, values: Values) -> None:
        """Assertions have no users, so they are run by position."""
        for node in route.nodes[: route.nodes.index(last) if last else -1]:
            if node.target is ASSERT_SCALAR:
                self._value(node, route, values)

    def _value(self, wanted: Any, route: _Route, values: Values) -> Any:
        if not isinstance(wanted, Node):
            return wanted
        missing, pending = set(), [wanted]
        while pending:
            if (node := pending.pop()) not in missing and route.key[node] not in values:
                missing.add(node)
                pending += node.all_input_nodes
        for node in sorted(missing):
            values[route.key[node]] = self._compute(node, route, values)
        return values[route.key[wanted]]

    def _compute(self, node: Node, route: _Route, values: Values) -> Any:
        if node.op == "get_attr":
            return reduce(getattr, str(node.target).split("."), route.program.graph_module)
        args, kwargs = map_arg((node.args, node.kwargs), lambda source: values[route.key[source]])
        if node.target in ASSERTIONS:
            return assume(args[0]) if node.target is ASSERT_SCALAR else None
        if node.target is scan_op:
            # Equal values are shared here, but the parts of a scan's state must be distinct tensors.
            args = args[0], [part.clone() for part in args[1]], *args[2:]
        with preserve_node_meta():
            set_stack_trace([node.stack_trace or ""])
            result = node.target(*args, **kwargs)  # type: ignore[operator]
        if _is_bound_int(node, route):
            low, high = self.tracer.extents[size := route.trace.env.meaning[node.meta["val"].node.expr]]
            assume(result >= low)
            assume(result <= high)
            self.env.bind(result, size)
        return result


def _is_bound_int(node: Node, route: _Route) -> bool:
    value = node.meta.get("val")
    is_read = isinstance(value, torch.SymInt) and bool(node.meta.get("unbacked_bindings"))
    return is_read and value.node.expr in route.trace.env.meaning  # type: ignore[union-attr]


def _can_be_passed(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) or (isinstance(value, torch.SymInt) and "unbacked_bindings" in node.meta)


def join(tracer: Tracer, variants: Sequence[Variant], env: AuditedShapeEnv) -> ExportedProgram:
    return tracer.export(_Joiner(tracer, variants, env).body, env)
