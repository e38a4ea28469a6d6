"""Captures a method for its whole domain: traces until the guards cover it, and joins what differs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from torch.export import ExportedProgram

from exportpipe._upstream.shape_env import AuditedShapeEnv
from exportpipe.capture.computation import Computation
from exportpipe.capture.cost import largest_tensor, work_of
from exportpipe.capture.diagnosis import narrowed_range
from exportpipe.capture.join import Variant, join
from exportpipe.capture.paths import Paths, explore, own_branches
from exportpipe.capture.records import audit_of
from exportpipe.capture.taps import tapped
from exportpipe.capture.trace import MAX_PATHS, Trace, Tracer
from exportpipe.findings import Audit, Captured, DataSize, Repair
from exportpipe.locations import current_location, from_stack_trace
from exportpipe.problems import Problem, ProblemError, near_miss
from exportpipe.shapes.advice import advice_on_guard, advice_to_exclude
from exportpipe.shapes.cover import Cell, Cover, Guard, cover
from exportpipe.shapes.domain import Domain
from exportpipe.shapes.expr import Expr, Sizes, all_of, any_of, describe
from exportpipe.shapes.ledger import Ledger
from exportpipe.shapes.sampling import example, smallest
from exportpipe.user_code import blamed

# Traces stop when they have cost about as much as one of this many graph nodes.
_TRACED_NODES = 12_000
_MAX_TRACES = 200


@dataclass
class Capture:
    """`cells` has one for each computation that the program joins, and `regions` all that each serves."""

    program: ExportedProgram
    summary: Captured
    data_sizes: dict[str, DataSize]
    cells: list[Cell[Paths]] = field(default_factory=list)
    regions: list[list[Domain]] = field(default_factory=list)


@dataclass
class _Group:
    """Cells that one set of traces serves."""

    paths: Paths
    cells: list[Cell[Paths]] = field(default_factory=list)


def capture(tracer: Tracer) -> Capture:
    domain = tracer.entry.method.domain
    groups: list[_Group] = []

    def attempt(region: Domain, point: Sizes, cause: Guard | None) -> tuple[Paths, Sequence[Guard]]:
        paths = explore(tracer, region, point)
        _assign(Cell(paths.ledger.region, point, paths, cause), groups, tracer)
        return paths, paths.ledger.guards

    def worth_attempting(region: Domain, attempts: int) -> bool:
        nodes = sum(len(trace.program.graph.nodes) for trace in groups[0].paths.traces)
        return attempts < min(_MAX_TRACES, max(MAX_PATHS + 1, _TRACED_NODES // nodes))

    covered = cover(domain, example(domain), attempt, worth_attempting)
    traces = [trace for group in groups for trace in group.paths.traces]
    _require_matched_checks(tracer, groups)
    joined = {cell.cause for group in groups[1:] for cell in group.cells} if len(groups) > 1 else set()
    audit = audit_of("capture", covered, [cell.result.ledger.findings() for cell in covered.cells], joined)
    repairs = [repair for trace in traces for repair in trace.repairs]
    program = traces[0].program
    if len(traces) > 1 or traces[0].decisions:
        program = _join(tracer, groups, covered, audit)
        places = [guard.location for guard in joined if guard] + [d.location for t in traces for d in t.decisions]
        repairs += [Repair("branches", place) for place in places if len(traces) > 1]
    assumptions = [assumption for group in groups for assumption in group.paths.assumptions]
    if asked := tracer.numbers.asked_if_traced:
        assumptions += [("the path taken during export computes what eager's does", place) for place in asked]
        audit.witnesses += _where_eager_branches(tracer)
    reads = program.graph_signature.inputs_to_buffers
    summary = Captured(
        inputs=[path for path, _ in tracer.entry.leaves],
        outputs=traces[0].outputs,
        audit=audit,
        repairs=list(dict.fromkeys(repairs)),
        work=max(work_of(trace.program) for trace in traces),
        largest_tensor=max(largest_tensor(trace.program, trace.env.ledger.region) for trace in traces),
        writes=sorted({name for trace in traces for name in trace.writes.buffers}),
        reads=[reads[node.name] for node in program.graph.nodes if node.name in reads and node.users],
        data_dependent=any(trace.decisions or trace.facts.sizes for trace in traces),
        assumptions=list(dict.fromkeys(assumptions)),
        written_inputs=tracer.written_inputs,
        branches=any(trace.decisions or own_branches(trace.program) for trace in traces),
    )
    cells = [next(cell for cell in group.cells if cell.result is group.paths) for group in groups]
    return Capture(program, summary, traces[0].facts.sizes, cells, [[c.region for c in g.cells] for g in groups])


def capture_tapped(tracer: Tracer) -> Capture:
    """One trace that also returns each submodule's output. It is for diagnosis, and is not audited."""
    domain = tracer.entry.method.domain
    trace = Trace(AuditedShapeEnv(Ledger(domain, example(domain), current_location)))
    with tapped(tracer.entry.model) as taps:
        tracer.run(trace, tap=taps.copy)
    inputs = [path for path, _ in tracer.entry.leaves]
    last = next(node for node in reversed(trace.program.graph.nodes) if from_stack_trace(node.stack_trace))
    summary = Captured(inputs, trace.outputs, trace.writes.buffers, from_stack_trace(last.stack_trace))
    summary.written_inputs = tracer.written_inputs
    return Capture(trace.program, summary, trace.facts.sizes)


def _where_eager_branches(tracer: Tracer) -> list[Sizes]:
    """A model that asks whether it is being traced can hide a branch. Trace it as eager, for shapes to test."""
    domain, points = tracer.entry.method.domain, list[Sizes]()

    def attempt(region: Domain, point: Sizes, cause: Guard | None) -> tuple[None, Sequence[Guard]]:
        ledger = Ledger(region, point, current_location)
        # That path need not be exportable; the guards up to where it stops still count.
        with suppress(Exception):
            tracer.run(Trace(AuditedShapeEnv(ledger)))
        points.extend((point, smallest(ledger.region)))
        return None, ledger.guards

    tracer.numbers.as_in_eager = True
    covered = cover(domain, example(domain), attempt, lambda _, attempts: attempts < 2 * MAX_PATHS)
    return points + [gap.point for gap in covered.gaps if gap.point]


def _assign(cell: Cell[Paths], groups: list[_Group], tracer: Tracer) -> None:
    """Give the cell to traces that serve it, or let its own traces take over a group, or start a new one."""
    for group in groups:
        if serves(group.paths, cell):
            group.cells.append(cell)
            return
    for group in groups:
        if all(serves(cell.result, other) for other in group.cells):
            group.paths = cell.result
            group.cells.append(cell)
            return
    if groups:
        _require_same_outputs(groups[0], cell, tracer.entry.method.domain)
        paths = sum(len(group.paths.traces) for group in groups) + len(cell.result.traces)
        if paths > MAX_PATHS or not tracer.joins_branches:
            reason = f"more than {MAX_PATHS} paths" if tracer.joins_branches else "the `branches` repair is off"
            raise ProblemError(_branch_problem(groups[1].cells[0] if groups[1:] else cell, tracer, reason))
    groups.append(_Group(cell.result, [cell]))


def serves(paths: Paths, cell: Cell[Paths]) -> bool:
    if [trace.decisions for trace in paths.traces] != [trace.decisions for trace in cell.result.traces]:
        return False
    return not any(
        Computation(ours.program, cell.region).difference(Computation(theirs.program, cell.region))
        for ours, theirs in zip(paths.traces, cell.result.traces, strict=True)
    )


def _require_same_outputs(group: _Group, cell: Cell[Paths], domain: Domain) -> None:
    if (usual := group.paths.signature) != (here := cell.result.signature):
        assert cell.cause
        point = smallest(cell.region)
        message = f"at {describe(point)} the model returns {here}, but elsewhere {usual}; an artifact has one signature"
        raise ProblemError(
            Problem("output-changes", message, cell.cause.location, point, advice_to_exclude(cell.cause, domain))
        )


def _branch_problem(cell: Cell[Paths], tracer: Tracer, reason: str) -> Problem:
    assert cell.cause
    point = smallest(cell.region)
    message = f"the model computes something else at {describe(point)}, where `{cell.cause.text}` does not hold"
    advice = advice_on_guard(cell.cause, tracer.entry.method.domain)
    return Problem(
        "size-branch", f"{message}, and the paths cannot be joined: {reason}", cell.cause.location, point, advice
    )


def _join(tracer: Tracer, groups: list[_Group], covered: Cover[Paths], audit: Audit) -> ExportedProgram:
    domain = tracer.entry.method.domain
    variants = []
    # The first group, which is the general one, takes whatever the others leave.
    for group in [*groups[1:], groups[0]]:
        regions = [_needed_part(cell.region, domain) for cell in group.cells]
        variants.append(Variant(any_of(regions), group.paths.traces))
    env = AuditedShapeEnv(Ledger(domain, covered.cells[0].point, current_location))
    try:
        with blamed("data-branch", "the model's branches cannot be joined", _first_decision(groups)):
            program = join(tracer, variants, env)
    except ProblemError as error:
        if len(groups) == 1:
            raise
        raise ProblemError(_branch_problem(groups[1].cells[0], tracer, error.problem.message)) from error
    if narrowed := narrowed_range(env, domain):
        raise ProblemError(replace(narrowed, message=f"joining the branches: {narrowed.message}"))
    # Each op was audited in its own trace; what it asks again here gives shapes to test.
    for guard in env.ledger.guards:
        if guard.condition and not domain.proves(guard.condition, thorough=False):
            audit.assumed.append(guard.condition)
    return program


def _needed_part(region: Domain, domain: Domain) -> Expr:
    """The region as a condition. Its last guard often implies the earlier ones, as `n == 9` does `n != 8`."""
    guards = region.relations[len(domain.relations) :]
    return guards[-1] if guards and domain.where(guards[-1]).proves(all_of(guards), thorough=False) else all_of(guards)


def _first_decision(groups: list[_Group]) -> str | None:
    return next((d.location for group in groups for trace in group.paths.traces for d in trace.decisions), None)


def _require_matched_checks(tracer: Tracer, groups: list[_Group]) -> None:
    calls = [call for group in groups for cell in group.cells for t in cell.result.traces for call in t.facts.calls]
    for check in tracer.entry.method.checks:
        if not any(check is matched for call in calls for matched in call.checks):
            modules = [name for name, _ in tracer.entry.model.named_modules(remove_duplicate=False) if name]
            seen = ", ".join(dict.fromkeys(f"{call.op} (nth {call.nth}) at {call.location}" for call in calls))
            reason = f"the calls seen are: {seen[:1500] or 'none'}"
            if check.module and check.module not in modules:
                reason = f"there is no submodule `{check.module}`{near_miss(check.module, modules)[:300]}; {reason}"
            raise ProblemError(
                Problem("check-unmatched", f"the check on {check} matches no call; {reason}", check.location)
            )
