"""Runs `torch.export` over our own symbols, and reaches into the trace while it is being taken."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode, is_fake
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.export import ExportedProgram, _trace
from torch.fx.experimental.proxy_tensor import _ModuleStackTracer, get_proxy_mode, get_proxy_slot
from torch.fx.experimental.symbolic_shapes import PropagateUnbackedSymInts
from torch.fx.proxy import TracerBase
from torch.fx.traceback import preserve_node_meta
from torch.utils._sympy.value_ranges import ValueRanges

from exportpipe._upstream import previous_pair
from exportpipe._upstream.patching import expect, replaced
from exportpipe._upstream.shape_env import PATH_KEY, AuditedShapeEnv, every_guard_visible
from exportpipe.locations import as_stack_trace, current_location

type Shape = Sequence[int | torch.SymInt]

BUFFER_TABLE = "_buffers"
MEMBER_TABLES = ("_parameters", BUFFER_TABLE, "_modules")
# A module's attributes that are torch's own, and hold nothing of the model's. A recurrent layer has the last two.
BOOKKEEPING = vars(torch.nn.Module()).keys() - {*MEMBER_TABLES, "training", "_forward_hooks", "_forward_pre_hooks"}
BOOKKEEPING |= {"_flat_weights", "_flat_weight_refs"}

expect(
    _trace, make_fake_inputs="...", produce_guards_and_solve_constraints="...", register_buffer_assignment_hook="..."
)
expect(_ModuleStackTracer, path_of_module="self, mod")
expect(TracerBase, create_node="...")
expect(torch.ops.aten.lstm.input, py_kernels="...", _dispatch_cache="...")


def export(
    module: torch.nn.Module, examples: Sequence[torch.Tensor], shapes: Sequence[Shape], env: AuditedShapeEnv
) -> ExportedProgram:
    """Export with these symbolic shapes, so that axes with one meaning share one symbol from the start."""
    with torch._functorch.config.patch(fake_tensor_allow_unsafe_data_ptr_access=False):
        mode = FakeTensorMode(shape_env=env, allow_non_fake_inputs=True, export=True)
    return _export(module, examples, shapes, mode, env)


def export_again(module: torch.nn.Module, source: ExportedProgram) -> ExportedProgram:
    """Export a module that was made from `source`, over the same symbols."""
    inputs = source.graph.find_nodes(op="placeholder")[-len(source.graph_signature.user_inputs) :]
    shapes = [node.meta["val"].shape for node in inputs]
    return _export(module, source.example_inputs[0], shapes, fake_mode_of(source), env_of(source))


def export_through(source: ExportedProgram, run: Callable[[torch.fx.Node, Any, Any], Any]) -> ExportedProgram:
    """Export again, with `run` in place of each op for which it does not return `NotImplemented`."""

    class Interpreter(PropagateUnbackedSymInts):
        def run_node(self, n: torch.fx.Node) -> Any:
            result = run(n, *self.fetch_args_kwargs_from_env(n)) if n.op == "call_function" else NotImplemented
            return super().run_node(n) if result is NotImplemented else result

    inner: Any = source.module(check_guards=False)
    outer = type("Flat", (torch.nn.Module,), {"forward": lambda _, *flat: Interpreter(inner).run(*flat)})()
    share_members(outer, inner)
    with preserve_node_meta():
        return export_again(outer, source)


def _export(
    module: torch.nn.Module, examples: Sequence[torch.Tensor], shapes: Sequence[Shape], mode: Any, env: AuditedShapeEnv
) -> ExportedProgram:
    def fake_inputs(*_: Any, **__: Any) -> tuple[Any, ...]:
        with mode:
            fakes = [torch.empty(s, dtype=x.dtype, device=x.device) for x, s in zip(examples, shapes, strict=True)]
        return mode, tuple(fakes), {}, None, inspect.signature(module.forward), None

    with (
        every_guard_visible(),
        replaced(_trace, "make_fake_inputs", fake_inputs),
        replaced(_trace, "produce_guards_and_solve_constraints", lambda **_: None),
        replaced(_trace, "register_buffer_assignment_hook", lambda *_: None),
        replaced(_ModuleStackTracer, "path_of_module", _path_of_module),
        _nodes_know_their_line(env),
        previous_pair.causal_flag_may_be_symbolic(),
        torch.no_grad(),
    ):
        program = torch.export.export(module, tuple(examples), strict=False)
    program.range_constraints.update({symbol: ValueRanges(*extent) for symbol, extent in env.declared.items()})
    program._guards_code = []
    return program


def _path_of_module(tracer: Any, module: torch.nn.Module) -> str:
    """The wrapper stands in for the model's root, which torch would look for in vain."""
    return tracer.proxy_paths.get(module) or tracer.submodule_paths.get(module, "_export_root")  # type: ignore[no-any-return]


@contextmanager
def _nodes_know_their_line(env: AuditedShapeEnv) -> Iterator[None]:
    """Torch keeps only frames named `forward`, with absolute paths, and formats a whole stack per node."""
    original = TracerBase.create_node

    def create_node(self: TracerBase, *args: Any, **kwargs: Any) -> torch.fx.Node:
        self.record_stack_traces = False
        node = original(self, *args, **kwargs)
        if node.op == "call_function":
            if not node.stack_trace and (location := current_location()):
                node.stack_trace = as_stack_trace(location)
            if env.current_path:
                node.meta["custom"] = {PATH_KEY: env.current_path}
        return node

    with replaced(TracerBase, "create_node", create_node):
        yield


def intercept_ops(table: Mapping[Any, Callable[..., Any]]) -> None:
    """For the rest of this trace, call these in place of their ops. `NotImplemented` lets the op through."""
    mode: Any = get_proxy_mode()
    mode.decomposition_table = {**mode.decomposition_table, **table}


def node_of(tensor: torch.Tensor) -> torch.fx.Node | None:
    """The node that made this tensor in the running trace."""
    if (mode := get_proxy_mode()) is None:
        return None
    # A lowering's rewrite of a composite op gets wrappers, which the tracer does not know.
    slot = get_proxy_slot(
        tensor.from_functional() if isinstance(tensor, FunctionalTensor) else tensor, mode.tracer, None
    )
    return slot.proxy.node if slot else None


def is_dry_run(tensor: torch.Tensor) -> bool:
    """Whether this is the run that torch makes before a trace, for shapes alone."""
    return get_proxy_mode() is None and is_fake(tensor)


def is_made_of_weights(tensor: torch.Tensor) -> bool:
    """Whether the running trace made this tensor from parameters alone, by ops of one operand."""
    base = tensor._base if tensor._base is not None else tensor
    node = node_of(base)
    while node is not None and len(node.all_input_nodes) == 1:
        node = node.all_input_nodes[0]
    mode: Any = get_proxy_mode()
    sources = [source for source, slot in mode.tracer.tensor_tracker.items() if slot.proxy.node is node] if node else []
    return any(isinstance(source, torch.nn.Parameter) for source in sources)


def is_constant(tensor: torch.Tensor) -> bool:
    """Whether the running trace knows this tensor's values."""
    mode: Any = get_proxy_mode()
    slot = get_proxy_slot(tensor, mode.tracer, None)
    return slot is None or slot.constant is not None


def env_of(program: ExportedProgram) -> AuditedShapeEnv:
    env = fake_mode_of(program).shape_env
    assert isinstance(env, AuditedShapeEnv)
    return env


def fake_mode_of(program: ExportedProgram) -> FakeTensorMode:
    last = program.graph.find_nodes(op="placeholder")[-1]
    return last.meta["val"].fake_mode  # type: ignore[no-any-return]


def forget_cached_shapes(program: ExportedProgram) -> None:
    """A cached result would skip the op's questions, and so hide its guards from the next ledger."""
    env = env_of(program)
    env.shape_caches.clear()
    env.pending_fresh_unbacked_symbols.clear()


def share_members(wrapper: torch.nn.Module, model: torch.nn.Module) -> None:
    """Give the wrapper the model's own tables, so that weights and buffers keep their names."""
    for table in (*MEMBER_TABLES, "_non_persistent_buffers_set"):
        vars(wrapper)[table] = vars(model)[table]


def write_count(tensor: torch.Tensor) -> int:
    return tensor._version


def shares_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    """For fake tensors too."""
    return bool(a.untyped_storage()._cdata == b.untyped_storage()._cdata)


def buffer_path(root: str, name: str) -> tuple[str, ...]:
    """The attributes and keys that lead to the buffer of this full name."""
    *modules, key = name.split(".")
    return root, *(part for module in modules for part in ("_modules", module)), BUFFER_TABLE, key


def buffer_slots(model: torch.nn.Module) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Each buffer's full name, with the table and the key that hold it."""
    for prefix, module in model.named_modules():
        for key in (key for key, buffer in module._buffers.items() if buffer is not None):
            yield f"{prefix}.{key}".removeprefix("."), module._buffers, key


@contextmanager
def shapes_from(op: Any, results: Callable[..., Any]) -> Iterator[None]:
    """Find this composite op's result shapes with `results`, not by running its decomposition."""
    original, keys = op.py_kernels, torch._C.DispatchKey
    op.py_kernels = original | {keys.CompositeImplicitAutograd: results, keys.Autograd: results}
    op._dispatch_cache.clear()
    try:
        yield
    finally:
        op.py_kernels = original
        op._dispatch_cache.clear()
