"""Captures all methods of a model, again and again until all of their state is known."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Node

from exportpipe._upstream.programs import decompose
from exportpipe._upstream.shape_env import every_guard_visible
from exportpipe.capture.audit import Capture, capture
from exportpipe.capture.counters import require_no_counter_matters
from exportpipe.capture.entry import Entry
from exportpipe.capture.places import name_of
from exportpipe.capture.state import Retrace, State
from exportpipe.capture.trace import Tracer
from exportpipe.problems import ProblemError
from exportpipe.rewrites.applying import Rewriter


def capture_methods(
    entries: Mapping[str, Entry], rewriter: Rewriter, device: str, capture_one: Callable[[Tracer], Capture] = capture
) -> dict[str, Capture]:
    state = State(next(iter(entries.values())).model)
    tracers = {name: Tracer(entry, rewriter, device, state) for name, entry in entries.items()}
    while True:
        try:
            captures = {name: _blaming(name, capture_one, tracer) for name, tracer in tracers.items()}
            require_no_counter_matters([(tracers[name], cell) for name, c in captures.items() for cell in c.cells])
        except Retrace:
            state.adopt_found()
            # What one path never reads, a path that is new to us may.
            state.unread.clear()
            continue
        carried = set(state.adopted.values()) - state.unread
        if not (unread := _unread(carried, [c.program for c in captures.values()], rewriter)):
            break
        state.unread |= unread
    for each in captures.values():
        each.summary.uncarried = sorted(map(name_of, state.uncarried))
        each.summary.adopted = {name: name_of(place) for place, name in state.adopted.items()}
    return captures


def _blaming(method: str, capture_one: Callable[[Tracer], Capture], tracer: Tracer) -> Capture:
    try:
        return capture_one(tracer)
    except ProblemError as error:
        raise ProblemError(replace(error.problem, method=method)) from error


def _unread(buffers: set[str], programs: Collection[ExportedProgram], rewriter: Rewriter) -> set[str]:
    """Those that no output depends on, in this call or a later one, such as a result that is kept for a plot."""
    if not buffers:
        return set()
    with every_guard_visible():
        programs = [decompose(program, rewriter.lowering_table(["branches"], False, []), {}) for program in programs]
    unread = set(buffers)
    while read := unread & {name for program in programs for name in _buffers_read(program, unread)}:
        unread -= read
    return unread


def _buffers_read(program: ExportedProgram, ignored: set[str]) -> set[str]:
    """By the outputs, and by the writes to buffers other than the ignored ones."""
    results = zip(program.graph_signature.output_specs, program.graph.output_node().args[0], strict=True)
    needed: set[Node] = {
        node for spec, node in results if spec.kind is not OutputKind.BUFFER_MUTATION or spec.target not in ignored
    }
    for node in reversed(program.graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    names = program.graph_signature.inputs_to_buffers
    return {names[node.name] for node in needed if node.name in names}
