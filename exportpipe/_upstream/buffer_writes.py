"""Torch takes the source of `buffer.copy_(source)` for the buffer's new value, as it is.

That drops a broadcast or a cast, and it loses a buffer when two get the same source.
"""

from contextlib import AbstractContextManager
from typing import Any

from torch.export import exported_program
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import sym_eq

from exportpipe._upstream.names import aten, statically_known_true
from exportpipe._upstream.patching import expect, replaced

expect(exported_program, _remove_unnecessary_copy_op_pass="gm, new_graph_signature")
_remove_copies = exported_program._remove_unnecessary_copy_op_pass


def each_buffer_gets_its_own_value() -> AbstractContextManager[None]:
    return replaced(exported_program, "_remove_unnecessary_copy_op_pass", _with_own_values)


def _with_own_values(module: GraphModule, signature: Any) -> Any:
    results: Any = module.graph.output_node().args[0]
    taken = {*results, *module.graph.find_nodes(op="placeholder")}
    for copy in results:
        if isinstance(copy, Node) and copy.target is aten("copy") and copy.name in signature.buffers_to_mutate:
            source: Any = copy.args[1]
            fitted = _fitted(source, copy)
            copy.update_arg(1, _added(copy, "clone", fitted) if fitted is not source or source in taken else source)
            taken.add(source)
    return _remove_copies(module, signature)


def _fitted(source: Node, copy: Node) -> Node:
    ours, theirs = source.meta["val"], copy.meta["val"]
    if not statically_known_true(sym_eq(ours.shape, theirs.shape)):
        source = _added(copy, "expand", source, list(theirs.shape))
    return source if ours.dtype is theirs.dtype else _added(copy, "_to_copy", source, dtype=theirs.dtype)


def _added(copy: Node, op: str, source: Node, *args: Any, **kwargs: Any) -> Node:
    with copy.graph.inserting_before(copy):
        node = copy.graph.create_node("call_function", aten(op), (source, *args), kwargs, f"{copy.name}_{op}")
    with (value := source.meta["val"]).fake_mode:
        node.meta = copy.meta | {"val": aten(op)(value, *args, **kwargs)}
    return node
