"""Computes at export what depends on weights alone, such as weight norm or a transposed matrix."""

import operator
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node, map_arg

from exportpipe._upstream import programs
from exportpipe._upstream.names import OpOverload, pytree
from exportpipe.rewrites.sizes import varies

# A result may outgrow what it is made from by this much; beyond that, computing it beats storing it.
_GROWTH_BYTES = 1 << 20


def apply(program: ExportedProgram, weights: Mapping[Node, torch.Tensor]) -> Iterator[Node]:
    values: dict[Node, Any] = dict(weights)
    folded = []
    for node in program.graph.nodes:
        if _is_foldable(node, values):
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            with torch.no_grad():
                values[node] = node.target(*args, **kwargs)
            folded.append(node)
    for node in folded:
        if isinstance(values[node], torch.Tensor) and any(user not in values for user in node.users):
            constant = values[node].detach().clone(memory_format=torch.contiguous_format)
            node.replace_all_uses_with(programs.add_constant(program, constant, node), lambda user: user not in values)
            yield node


def _is_foldable(node: Node, values: dict[Node, Any]) -> bool:
    if node.op != "call_function" or not all(source in values for source in node.all_input_nodes):
        return False
    if any(user.op == "output" for user in node.users):
        return False
    if node.target is not operator.getitem:
        # Quantised weights must stay quantised.
        if not isinstance(node.target, OpOverload) or node.target.namespace != "aten":
            return False
        if torch.Tag.nondeterministic_seeded in node.target.tags or "empty" in node.target.__name__:
            return False
    results = pytree.tree_leaves(node.meta.get("val"))
    if not all(isinstance(result, torch.Tensor) and not varies(*result.shape) for result in results):
        return False
    sources = [values[source] for source in node.all_input_nodes]
    return _bytes(results) <= _bytes(sources) + _GROWTH_BYTES


def _bytes(tensors: Any) -> int:
    return sum(int(tensor.numel()) * tensor.element_size() for tensor in pytree.tree_leaves(tensors))
