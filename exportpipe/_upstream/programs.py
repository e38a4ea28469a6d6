"""Edits to an ExportedProgram that torch has no public call for."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._export.utils import _is_cia_op
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind, OutputSpec, TensorArgument
from torch.fx import GraphModule, Node

from exportpipe._upstream.buffer_writes import each_buffer_gets_its_own_value
from exportpipe._upstream.exporting import env_of
from exportpipe._upstream.names import ASSERTIONS, pytree
from exportpipe._upstream.patching import expect

type Table = Mapping[Any, Callable[..., Any]]

expect(GraphModule, _set_replace_hook="self, f")


def graph_modules(program: ExportedProgram) -> list[GraphModule]:
    return [module for module in program.graph_module.modules() if isinstance(module, GraphModule)]


def all_nodes(program: ExportedProgram) -> Iterator[Node]:
    for module in graph_modules(program):
        yield from list(module.graph.nodes)


def decompose(program: ExportedProgram, rewrites: Table, usual: Table) -> ExportedProgram:
    """Functionalise and decompose in one pass. Where a rewrite steps aside, the usual decomposition applies."""

    def first_of(ours: Callable[..., Any], theirs: Callable[..., Any] | None, /, *args: Any, **kwargs: Any) -> Any:
        result = ours(*args, **kwargs)
        return theirs(*args, **kwargs) if result is NotImplemented and theirs else result

    table = {**usual, **{op: partial(first_of, function, usual.get(op)) for op, function in rewrites.items()}}
    env_of(program).pending_fresh_unbacked_symbols.clear()
    with each_buffer_gets_its_own_value():
        return program.run_decompositions(table)  # type: ignore[no-any-return]


def known_decomposition(op: Any) -> Callable[..., Any] | None:
    if op in torch._decomp.decomposition_table:
        return torch._decomp.decomposition_table[op]
    return op.decompose if _is_cia_op(op) else None


def drop_assertions(program: ExportedProgram) -> None:
    for node in all_nodes(program):
        if node.target in ASSERTIONS:
            node.graph.erase_node(node)
    tidy(program)


def tidy(program: ExportedProgram) -> None:
    for module in graph_modules(program):
        module.graph.eliminate_dead_code()
        module.recompile()


def stored(program: ExportedProgram) -> dict[Node, InputSpec]:
    """The placeholders of weights, buffers and constants."""
    pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    return {node: spec for node, spec in pairs if spec.kind is not InputKind.USER_INPUT}


def value_of(program: ExportedProgram, spec: InputSpec) -> torch.Tensor:
    assert spec.target
    return program.state_dict.get(spec.target, program.constants.get(spec.target))  # type: ignore[no-any-return]


def set_buffers(program: ExportedProgram, values: Mapping[str, Any]) -> None:
    for spec in (spec for spec in stored(program).values() if spec.target in values):
        buffer = value_of(program, spec)
        buffer.copy_(buffer.new_tensor(values[spec.target or ""]))


def drop_unused_weights(program: ExportedProgram) -> None:
    written = program.graph_signature.buffers_to_mutate.values()
    for node, spec in stored(program).items():
        if not node.users and spec.target and spec.target not in written:
            program.graph.erase_node(node)
            program.graph_signature.input_specs.remove(spec)
            program.state_dict.pop(spec.target, None)
            program.constants.pop(spec.target, None)
    program.graph_module.recompile()


def add_constant(program: ExportedProgram, value: torch.Tensor, like: Node) -> Node:
    """A new weight with this value, to stand for the node `like`."""
    first_input = next(node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs)
    position = len(stored(program))
    with program.graph.inserting_before(first_input):
        node: Node = program.graph.placeholder(f"c_{like.name}")
    node.target = node.name
    node.meta["val"] = first_input.meta["val"].fake_mode.from_tensor(value, static_shapes=True)
    spec = InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(node.name), node.name)
    program.graph_signature.input_specs.insert(position, spec)
    program.constants[node.name] = value
    return node


def replace_node(program: ExportedProgram, old: Node, new: Node) -> None:
    with program.graph_module._set_replace_hook(program.graph_signature.get_replace_hook()):
        old.replace_all_uses_with(new)


def state_as_arguments(program: ExportedProgram, names: Collection[str]) -> None:
    """In a functional program, make these buffers trailing inputs, and their next values trailing outputs."""
    signature, output = program.graph_signature, program.graph.output_node()
    results = list(zip(signature.output_specs, output.args[0], strict=True))
    returned = [node for spec, node in results if spec.kind is OutputKind.USER_OUTPUT]
    written = {spec.target: node for spec, node in results if spec.kind is OutputKind.BUFFER_MUTATION}
    buffers = {spec.target: (node, spec) for node, spec in stored(program).items()}
    examples = list(program.example_inputs[0])
    for name in names:
        node, spec = buffers[name]
        examples.append(value_of(program, spec))
        last = [placeholder for placeholder in program.graph.nodes if placeholder.op == "placeholder"][-1]
        last.append(node)
        signature.input_specs.remove(spec)
        signature.input_specs.append(InputSpec(InputKind.USER_INPUT, spec.arg, None))
        with program.graph.inserting_before(output):
            returned.append(program.graph.call_function(torch.ops.aten.clone.default, (written.get(name, node),)))
        returned[-1].meta["val"] = node.meta["val"]
    output.args = (tuple(returned),)
    signature.output_specs[:] = [OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(n.name), None) for n in returned]
    call = program.module_call_graph[0].signature
    assert call
    program._example_inputs = tuple(examples), {}
    call.in_spec, call.out_spec = pytree.tree_structure(program.example_inputs), pytree.tree_structure(tuple(returned))
    call.forward_arg_names = None
    program.graph_module.recompile()


def outputs_as_writes(program: ExportedProgram, inputs: Sequence[int]) -> None:
    """Write the last outputs into the inputs of these numbers, and no longer return them."""
    signature, output = program.graph_signature, program.graph.output_node()
    sources = [node for node in program.graph.nodes if node.name in signature.user_inputs]
    count = len(signature.output_specs) - len(inputs)
    returned, values = output.args[0][:count], output.args[0][count:]
    with program.graph.inserting_before(output):
        for index, value in zip(inputs, values, strict=True):
            write = program.graph.call_function(torch.ops.aten.copy_.default, (sources[index], value))
            write.meta.update(value.meta, val=sources[index].meta["val"])
    output.args = (tuple(returned),)
    del signature.output_specs[count:]
    call = program.module_call_graph[0].signature
    assert call
    call.out_spec = pytree.tree_structure(tuple(returned))
    program.graph_module.recompile()


def shrink_examples(program: ExportedProgram) -> None:
    """A saved program holds its example inputs. Large ones are kept as one element, expanded."""
    args = program.example_inputs[0]
    program._example_inputs = tuple(x if x.nbytes < 1 << 16 else x.new_zeros(()).expand(x.shape) for x in args), {}


def make_shapes_loadable(program: ExportedProgram) -> None:
    """Loading builds each noted shape at the example's sizes, where one in a branch not taken may be negative."""
    env = env_of(program)

    def clamped(tensor: Any) -> Any:
        sizes = [
            size if isinstance(size, int) or env.bound_sympy(size.node.expr).lower >= 0 else torch.sym_max(size, 0)
            for size in tensor.shape
        ]
        if all(new is old or isinstance(new, int) for new, old in zip(sizes, tensor.shape, strict=True)):
            return tensor
        with tensor.fake_mode:
            return tensor.new_empty(sizes)

    for module in graph_modules(program)[1:]:
        for node in (node for node in module.graph.nodes if "val" in node.meta):
            node.meta["val"] = pytree.tree_map_only(torch.Tensor, clamped, node.meta["val"])
