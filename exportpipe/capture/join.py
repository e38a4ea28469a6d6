"""Joins the traces of a model's Python branches into one program, with `torch.cond`."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node

from exportpipe._upstream.names import ASSERT_SCALAR, pytree
from exportpipe._upstream.shape_env import AuditedShapeEnv
from exportpipe.capture.alignment import Alignment, Group, align
from exportpipe.capture.predicates import ON_TENSORS
from exportpipe.capture.replaying import Replayer, Values, missing
from exportpipe.capture.routes import Route
from exportpipe.capture.trace import Trace, Tracer
from exportpipe.config.spec import IntInput
from exportpipe.shapes.expr import Expr


@dataclass
class Variant:
    """The traces, one per path through branches on data, that serve wherever `condition` holds."""

    condition: Expr
    traces: list[Trace]


def join(tracer: Tracer, variants: Sequence[Variant], env: AuditedShapeEnv) -> ExportedProgram:
    """The last variant serves wherever no other does."""
    return tracer.export(_Joiner(tracer, variants, env).body, env)


class _Joiner:
    def __init__(self, tracer: Tracer, variants: Sequence[Variant], env: AuditedShapeEnv) -> None:
        self.tracer, self.env, self.replay = tracer, env, Replayer(env, tracer.extents)
        self.keys: dict[Any, int] = {}
        table = tracer.rewriter.lowering_table(["branches"], False, [])
        self.conditions = [variant.condition for variant in variants[:-1]]
        self.variants = [[Route(trace, self.keys, table) for trace in variant.traces] for variant in variants]
        self.routes = [route for routes in self.variants for route in routes]
        self.written = sorted({name for route in self.routes for name in route.writes})

    def body(self, flat: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        model = self.tracer.entry.model
        members = dict([*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)])
        values = self._sources(flat, members)
        for index, condition in enumerate(self.conditions):
            values[-1 - index] = condition.evaluate(self._dims(flat), ON_TENSORS)
        roots = list(zip(*(route.results(self.written) for route in self.routes), strict=True))
        regions = [self.tracer.entry.method.domain.where(condition) for condition in self.conditions]
        is_by_size_alone = len(self.routes) == len(self.variants) > 1
        if is_by_size_alone and (alignment := align(self.routes, regions, roots)):
            results = self._aligned(alignment, roots, values)
        else:
            wanted = [[(route, self._rest(route, values)) for route in routes] for routes in self.variants]
            results = self._by_size(lambda index, inner: self._by_data(self.variants[index], 0, inner), wanted, values)
        count = len(results) - len(self.written)
        for name, value in zip(self.written, results[count:], strict=True):
            members[name].copy_(value)
        return results[:count]

    def _sources(self, flat: Sequence[torch.Tensor], members: dict[str, torch.Tensor]) -> Values:
        values: Values = {}
        for route in self.routes:
            inputs = iter(flat)
            for node, spec in route.sources.items():
                if spec.kind is InputKind.USER_INPUT:
                    values[route.key[node]] = next(inputs)
                elif spec.kind is InputKind.CONSTANT_TENSOR:
                    values[route.key[node]] = torch.ops.aten.lift_fresh_copy(route.program.constants[spec.target])
                else:
                    values[route.key[node]] = members[spec.target]
            # Python ints are read once, outside every branch, so that all branches mean the same symbol.
            for node in filter(route.int_input_read_by, route.nodes):
                self.replay.value(node, route, values)
        return values

    def _dims(self, flat: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        pairs = zip(flat, self.tracer.entry.leaves, strict=True)
        read = [tensor.item() if isinstance(leaf, IntInput) else tensor for tensor, (_, leaf) in pairs]
        return {dim: torch.scalar_tensor(size, dtype=torch.int64) for dim, size in self.tracer.dims_of(read).items()}

    def _rest(self, route: Route, values: Values) -> list[Node]:
        return [node for node in route.nodes if route.key[node] not in values] + route.results(self.written)

    def _by_size(
        self, serve: Callable[[int, Values], list[torch.Tensor]], wanted: list[Any], values: Values, index: int = 0
    ) -> list[torch.Tensor]:
        """`serve` computes one variant's results, for which it asks what `wanted` lists."""
        if index == len(self.conditions):
            return serve(index, values)
        sides = (lambda inner: serve(index, inner), lambda inner: self._by_size(serve, wanted, inner, index + 1))
        later = [pair for pairs in wanted[index:] for pair in pairs]
        return self.replay.cond(values[-1 - index], self.conditions[index], sides, later, values)

    def _by_data(self, routes: list[Route], depth: int, values: Values) -> list[torch.Tensor]:
        first = routes[0]
        last = first.nodes[-1] if len(routes) == 1 else first.predicates[depth]
        # Assertions have no users, so they are run by position.
        for node in (node for node in first.nodes if node.target is ASSERT_SCALAR and node < last):
            self.replay.value(node, first, values)
        if len(routes) == 1:
            return [self.replay.value(node, first, values) for node in first.results(self.written)]
        taken, other = ([r for r in routes if r.trace.decisions[depth].taken is side] for side in (True, False))
        if not taken or not other:
            return self._by_data(routes, depth + 1, values)
        predicate, question = (self.replay.value(node, first, values) for node in (last, last.args[0]))
        condition = self.env.expr_of(question.node.expr) if isinstance(question, torch.SymBool) else None
        sides = (lambda v: self._by_data(taken, depth + 1, v), lambda v: self._by_data(other, depth + 1, v))
        return self.replay.cond(predicate, condition, sides, [(r, self._rest(r, values)) for r in routes], values)

    def _aligned(self, alignment: Alignment, roots: list[Group], values: Values) -> list[torch.Tensor]:
        general, merged = self.routes[-1], dict[Group, Any]()
        shared = set.intersection(*(set(route.key.values()) for route in self.routes))
        # On its own side of a fork, a route may read a joined value in place of its own.
        views = [copy.copy(route) for route in self.routes]
        for view in views:
            view.key = dict(view.key)

        def result(group: Group) -> Any:
            return merged[group] if group in merged else self.replay.value(group[-1], general, values)

        def own_value(group: Group, index: int, inner: Values) -> list[torch.Tensor]:
            return [self.replay.value(group[index], views[index], inner)]

        for group in sorted([*alignment.steps, *alignment.forks], key=lambda group: group[::-1]):
            if group in alignment.steps:
                leaves, structure = pytree.tree_flatten((group[-1].args, group[-1].kwargs))
                pairs = zip(leaves, alignment.steps[group], strict=True)
                leaves = [result(inner) if inner else self.replay.value(leaf, general, values) for leaf, inner in pairs]
                merged[group] = self.replay.run(group[-1], general, *pytree.tree_unflatten(leaves, structure))
            else:
                for route, view, node in zip(self.routes, views, group, strict=True):
                    for needed in sorted(n for n in missing(view, [node], values) if route.key[n] in shared):
                        self.replay.value(needed, route, values)
                wanted = [[(view, [node])] for view, node in zip(views, group, strict=True)]
                (merged[group],) = self._by_size(partial(own_value, group), wanted, values)
            values[key := self.keys.setdefault(group, len(self.keys))] = merged[group]
            for view, node in zip(views, group, strict=True):
                view.key[node] = key
        return [result(root) for root in roots]
