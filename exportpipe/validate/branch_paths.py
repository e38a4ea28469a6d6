"""One path through a model's branches on data, run on real tensors to tell how far an input is from taking it."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Interpreter, Node

from exportpipe._upstream import programs
from exportpipe.capture.audit import Capture
from exportpipe.capture.paths import own_branches
from exportpipe.capture.trace import Trace
from exportpipe.locations import from_stack_trace
from exportpipe.shapes.domain import Domain
from exportpipe.shapes.expr import Sizes
from exportpipe.validate.samples import Side

type State = Mapping[str, torch.Tensor]

_ON_NUMBERS = {operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, operator.abs, operator.pow}
_SAME_VALUE = {"item", "_local_scalar_dense", "sym_float"}
_SAME_TRUTH = {"reshape", "view", "scalar_tensor", "to", "clone", "squeeze", "sym_ite", *_SAME_VALUE}
_NOT = {"logical_not", "bitwise_not", "__invert__", "sym_not"}
_AND, _OR = {"logical_and", "bitwise_and", "__and__", "and_"}, {"logical_or", "bitwise_or", "__or__", "or_"}


@dataclass(frozen=True, eq=False)
class BranchPath:
    """`goals` holds each predicate on the way, and the side that it must take."""

    trace: Trace
    regions: Sequence[Domain]
    goals: Sequence[tuple[Node, Side]]

    @property
    def region(self) -> Domain:
        return self.regions[0]

    @property
    def sides(self) -> list[Side]:
        return [side for _, side in self.goals]

    def serves(self, dims: Sizes) -> bool:
        return any(region.violation(dims) is None for region in self.regions)

    def state_after(self, flat: Sequence[torch.Tensor], state: State) -> State | None:
        """None if the call does not take this path."""
        written = self.trace.writes.buffers
        run = _Run(self, flat, state, to_the_end=bool(written))
        return {**state, **{name: run.stored[name] for name in written}} if run.missed is None else None

    def distance(self, flat: Sequence[torch.Tensor]) -> torch.Tensor | None:
        """From the initial state: None on this path, else how far its first other turn is from going our way."""
        run = _Run(self, flat, {}, to_the_end=False)
        if run.missed is None:
            return None
        node, side = run.missed
        if node not in run.env:
            return torch.tensor(torch.inf)
        margin = _margin(node, run.env).flatten()[0]
        return (-margin if side.taken else margin).clamp(min=0)


def paths_of(capture: Capture) -> list[BranchPath]:
    paths = []
    for cell, regions in zip(capture.cells, capture.regions, strict=True):
        for trace in cell.result.traces:
            predicates = trace.program.graph.output_node().args[0][len(trace.outputs) :]
            goals = [(node, Side(d.location, d.taken)) for node, d in zip(predicates, trace.decisions, strict=True)]
            paths.append(BranchPath(trace, regions, goals))
            for cond in own_branches(trace.program):
                sides = [Side(from_stack_trace(cond.stack_trace), taken) for taken in (True, False)]
                if isinstance(predicate := cond.args[0], Node) and isinstance(predicate.meta["val"], torch.Tensor):
                    paths += [BranchPath(trace, regions, [*goals, (predicate, side)]) for side in sides]
    return paths


class _Run(Interpreter):
    """Stops at the first goal that is missed, or at an op that refuses the input."""

    def __init__(self, path: BranchPath, flat: Sequence[torch.Tensor], state: State, to_the_end: bool) -> None:
        program: ExportedProgram = path.trace.program
        super().__init__(program.graph_module, garbage_collect_values=False)
        self.stored: dict[Any, torch.Tensor] = {}
        for node, spec in programs.stored(program).items():
            value = state.get(spec.target or "", programs.value_of(program, spec))
            self.env[node] = self.stored[spec.target] = (
                value.clone() if spec.target in path.trace.writes.buffers else value
            )
        inputs = [node for node in self.graph.find_nodes(op="placeholder") if node not in self.env]
        self.env |= {node: x.to(node.meta["val"].device) for node, x in zip(inputs, flat, strict=True)}
        self.missed = self._follow(sorted(path.goals, key=lambda goal: goal[0]), to_the_end)

    def _follow(self, goals: list[tuple[Node, Side]], to_the_end: bool) -> tuple[Node, Side] | None:
        for node in self.graph.nodes:
            if not goals and not to_the_end:
                break
            try:
                self.env[node] = self.env[node] if node in self.env else self.run_node(node)
            except Exception:
                return goals[0] if goals else None
            while goals and goals[0][0] is node:
                if bool(self.env[node]) != (goal := goals.pop(0))[1].taken:
                    return goal
        return None


def _margin(node: Node, values: Mapping[Node, Any]) -> torch.Tensor:
    """Positive where the node is true, negative where it is false, and smooth where it compares floats."""
    op, operands = _name(node), node.args
    is_truth = [isinstance(each, Node) and torch.as_tensor(values[each]).dtype is torch.bool for each in operands[:1]]
    if any(is_truth):
        first = _margin(operands[0], values)  # type: ignore[arg-type]
        if op in _NOT:
            return -first
        if op in _SAME_TRUTH or (op == "ne" and operands[1] == 0):
            return first
        if op in ("any", "all") and first.numel() and torch.as_tensor(values[node]).numel() == 1:
            # While one element fails `all`, each that fails counts.
            sign = 1 if op == "all" else -1
            shortfall = (sign * first).clamp(max=0).sum()
            return sign * (shortfall if shortfall < 0 else (sign * first).min())
        if op in _AND | _OR and isinstance(operands[1], Node):
            return (torch.minimum if op in _AND else torch.maximum)(first, _margin(operands[1], values))
    elif op in ("gt", "ge", "lt", "le", "eq", "ne"):
        difference = _number(operands[0], values) - _number(operands[1], values)
        margin: torch.Tensor = difference.abs() if op in ("eq", "ne") else difference
        return margin if op in ("gt", "ge", "ne") else -margin
    return torch.as_tensor(values[node]).bool() * 2.0 - 1


def _number(argument: Any, values: Mapping[Node, Any]) -> Any:
    """As a tensor, with its gradient, even after `item`."""
    if not isinstance(argument, Node):
        return torch.tensor(argument, dtype=torch.float64)
    if _name(argument) in _SAME_VALUE:
        return _number(argument.args[0], values)
    if argument.target in _ON_NUMBERS:
        return argument.target(*(_number(operand, values) for operand in argument.args))
    return torch.as_tensor(values[argument]).double()


def _name(node: Node) -> str:
    return str(getattr(node.target, "__name__", "")).partition(".")[0]
