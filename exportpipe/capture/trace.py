"""Takes one trace of a method: at one point, down one path of its branches on data."""

import inspect
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram

from exportpipe._upstream import exporting
from exportpipe._upstream.causal_hint import masks_are_used_as_given
from exportpipe._upstream.extremes import extremes_decided
from exportpipe._upstream.names import assume
from exportpipe._upstream.shape_env import AuditedShapeEnv
from exportpipe.capture.data_calls import DataCalls
from exportpipe.capture.entry import Entry
from exportpipe.capture.facts import SYMBOLIC, Facts
from exportpipe.capture.places import Place, put
from exportpipe.capture.silent_reads import silent_reads_guarded
from exportpipe.capture.state import Retrace, State, Writes
from exportpipe.capture.watching import watched_ops
from exportpipe.config.spec import IntInput, TensorInput, flat_name, sizes_of
from exportpipe.findings import Repair
from exportpipe.locations import current_location
from exportpipe.problems import Problem, ProblemError
from exportpipe.rewrites.applying import Rewriter
from exportpipe.rewrites.python_numbers import PythonNumbers
from exportpipe.rewrites.value_bounds import ValueBounds
from exportpipe.runtime.contract import next_name
from exportpipe.shapes.expr import Expr
from exportpipe.shapes.solving import solve_for_dims

MAX_PATHS = 16


@dataclass(frozen=True)
class Decision:
    """A branch on tensor values, and the side that this trace took."""

    taken: bool
    location: str | None


@dataclass
class Trace:
    """The program returns the method's outputs, the inputs that it wrote to, then the predicate of each decision."""

    env: AuditedShapeEnv
    facts: Facts = field(init=False)
    program: ExportedProgram = field(init=False)
    outputs: list[str] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    repairs: list[Repair] = field(default_factory=list)
    writes: Writes = field(default_factory=Writes)


class Tracer:
    def __init__(self, entry: Entry, rewriter: Rewriter, device: str, state: State) -> None:
        self.entry, self.rewriter, self.device, self.state = entry, rewriter, device, state
        self.numbers = PythonNumbers(rewriter.allows("python_numbers"))
        self.joins_branches = rewriter.allows("branches")
        self.names = [flat_name(path) for path, _ in entry.leaves]
        self.written_inputs: list[str] = []
        # Plain numbers to put into the model for a trace, in place of its own.
        self.numbers_at_start: Callable[[], Mapping[Place, Any]] = dict
        sizes = [size for _, leaf in entry.leaves for size in sizes_of(leaf)]
        self.extents = {size: entry.method.domain.extent(size) for size in dict.fromkeys(sizes)}

    def run(self, trace: Trace, forced: Sequence[bool] = (), tap: Callable[[], dict[str, Any]] = dict) -> None:
        """Fill in the trace. Its first decisions are `forced`, later ones are False. `tap` adds outputs."""
        predicates: list[Any] = []

        def decide(predicate: Any) -> bool:
            if not self.joins_branches or len(predicates) >= MAX_PATHS:
                raise ProblemError(too_many_paths(current_location(), self.joins_branches))
            taken = len(predicates) < len(forced) and forced[len(predicates)]
            if isinstance(predicate, torch.SymBool) and (condition := trace.env.expr_of(predicate.node.expr)):
                trace.env.paths[0] += (condition if taken else condition.negated(),)
            is_tensor = isinstance(predicate, torch.Tensor)
            predicates.append(
                predicate.reshape(()) != 0 if is_tensor else torch.scalar_tensor(predicate, dtype=torch.bool)
            )
            trace.decisions.append(Decision(taken, current_location()))
            return taken

        def note_hint() -> None:
            trace.repairs.append(Repair("causal_hint", current_location()))

        def body(flat: Sequence[torch.Tensor]) -> list[torch.Tensor]:
            flat = [x.clone() if name in self.written_inputs else x for name, x in zip(self.names, flat, strict=True)]
            counts = [*map(exporting.write_count, flat)]
            values = [self._read(tensor, leaf, trace.env) for tensor, (_, leaf) in zip(flat, leaves, strict=True)]
            trace.facts = Facts(self.dims_of(values), ValueBounds(self._input_ranges(flat)))
            exporting.intercept_ops(self.rewriter.op_table(trace.repairs) | watched_ops(trace.env, trace.facts))
            calls = DataCalls(self.entry.method.checks, trace.facts.learn)
            outputs: dict[str, torch.Tensor] = {}
            for place, number in self.numbers_at_start().items():
                put(self.state.roots, place, number)
            with (
                self.state.followed(trace.writes, outputs),
                self.numbers.symbolic(trace.env, trace.repairs),
                silent_reads_guarded(trace.env),
                extremes_decided(trace.env),
                self.rewriter.function_mode(trace.repairs),
                calls.watching(self.entry.model),
                masks_are_used_as_given(note_hint) if self.rewriter.allows("causal_hint") else nullcontext(),
            ):
                outputs |= self.entry.call(values, lambda value, _: value)
            outputs = tap() | outputs | self._next_inputs(flat, counts)
            trace.outputs = list(outputs)
            return [*outputs.values(), *predicates]

        leaves = self.entry.leaves
        trace.env.on_data_branch = decide
        trace.program = self.export(body, trace.env)
        trace.env.on_data_branch = None

    def export(
        self, body: Callable[[Sequence[torch.Tensor]], list[torch.Tensor]], env: AuditedShapeEnv
    ) -> ExportedProgram:
        """Export a function of the flat inputs, with the model's weights and buffers in reach."""
        point, symbols = env.ledger.point, dict[Expr, Any]()
        examples, shapes, env.domain = [], [], self.entry.method.domain
        for _, leaf in self.entry.leaves:
            sizes = leaf.shape if isinstance(leaf, TensorInput) else ()
            for size in (size for size in sizes if size not in symbols):
                low, high = self.extents[size]
                symbols[size] = low if low == high else env.new_size(size, (low, high), size.evaluate(point))
            shapes.append([symbols[size] for size in sizes])
            if isinstance(leaf, TensorInput):
                concrete = [size.evaluate(point) for size in sizes]
                examples.append(torch.zeros(concrete, dtype=getattr(torch, leaf.dtype), device=self.device))
            else:
                examples.append(torch.tensor(leaf.size.evaluate(point), device=self.device))
        try:
            return exporting.export(self._module(body), examples, shapes, env)
        finally:
            # A model that caches sizes would hand one trace's symbols to the next.
            self.state.initial.restore()

    def dims_of(self, values: Sequence[Any]) -> dict[str, Any]:
        """The dims, computed from the sizes of these flat inputs."""
        observed: dict[Expr, Any] = {}
        for value, (_, leaf) in zip(values, self.entry.leaves, strict=True):
            observed |= dict(zip(sizes_of(leaf), [value] if isinstance(leaf, IntInput) else value.shape, strict=True))
        return solve_for_dims(self.entry.method.domain, observed, SYMBOLIC)

    def _next_inputs(self, flat: Sequence[torch.Tensor], counts: list[int]) -> dict[str, torch.Tensor]:
        """The model writes to a copy of each such input, which is returned."""
        inputs = dict(zip(self.names, flat, strict=True))
        changed = {
            name for name, count in zip(inputs, counts, strict=True) if exporting.write_count(inputs[name]) != count
        }
        if changed.difference(self.written_inputs):
            self.written_inputs = [name for name in inputs if name in changed or name in self.written_inputs]
            raise Retrace
        return {next_name(name): inputs[name] for name in self.written_inputs}

    def _read(self, tensor: torch.Tensor, leaf: TensorInput | IntInput, env: AuditedShapeEnv) -> Any:
        if isinstance(leaf, TensorInput):
            return tensor
        low, high = self.extents[leaf.size]
        if low == high:
            return low
        number: Any = tensor.item()
        assume(number >= low)
        assume(number <= high)
        env.bind(number, leaf.size)
        return number

    def _input_ranges(self, flat: Sequence[torch.Tensor]) -> dict[Any, tuple[float, float]]:
        ranges: dict[Any, tuple[float, float]] = {}
        for tensor, (_, leaf) in zip(flat, self.entry.leaves, strict=True):
            if isinstance(leaf, TensorInput) and leaf.range:
                low, high = (self.entry.method.domain.extent(e) if e.names else (e.evaluate({}),) for e in leaf.range)
                ranges[exporting.node_of(tensor)] = low[0], high[-1]
            elif isinstance(leaf, TensorInput) and leaf.fill:
                ranges[exporting.node_of(tensor)] = 0, 1
        return ranges

    def _module(self, body: Callable[[Sequence[torch.Tensor]], list[torch.Tensor]]) -> torch.nn.Module:
        def forward(module: torch.nn.Module, *flat: torch.Tensor) -> tuple[torch.Tensor, ...]:
            outputs: list[torch.Tensor] = []
            # No backend agrees on what an output that aliases an input, a weight or another output means.
            for output in body(flat):
                node = exporting.node_of(output)
                is_fresh = node is not None and node.op == "call_function" and not any(output is o for o in outputs)
                outputs.append(output if is_fresh else output.clone())
            return tuple(outputs)

        names = ["self"]
        for path, _ in self.entry.leaves:
            name = re.sub(r"\W|^(?=\d)", "_", flat_name(path), flags=re.ASCII)
            names.append(f"{name}_{len(names)}" if name in names or keyword.iskeyword(name) else name)
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        module: torch.nn.Module = type("Flat", (torch.nn.Module,), {"forward": forward})()
        exporting.share_members(module, self.entry.model)
        module.training = False
        return module


def too_many_paths(location: str | None, joins_branches: bool) -> Problem:
    if not joins_branches:
        return Problem("data-branch", "the model branches on tensor values, and the `branches` repair is off", location)
    message = f"the model branches or loops on tensor values along more than {MAX_PATHS} paths"
    return Problem(
        "data-branch",
        message,
        location,
        suggestion="express this step with torch.where, or outside ExecuTorch with torch.while_loop",
    )
