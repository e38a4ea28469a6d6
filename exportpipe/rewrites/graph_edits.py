"""Small edits to a decomposed graph that keep its shape information true."""

from contextlib import nullcontext
from typing import Any

from torch.fx import Node, map_arg

from exportpipe._upstream.names import pytree


def insert(before: Node, target: Any, *args: Any, **kwargs: Any) -> Node:
    with before.graph.inserting_before(before):
        # Export renames nodes behind the graph's back, so the usual name may be taken.
        name = f"added_{getattr(target, '__name__', 'node')}".replace(".", "_")
        node = before.graph.create_node("call_function", target, args, kwargs, name)
    node.meta = {key: before.meta[key] for key in ("stack_trace", "nn_module_stack", "custom") if key in before.meta}
    values, options = map_arg((args, kwargs), lambda source: source.meta["val"])
    known = [*pytree.tree_leaves(values), *map(value, before.graph.find_nodes(op="placeholder"))]
    with next((tensor.fake_mode for tensor in known if hasattr(tensor, "fake_mode")), nullcontext()):
        node.meta["val"] = target(*values, **options)
    return node


def value(argument: Any) -> Any:
    return argument.meta.get("val") if isinstance(argument, Node) else argument
