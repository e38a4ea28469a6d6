"""Traces every path through a method's branches on data, at one point of its domain."""

from dataclasses import dataclass, field

from torch.export import ExportedProgram
from torch.fx import Node

from exportpipe._upstream.names import GuardOnDataDependentSymNode, cond_op
from exportpipe._upstream.shape_env import AuditedShapeEnv
from exportpipe.capture.diagnosis import explain, narrowed_range
from exportpipe.capture.trace import MAX_PATHS, Trace, Tracer, too_many_paths
from exportpipe.locations import current_location, error_location, raised_by_model
from exportpipe.problems import Problem, ProblemError
from exportpipe.shapes.domain import Domain
from exportpipe.shapes.expr import Sizes
from exportpipe.shapes.ledger import Ledger


@dataclass
class Paths:
    """`assumptions` names the paths that the model itself refuses with an error."""

    ledger: Ledger
    traces: list[Trace] = field(default_factory=list)
    assumptions: list[tuple[str, str | None]] = field(default_factory=list)

    @property
    def signature(self) -> str:
        return _signature(self.traces[0])


def explore(tracer: Tracer, region: Domain, point: Sizes) -> Paths:
    while True:
        patched = len(tracer.numbers.source.files)
        try:
            paths = _explore(tracer, region, point)
        except ProblemError:
            if len(tracer.numbers.source.files) == patched:
                raise
            continue
        # A library file turned a size into a Python number; it no longer does, so trace again.
        if len(tracer.numbers.source.files) == patched:
            return paths


def _explore(tracer: Tracer, region: Domain, point: Sizes) -> Paths:
    paths = Paths(Ledger(region, point, current_location))
    pending: list[list[bool]] = [[]]
    refusal = None
    while pending:
        forced, trace = pending.pop(), Trace(AuditedShapeEnv(paths.ledger))
        try:
            tracer.run(trace, forced)
            paths.traces.append(trace)
        except ProblemError:
            raise
        except (Exception, SystemExit) as error:
            sizes = trace.facts.sizes if hasattr(trace, "facts") else {}
            refusal = explain("export-failed", error, trace.env, sizes, point)
            if not trace.decisions or isinstance(error, GuardOnDataDependentSymNode) or not raised_by_model(error):
                raise ProblemError(refusal) from error
            paths.assumptions.append(("the data never reaches this error", error_location(error)))
        if narrowed := narrowed_range(trace.env, tracer.entry.method.domain):
            raise ProblemError(narrowed)
        taken = [decision.taken for decision in trace.decisions]
        pending += [[*taken[:depth], True] for depth in range(len(forced), len(taken))]
        if len(paths.traces) > MAX_PATHS or len(paths.assumptions) > 4 * MAX_PATHS:
            raise ProblemError(too_many_paths(trace.decisions[-1].location, joins_branches=True))
    if not paths.traces:
        assert refusal
        raise ProblemError(refusal)
    for trace in paths.traces:
        if (here := _signature(trace)) != paths.signature:
            message = (
                f"the model returns {paths.signature} or {here}, depending on the data; an artifact has one signature"
            )
            pairs = zip(trace.decisions, paths.traces[0].decisions, strict=False)
            raise ProblemError(Problem("output-changes", message, next(a.location for a, b in pairs if a != b)))
    return paths


def own_branches(program: ExportedProgram) -> list[Node]:
    """In a trace, the calls of `torch.cond` that the model makes itself."""
    return list(program.graph.find_nodes(op="call_function", target=cond_op))


def _signature(trace: Trace) -> str:
    values = [node.meta["val"] for node in trace.program.graph.output_node().args[0]]
    kinds = [f"{str(value.dtype).removeprefix('torch.')} of rank {value.ndim}" for value in values]
    return ", ".join(f"`{name}` ({kind})" for name, kind in zip(trace.outputs, kinds, strict=False))
